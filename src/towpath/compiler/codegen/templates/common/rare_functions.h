/* NumPy's less common functions of real numbers. Only a kernel that calls one of them includes this file. */

/* Rounds once: it finds more bits than a double has, and sets the last of them if anything remains. */
TP_LONG_FUNCTION f64 tp_long_division(u64 a, u64 b) {
    if (a == 0 || b == 0) return (f64)a / (f64)b;
    u64 bits = a / b, rest = a % b;
    f64 scale = 1;
    for (; bits >> 55 == 0; scale *= 0.5) {
        int carries = rest >= b - rest; /* Doubling the rest first could overflow. */
        bits = 2 * bits + carries;
        rest = 2 * rest - (carries ? b : 0);
    }
    return (f64)(bits | (rest != 0)) * scale;
}

#define TP_INTEGER_FUNCTIONS(T, U)                                                      \
    TP_FUNCTION U tp_magnitude_##T(T a) { return a < 0 ? 0 - (U)a : (U)a; }             \
    TP_FUNCTION f64 tp_unsigned_quotient_##T(T a, T b) { return tp_long_division(a, b); } \
    /* Python's / of ints. */                                                           \
    TP_FUNCTION f64 tp_quotient_##T(T a, T b) {                                         \
        if ((((u64)a + (1ul << 53)) | ((u64)b + (1ul << 53))) >> 54 == 0) return (f64)a / (f64)b; \
        f64 size = tp_long_division(tp_magnitude_##T(a), tp_magnitude_##T(b));          \
        return (a < 0) != (b < 0) ? -size : size;                                       \
    }                                                                                   \
    /* In two factors, as a subnormal number has no exponent of its own. */             \
    TP_FUNCTION f64 tp_power_of_two_##T(T n) {                                          \
        u64 both = (n < -1100 ? -1100 : n > 1100 ? 1100 : (i64)n) + 2 * 1023;           \
        union { u64 bits; f64 number; } a = {both / 2 << 52}, b = {(both - both / 2) << 52}; \
        return a.number * b.number;                                                     \
    }                                                                                   \
    TP_FUNCTION u8 tp_bitwise_count_##T(T a) { return (u8)TP_COUNT_BITS(tp_magnitude_##T(a)); } \
    TP_FUNCTION U tp_common_divisor_##T(T a, T b) {                                     \
        U x = tp_magnitude_##T(a), y = tp_magnitude_##T(b);                             \
        while (y) { U rest = x % y; x = y; y = rest; }                                  \
        return x;                                                                       \
    }                                                                                   \
    TP_FUNCTION T tp_gcd_##T(T a, T b) { return (T)tp_common_divisor_##T(a, b); }       \
    TP_FUNCTION T tp_lcm_##T(T a, T b) {                                                \
        return a == 0 ? 0 : (T)(tp_magnitude_##T(a) / tp_common_divisor_##T(a, b) * tp_magnitude_##T(b)); \
    }

#define TP_FLOAT_FUNCTIONS(T, F)                                                        \
    TP_FUNCTION T tp_heaviside_##T(T a, T at_zero) { return a == 0 ? at_zero : a < 0 ? 0 : a > 0 ? 1 : a; } \
    TP_FUNCTION T tp_spacing_##T(T a) { return nextafter##F(a, a < 0 ? -(T)TP_INFINITY : (T)TP_INFINITY) - a; } \
    TP_FUNCTION T tp_ldexp_##T(T a, i64 n) { return ldexp##F(a, n < -9999 ? -9999 : n > 9999 ? 9999 : (int)n); } \
    TP_FUNCTION T tp_logaddexp_##T(T a, T b) {                                          \
        T rest = log1p##F(exp##F(-fabs##F(a - b)));                                     \
        return tp_maximum_##T(a, b) + (a == b ? (T)TP_LOG_2 : rest);                    \
    }                                                                                   \
    TP_FUNCTION T tp_logaddexp2_##T(T a, T b) {                                         \
        T rest = log1p##F(exp2##F(-fabs##F(a - b))) * (T)(1 / TP_LOG_2);                \
        return tp_maximum_##T(a, b) + (a == b ? 1 : rest);                              \
    }
