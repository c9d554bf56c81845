/* The scaled and inverse error functions, and those of the normal distribution, from the library's erf and erfc. */

TP_LONG_FUNCTION f64 tp_erfcx_f64(f64 x) {
    if (x < -27) return TP_INFINITY;
    if (x < 25) {
        const f64 square = x * x;
        return exp(square) * erfc(x) * (1 + tp_fma_f64(x, x, -square));  /* The last factor mends the square's rounding. */
    }
    f64 sum = 1;  /* of the asymptotic series */
    for (int k = 7; k > 0; --k) sum = 1 - (k - 0.5) * sum / x / x;
    return sum / TP_ROOT_PI / x;
}

/* For |z| up to a half: two of Halley's steps, from the start of the power series. */
TP_FUNCTION f64 tp_central_erfinv(f64 z) {
    const f64 s = z * (TP_ROOT_PI / 2);
    f64 x = s * (1 + s * s * (1.0 / 3 + s * s * (7.0 / 30)));
    if (fabs(s) < 1e-3) return x;
    for (int step = 0; step < 2; ++step) {
        const f64 excess = (erf(x) - z) * (TP_ROOT_PI / 2) * exp(x * x);
        x -= excess / (1 + x * excess);
    }
    return x;
}

/* For y up to a half: two of Halley's steps on log erfc, which is nearly a parabola. They start from the solution of
   log(1 - erf(x)^2) = -x^2 (4 / pi + a x^2) / (1 + a x^2), in which a makes the two sides' series agree. */
TP_FUNCTION f64 tp_tail_erfcinv(f64 y) {
    if (y == 0) return TP_INFINITY;
    const f64 a = 8 * (TP_PI - 3) / (3 * TP_PI * (4 - TP_PI)), target = log(y), left = target + log(2 - y);
    const f64 middle = 2 / (TP_PI * a) + left / 2;
    f64 x = sqrt(sqrt(middle * middle - left / a) - middle);
    for (int step = 0; step < 2; ++step) {
        const f64 scaled = tp_erfcx_f64(x), slope = 2 / (TP_ROOT_PI * scaled);
        const f64 lack = (log(scaled) - x * x - target) / slope;
        x += lack / (1 + lack * (slope / 2 - x));
    }
    return x;
}

TP_LONG_FUNCTION f64 tp_erfinv_f64(f64 z) {
    return fabs(z) <= 0.5 ? tp_central_erfinv(z) : copysign(tp_tail_erfcinv(1 - fabs(z)), z);
}

TP_LONG_FUNCTION f64 tp_erfcinv_f64(f64 y) { return y < 0.5 ? tp_tail_erfcinv(y) : tp_erfinv_f64(1 - y); }

TP_FUNCTION f64 tp_ndtri_f64(f64 p) { return 0 - sqrt(2.0) * tp_erfcinv_f64(2 * p); }

TP_LONG_FUNCTION f64 tp_log_ndtr_f64(f64 x) {
    const f64 t = x * sqrt(0.5);
    return x < -1 ? log(tp_erfcx_f64(-t) / 2) - x / 2 * x : log1p(-erfc(t) / 2);
}
