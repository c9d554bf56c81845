/* SciPy's special functions that are short formulas, and what the other files of this folder share.
   All work in double precision, and give SciPy's values at poles and infinities. */

#define TP_PI 3.141592653589793
#define TP_ROOT_PI 1.772453850905516
#define TP_NEGLIGIBLE 1e-17  /* of a sum */

TP_FUNCTION f64 tp_logit_f64(f64 p) { return fabs(p - 0.5) < 0.25 ? 2 * atanh(2 * p - 1) : log(p / (1 - p)); }
TP_FUNCTION f64 tp_log_expit_f64(f64 x) { return (x < 0 ? x : 0) - log1p(exp(-fabs(x))); }
TP_FUNCTION f64 tp_xlogy_f64(f64 x, f64 y) { return x == 0 && y == y ? 0 : x * log(y); }
TP_FUNCTION f64 tp_xlog1py_f64(f64 x, f64 y) { return x == 0 && y == y ? 0 : x * log1p(y); }
TP_FUNCTION f64 tp_entr_f64(f64 x) { return x < 0 ? -TP_INFINITY : x == 0 ? 0 : -x * log(x); }
TP_FUNCTION f64 tp_exprel_f64(f64 x) { return x == 0 ? 1 : x == TP_INFINITY ? x : expm1(x) / x; }

TP_LONG_FUNCTION f64 tp_rel_entr_f64(f64 x, f64 y) {
    if (x != x || y != y) return TP_NAN;
    if (x <= 0 || y <= 0) return x == 0 && y >= 0 ? 0 : TP_INFINITY;
    const f64 ratio = x / y;
    if (ratio > 0.5 && ratio < 2) return x * log1p((x - y) / y);
    return x * (ratio > 1e-300 && ratio < 1e300 ? log(ratio) : log(x) - log(y));
}
