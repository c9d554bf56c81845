/* Bessel functions of integer order. J and Y are the library's. Orders beyond an int give NaN. */

$library
#define TP_HIGHEST_ORDER 2e9

TP_FUNCTION f64 tp_if_finite(f64 x, f64 value) { return tp_isfinite_f64(x) ? value : TP_NAN; }
TP_FUNCTION f64 tp_odd_sign(f64 order, int is_negative) { return is_negative && fmod(order, 2.0) != 0 ? -1 : 1; }

/* Whether (e x / 2n)^n is so small that J and I underflow, and Y and K overflow. That spares n steps of recurrence. */
TP_FUNCTION int tp_is_far_below_order(f64 n, f64 x) { return n > 1 && n * (1 + log(x / (2 * n))) < -800; }

TP_LONG_FUNCTION f64 tp_j0_f64(f64 x) { return tp_if_finite(x, j0(x)); }
TP_LONG_FUNCTION f64 tp_j1_f64(f64 x) { return tp_if_finite(x, j1(x)); }
TP_LONG_FUNCTION f64 tp_y0_f64(f64 x) { return x == 0 ? -TP_INFINITY : tp_if_finite(x, y0(x)); }
TP_LONG_FUNCTION f64 tp_y1_f64(f64 x) { return x == 0 ? -TP_INFINITY : tp_if_finite(x, y1(x)); }

TP_LONG_FUNCTION f64 tp_jv_f64(f64 order, f64 x) {
    const f64 n = fabs(order);
    if (tp_is_far_below_order(n, fabs(x))) return 0;
    if (n > TP_HIGHEST_ORDER || !tp_isfinite_f64(x)) return TP_NAN;
    return tp_odd_sign(n, (order < 0) != (x < 0)) * jn((int)n, fabs(x));
}

TP_LONG_FUNCTION f64 tp_yv_f64(f64 order, f64 x) {
    const f64 n = fabs(order), sign = tp_odd_sign(n, order < 0);
    if (x == 0 || tp_is_far_below_order(n, x)) return -sign * TP_INFINITY;
    if (n > TP_HIGHEST_ORDER || !(x > 0 && x < TP_INFINITY)) return TP_NAN;
    const f64 value = yn((int)n, x);
    return sign * (value == value ? value : -TP_INFINITY);  /* A recurrence that overflows may end in NaN. */
}

/* The power series of I_n(x), whose terms are all positive. */
TP_FUNCTION f64 tp_i_by_series(f64 n, f64 x) {
    f64 term = 1, sum = 1;
    for (int k = 1; term > TP_NEGLIGIBLE * sum; ++k) sum += term *= x * x / (4 * k * (k + n));
    for (int k = 1; k <= n; ++k) sum *= x / (2.0 * k);
    return sum;
}

/* value exp(exponent), which may be finite though the exponential is not. */
TP_FUNCTION f64 tp_times_exp(f64 value, f64 exponent) {
    if (exponent == 0) return value;
    const f64 root = exp(exponent / 2);
    return value * root * root;
}

/* K_n(x) and K_n+1(x) are these two times exp(log_scale - x). */
typedef struct { f64 at, next, log_scale; } tp_k_pair;

TP_LONG_FUNCTION tp_k_pair tp_k_by_recurrence(f64 n, f64 x) {
    tp_k_pair pair = {0, 0, 0};
    if (x <= 1) {  /* K_0 by its series, and K_1 by the Wronskian. */
        f64 term = 1, weight = TP_LOG_2 - 0.5772156649015329 - log(x), i0 = 1, i1 = 1, k0 = weight;
        for (int k = 1; term > TP_NEGLIGIBLE; ++k) {
            term *= x * x / (4 * k * k), weight += 1.0 / k;
            i0 += term, i1 += term / (k + 1), k0 += term * weight;
        }
        pair.at = k0 * exp(x), pair.next = (1 / x - x / 2 * i1 * k0) / i0 * exp(x);
    } else {  /* The trapezoidal rule on exp(-x cosh t) cosh(n t), with u^2 = x (cosh t - 1). */
        const f64 step = x < 4 ? 0.21875 : x < 16 ? 0.375 : 0.5, narrowing = exp(-step * step);
        f64 weight = 2, factor = narrowing;
        for (f64 u = 0; weight > TP_NEGLIGIBLE / 64; u += step, weight *= factor, factor *= narrowing * narrowing) {
            const f64 rise = u * u / x, term = (u != 0 ? weight : 1) / sqrt(2 + rise);
            pair.at += term, pair.next += term * (1 + rise);
        }
        pair.at *= step / sqrt(x), pair.next *= step / sqrt(x);
    }
    for (int k = 1; k <= n; ++k) {
        if (x > 1 && pair.next > 1e280) pair.at *= 0x1p-512, pair.next *= 0x1p-512, pair.log_scale += 512 * TP_LOG_2;
        const f64 later = pair.at + 2.0 * k / x * pair.next;
        pair.at = pair.next, pair.next = later;
    }
    return pair;
}

