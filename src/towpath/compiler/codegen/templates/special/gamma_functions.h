/* The relatives of the gamma function, from the library's tgamma and lgamma. */

#define TP_STIRLING 16  /* from which on the asymptotic series are exact enough */

TP_FUNCTION int tp_is_pole(f64 x) { return x <= 0 && x == floor(x); }
TP_FUNCTION f64 tp_gammaln_f64(f64 x) { return x == -TP_INFINITY ? x : lgamma(x); }

TP_FUNCTION f64 tp_gammasgn_f64(f64 x) {
    if (x >= 0) return copysign(1.0, x);
    return x != x || x == floor(x) ? TP_NAN : fmod(floor(x), 2.0) == 0 ? 1 : -1;
}

TP_LONG_FUNCTION f64 tp_rgamma_f64(f64 x) {
    if (fabs(x) < 1e-300) return x;
    return tp_is_pole(x) ? 0 : x > 171 ? exp(-lgamma(x)) : 1 / tgamma(x);
}

TP_LONG_FUNCTION f64 tp_psi_f64(f64 x) {
    if (x == 0) return -1 / x;
    if (tp_is_pole(x)) return TP_NAN;
    f64 shift = 0;
    if (x < 0) shift = TP_PI / tan(TP_PI * (x - rint(x))), x = 1 - x;
    for (; x < TP_STIRLING; x += 1) shift += 1 / x;
    const f64 r = 1 / (x * x);  /* The coefficients are Bernoulli's numbers B(2k), over 2k. */
    return log(x) - shift - 0.5 / x - r * (1.0 / 12 - r * (1.0 / 120 - r * (1.0 / 252 - r * (1.0 / 240 - r / 132))));
}

/* What Stirling's formula leaves out of lgamma(x). */
TP_FUNCTION f64 tp_stirling_error(f64 x) {
    const f64 r = 1 / (x * x);
    return (1.0 / 12 - r * (1.0 / 360 - r * (1.0 / 1260 - r * (1.0 / 1680 - r / 1188)))) / x;
}

/* At a pole of gamma(a), beta has a limit only if gamma(a + b) has one too, and is then +-beta(1 - a - b, b). */
TP_LONG_FUNCTION f64 tp_betaln_f64(f64 first, f64 second) {
    if (first != first || second != second) return TP_NAN;
    f64 a = tp_minimum_f64(first, second), b = tp_maximum_f64(first, second);
    if (tp_is_pole(a) || tp_is_pole(b)) {
        if (b <= 0 || b != floor(b) || a + b > 0 || a == -TP_INFINITY) return TP_INFINITY;
        const f64 mirrored = 1 - a - b;
        a = tp_minimum_f64(b, mirrored), b = tp_maximum_f64(b, mirrored);
    }
    if (b == TP_INFINITY) return a == b ? TP_NAN : a > 0 ? -b : b;
    if (b < TP_STIRLING || a + b < TP_STIRLING) return lgamma(a) + (lgamma(b) - lgamma(a + b));
    const f64 shared = a - (a + b - 0.5) * log1p(a / b) + (tp_stirling_error(b) - tp_stirling_error(a + b));
    if (a < TP_STIRLING) return lgamma(a) - a * log(b) + shared;
    return a * log(a / b) - a + 0.5 * log(2 * TP_PI / a) + tp_stirling_error(a) + shared;
}

TP_LONG_FUNCTION f64 tp_beta_f64(f64 first, f64 second) {
    const f64 a = tp_minimum_f64(first, second), b = tp_maximum_f64(first, second);
    if (a > 1e-100 && a + b < 2 * TP_STIRLING) return tgamma(a) * (tgamma(b) / tgamma(a + b));
    const f64 size = exp(tp_betaln_f64(a, b));
    if (tp_is_pole(a) || tp_is_pole(b)) return size < TP_INFINITY && fmod(b, 2.0) != 0 ? -size : size;
    return tp_is_pole(a + b) ? 0 : size * tp_gammasgn_f64(a) * tp_gammasgn_f64(b) * tp_gammasgn_f64(a + b);
}

