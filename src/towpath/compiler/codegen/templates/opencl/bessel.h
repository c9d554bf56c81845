/* The Bessel functions that C's library has and OpenCL's lacks. Near a zero, the error is small only in absolute terms. */

#define TP_HANKEL_FROM 25.0  /* where the asymptotic series reaches a double's precision */

/* Of the first or second kind and order 0 or 1, by Hankel's series. */
TP_LONG_FUNCTION f64 tp_far_bessel(int order, int is_second, f64 x) {
    f64 p = 1, q = 0, term = 1;
    for (int k = 1; k < 24; ++k) {
        term *= (4 * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x) * (k % 2 ? 1 : -1);
        if (k % 2) q += term;
        else p += term;
    }
    /* The phase is x less an odd number of eighths of a turn. Subtracting those from x itself would lose digits. */
    const f64 sine = sin(x), cosine = cos(x), along = order ? sine - cosine : sine + cosine, across = order ? -sine - cosine : sine - cosine;
    return (is_second ? p * across + q * along : p * along - q * across) / (TP_ROOT_PI * sqrt(x));
}

/* J of any order, or Y of order 0 or 1 by Neumann's series of Js. Their recurrence is stable downwards, from any start. */
TP_LONG_FUNCTION f64 tp_near_bessel(int order, int is_second, f64 x) {
    f64 above = 0, here = 1, wanted = 0, total = 0, series = 0;
    const f64 reach = fmax((f64)order, x);
    for (i64 k = (i64)(reach + 16 * cbrt(reach)) + 12; k >= 0; --k) {
        if (k == order) wanted = here;
        if (k % 2 == 0) total += k ? 2 * here : here;
        const f64 m = (f64)(k / 2), sign = k / 2 % 2 ? 1 : -1;
        if (k > 1 && k % 2 == order) series += sign * here * (order ? k / (m * (m + 1)) : 2 / m);
        if (k == 0) break;
        const f64 below = 2 * k / x * here - above, scale = fabs(below) > 1e100 ? 1e-100 : 1;
        above = here * scale, here = below * scale, wanted *= scale, total *= scale, series *= scale;
    }
    if (!is_second) return wanted / total;
    const f64 logarithm = log(x / 2) + 0.5772156649015329;
    return 2 / TP_PI * (((logarithm - order) * wanted + series) / total - (order ? here / total / x : 0));
}

TP_LONG_FUNCTION f64 tp_bessel(int order, int is_second, f64 x) {
    if (!(x >= 0 && x < TP_INFINITY)) return TP_NAN;
    f64 below, here;
    if (x < 1e-9) {  /* One term is exact. */
        if (!is_second) {
            for (here = 1; order && here != 0; --order) here *= x / (2.0 * order);
            return here;
        }
        below = 2 / TP_PI * (log(x) - TP_LOG_2 + 0.5772156649015329), here = -2 / TP_PI / x;
    } else if (!is_second && (x < TP_HANKEL_FROM || x < order)) {
        return tp_near_bessel(order, 0, x);
    } else {
        below = x < TP_HANKEL_FROM ? tp_near_bessel(0, 1, x) : tp_far_bessel(0, is_second, x);
        here = !order ? 0 : x < TP_HANKEL_FROM ? tp_near_bessel(1, 1, x) : tp_far_bessel(1, is_second, x);
    }
    for (int k = 1; k < order && here > -TP_INFINITY; ++k) {
        const f64 above = 2.0 * k / x * here - below;
        below = here, here = above;
    }
    return order ? here : below;
}

#define jn(order, x) tp_bessel(order, 0, x)
#define yn(order, x) tp_bessel(order, 1, x)
#define j0(x) jn(0, fabs(x))
#define j1(x) (copysign(1.0, x) * jn(1, fabs(x)))
#define y0(x) yn(0, x)
#define y1(x) yn(1, x)