/* K, times exp(x) if it is scaled. */
TP_LONG_FUNCTION f64 tp_bessel_k(f64 order, f64 x, int is_scaled) {
    const f64 n = fabs(order);
    if (x == 0 || tp_is_far_below_order(n, x)) return TP_INFINITY;
    if (n > TP_HIGHEST_ORDER || !(x > 0)) return TP_NAN;
    if (x == TP_INFINITY) return 0;
    const tp_k_pair pair = tp_k_by_recurrence(n, x);
    return tp_times_exp(pair.at, pair.log_scale - (is_scaled ? 0 : x));
}

/* I, times exp(-|x|) if it is scaled. */
TP_LONG_FUNCTION f64 tp_bessel_i(f64 order, f64 signed_x, int is_scaled) {
    const f64 n = fabs(order), x = fabs(signed_x), sign = tp_odd_sign(n, tp_signbit_f64(signed_x));
    if (tp_is_far_below_order(n, x)) return 0;
    if (n > TP_HIGHEST_ORDER || x != x) return TP_NAN;
    if (x == TP_INFINITY) return is_scaled ? sign * 0 : TP_NAN;
    if (x <= 20) return sign * tp_i_by_series(n, x) * (is_scaled ? exp(-x) : 1);
    const f64 exponent = is_scaled ? 0 : x;
    if (n <= 1 || x > 20 + n * n) {  /* Hankel's asymptotic series. */
        f64 term = 1, sum = 1;
        for (int k = 1; fabs(term) > TP_NEGLIGIBLE && k < 40; ++k) sum += term *= ((k - 0.5) * (k - 0.5) - n * n) / (2 * k) / x;
        return sign * tp_times_exp(sum / sqrt(2 * TP_PI) / sqrt(x), exponent);
    }
    f64 ratio = 0;  /* I_n+1 / I_n, by its continued fraction. The Wronskian then gives I_n from K. */
    for (f64 k = n + 20 + floor(7 * sqrt(x)); k > n; k -= 1) ratio = x / (2 * k + x * ratio);
    const tp_k_pair pair = tp_k_by_recurrence(n, x);
    return sign * tp_times_exp(1 / (x * (pair.next + ratio * pair.at)), exponent - pair.log_scale);
}

TP_FUNCTION f64 tp_i0_f64(f64 x) { return tp_bessel_i(0, x, 0); }
TP_FUNCTION f64 tp_i1_f64(f64 x) { return tp_bessel_i(1, x, 0); }
TP_FUNCTION f64 tp_i0e_f64(f64 x) { return tp_bessel_i(0, x, 1); }
TP_FUNCTION f64 tp_i1e_f64(f64 x) { return tp_bessel_i(1, x, 1); }
TP_FUNCTION f64 tp_iv_f64(f64 n, f64 x) { return tp_bessel_i(n, x, 0); }
TP_FUNCTION f64 tp_ive_f64(f64 n, f64 x) { return tp_if_finite(x, tp_bessel_i(n, x, 1)); }
TP_FUNCTION f64 tp_k0_f64(f64 x) { return tp_bessel_k(0, x, 0); }
TP_FUNCTION f64 tp_k1_f64(f64 x) { return tp_bessel_k(1, x, 0); }
TP_FUNCTION f64 tp_k0e_f64(f64 x) { return tp_bessel_k(0, x, 1); }
TP_FUNCTION f64 tp_k1e_f64(f64 x) { return tp_bessel_k(1, x, 1); }
TP_FUNCTION f64 tp_kv_f64(f64 n, f64 x) { return tp_bessel_k(n, x, 0); }
TP_FUNCTION f64 tp_kve_f64(f64 n, f64 x) { return tp_if_finite(x, tp_bessel_k(n, x, 1)); }
TP_FUNCTION f64 tp_kn_f64(f64 n, f64 x) { return tp_kv_f64(n, x); }
TP_FUNCTION f64 tp_yn_f64(f64 n, f64 x) { return tp_yv_f64(n, x); }