/* exp(s) - 1 - s, without their cancellation. */
TP_FUNCTION f64 tp_exp_remainder(f64 s) {
    if (fabs(s) > 0.5) return expm1(s) - s;
    f64 sum = 1;
    TP_UNROLL
    for (int k = 15; k > 2; --k) sum = 1 + s * (1.0 / k) * sum;
    return s * s / 2 * sum;
}

/* x^a exp(-x) / gamma(a + 1). */
TP_FUNCTION f64 tp_poisson_term(f64 a, f64 x) {
    if (a < TP_STIRLING) return x < 700 ? pow(x, a) * exp(-x) / tgamma(a + 1) : exp(a * log(x) - x - lgamma(a + 1));
    const f64 excess = (x - a) / a;
    const f64 deviance = fabs(excess) < 0.5 ? tp_exp_remainder(log1p(excess)) : excess - log(x / a);
    return exp(-a * deviance - tp_stirling_error(a)) / sqrt(2 * TP_PI) / sqrt(a);
}

/* The integral from x away from a, over its integrand at x, where the series and the fraction would take sqrt(a) terms.
   With t = x exp(s) and |s| = width exp(u - exp(-u)), the trapezoidal rule in u converges double-exponentially. */
TP_FUNCTION f64 tp_gamma_tail_by_quadrature(f64 a, f64 x) {
    const f64 distance = fabs(x - a), width = 1 / (distance + sqrt(x)), step = 0.1;
    f64 sum = 0;
    TP_ROLLED
    for (int node = -37; node <= 38; ++node) {
        const f64 decay = exp(-node * step), s = width * exp(-decay) / decay;
        sum += s * (1 + decay) * exp(-distance * s - x * tp_exp_remainder(x < a ? -s : s));
    }
    return sum * step;
}

/* Legendre's continued fraction, summed as the differences of its convergents. */
TP_FUNCTION f64 tp_gamma_tail_by_fraction(f64 a, f64 x) {
    f64 ratio = 1 / (x - a + 1), term = ratio, sum = term;
    for (int k = 1; fabs(term) > TP_NEGLIGIBLE * sum; ++k) {
        const f64 product = k * (k - a) * ratio;
        ratio = 1 / (x - a + (2 * k + 1) - product);
        sum += term *= product * ratio;
    }
    return sum;
}

/* The upper function for a and x below 1, where it may be far smaller than the lower. */
TP_FUNCTION f64 tp_gamma_tail_near_zero(f64 a, f64 x) {
    const f64 rounded = 1 + a, log_factorial = lgamma(rounded) + (a - (rounded - 1)) * tp_psi_f64(rounded);
    const f64 exponent = a * log(x) - log_factorial;
    f64 term = 1, sum = 0;
    for (int k = 1; k < 20; ++k) sum += (term *= -x / k) / (a + k);
    return -expm1(exponent) - a * exp(exponent) * sum;
}

/* The regularised incomplete gamma functions. The smaller one is worked out, and the other is 1 minus that. */
TP_LONG_FUNCTION f64 tp_incomplete_gamma(f64 a, f64 x, int upper) {
    if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == TP_INFINITY))) return TP_NAN;
    if (a == 0 || x == TP_INFINITY) return !upper;
    if (x == 0 || a == TP_INFINITY) return upper;
    if (upper && a < 1 && x < 1) return tp_gamma_tail_near_zero(a, x);
    const int is_upper = x >= a && x >= 1;
    f64 smaller = tp_poisson_term(a, x);
    if (!(smaller > 0)) return is_upper != upper;
    if (a > 1000) {
        smaller *= a * tp_gamma_tail_by_quadrature(a, x);
    } else if (is_upper) {
        smaller *= a * tp_gamma_tail_by_fraction(a, x);
    } else {
        f64 term = 1, sum = 1;
        for (int k = 1; term > TP_NEGLIGIBLE * sum; ++k) sum += term *= x / (a + k);
        smaller = tp_minimum_f64(smaller * sum, 1);
    }
    return is_upper == upper ? smaller : 1 - smaller;
}

TP_FUNCTION f64 tp_gammainc_f64(f64 a, f64 x) { return tp_incomplete_gamma(a, x, 0); }
TP_FUNCTION f64 tp_gammaincc_f64(f64 a, f64 x) { return tp_incomplete_gamma(a, x, 1); }
