/* NumPy's arithmetic on complex numbers. */

typedef struct TP_ALIGNED(8) { f32 real, imag; } c64;
typedef struct TP_ALIGNED(16) { f64 real, imag; } c128;

TP_FUNCTION c128 tp_c64_to_c128(c64 a) { c128 wide = {a.real, a.imag}; return wide; }
TP_FUNCTION c64 tp_c128_to_c64(c128 a) { c64 narrow = {(f32)a.real, (f32)a.imag}; return narrow; }

/* R is the type of the parts, and F the suffix of the C library's functions for it. */
#define TP_COMPLEX(T, R, F)                                                             \
    TP_FUNCTION T tp_complex_##T(R real, R imag) { T z = {real, imag}; return z; }      \
    TP_FUNCTION b8 tp_##T##_to_b8(T a) { return a.real != 0 || a.imag != 0; }           \
    TP_FUNCTION b8 tp_equal_##T(T a, T b) { return a.real == b.real && a.imag == b.imag; } \
    TP_FUNCTION b8 tp_not_equal_##T(T a, T b) { return !tp_equal_##T(a, b); }           \
    TP_FUNCTION b8 tp_isnan_##T(T a) { return tp_isnan_##R(a.real) || tp_isnan_##R(a.imag); } \
    TP_FUNCTION b8 tp_isinf_##T(T a) { return tp_isinf_##R(a.real) || tp_isinf_##R(a.imag); } \
    TP_FUNCTION b8 tp_isfinite_##T(T a) { return tp_isfinite_##R(a.real) && tp_isfinite_##R(a.imag); } \
    TP_FUNCTION T tp_add_##T(T a, T b) { return tp_complex_##T(a.real + b.real, a.imag + b.imag); } \
    TP_FUNCTION T tp_subtract_##T(T a, T b) { return tp_complex_##T(a.real - b.real, a.imag - b.imag); } \
    TP_FUNCTION T tp_negative_##T(T a) { return tp_complex_##T(-a.real, -a.imag); }     \
    TP_FUNCTION T tp_conjugate_##T(T a) { return tp_complex_##T(a.real, -a.imag); }     \
    TP_FUNCTION R tp_absolute_##T(T a) { return hypot##F(a.real, a.imag); }             \
    TP_FUNCTION T tp_multiply_##T(T a, T b) {                                           \
        return tp_complex_##T(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real); \
    }                                                                                   \
    TP_FUNCTION T tp_square_##T(T a) { return tp_multiply_##T(a, a); }                  \
    /* Smith's method, which does not overflow on the way. */                           \
    TP_FUNCTION T tp_divide_##T(T a, T b) {                                             \
        R across = fabs##F(b.real), up = fabs##F(b.imag);                               \
        if (across == 0 && up == 0) return tp_complex_##T(a.real / across, a.imag / up); \
        if (across >= up) {                                                             \
            R ratio = b.imag / b.real, scale = 1 / (b.real + b.imag * ratio);           \
            return tp_complex_##T((a.real + a.imag * ratio) * scale, (a.imag - a.real * ratio) * scale); \
        }                                                                               \
        R ratio = b.real / b.imag, scale = 1 / (b.imag + b.real * ratio);               \
        return tp_complex_##T((a.real * ratio + a.imag) * scale, (a.imag * ratio - a.real) * scale); \
    }                                                                                   \
    TP_FUNCTION T tp_sign_##T(T a) {                                                    \
        R size = tp_absolute_##T(a);                                                    \
        return size == 0 ? tp_complex_##T(0, 0) : tp_complex_##T(a.real / size, a.imag / size); \
    }                                                                                   \
    TP_FUNCTION T tp_sqrt_##T(T a) {                                                    \
        if (tp_isinf_##R(a.imag)) return tp_complex_##T((R)TP_INFINITY, a.imag);        \
        if (a.real == 0 && a.imag == 0) return tp_complex_##T(0, a.imag);               \
        R large = sqrt##F(fabs##F(a.real) / 2 + hypot##F(a.real / 2, a.imag / 2));      \
        R small = fabs##F(a.imag) / (2 * large);                                        \
        return a.real >= 0 ? tp_complex_##T(large, copysign##F(small, a.imag))          \
                           : tp_complex_##T(small, copysign##F(large, a.imag));         \
    }                                                                                   \
    /* A zero factor stays zero, even beside an infinite one. */                        \
    TP_FUNCTION R tp_scaled_##T(R size, R factor) { return factor == 0 ? factor * copysign##F((R)1, size) : size * factor; } \
    TP_FUNCTION T tp_exp_##T(T a) {                                                     \
        R size = exp##F(a.real);                                                        \
        return tp_complex_##T(size * cos##F(a.imag), tp_scaled_##T(size, sin##F(a.imag))); \
    }                                                                                   \
    TP_FUNCTION T tp_log_##T(T a) { return tp_complex_##T(log##F(tp_absolute_##T(a)), atan2##F(a.imag, a.real)); } \
    TP_FUNCTION T tp_sinh_##T(T a) {                                                    \
        return tp_complex_##T(sinh##F(a.real) * cos##F(a.imag), tp_scaled_##T(cosh##F(a.real), sin##F(a.imag))); \
    }                                                                                   \
    TP_FUNCTION T tp_cosh_##T(T a) {                                                    \
        return tp_complex_##T(cosh##F(a.real) * cos##F(a.imag), tp_scaled_##T(sinh##F(a.real), sin##F(a.imag))); \
    }                                                                                   \
    TP_FUNCTION T tp_tanh_##T(T a) {                                                    \
        R s = sin##F(a.imag), c = cos##F(a.imag), h = sinh##F(a.real);                  \
        if (fabs##F(a.real) > 22) return tp_complex_##T(copysign##F((R)1, a.real), 4 * s * c * exp##F(-2 * fabs##F(a.real))); \
        return tp_complex_##T(h * cosh##F(a.real) / (h * h + c * c), s * c / (h * h + c * c)); \
    }                                                                                   \
    TP_FUNCTION T tp_times_i_##T(T a) { return tp_complex_##T(-a.imag, a.real); }       \
    TP_FUNCTION T tp_over_i_##T(T a) { return tp_complex_##T(a.imag, -a.real); }        \
    TP_FUNCTION T tp_sin_##T(T a) { return tp_over_i_##T(tp_sinh_##T(tp_times_i_##T(a))); } \
    TP_FUNCTION T tp_cos_##T(T a) { return tp_cosh_##T(tp_times_i_##T(a)); }            \
    TP_FUNCTION T tp_tan_##T(T a) { return tp_over_i_##T(tp_tanh_##T(tp_times_i_##T(a))); } \
    TP_FUNCTION T tp_power_##T(T a, T b) {                                              \
        T one = tp_complex_##T(1, 0);                                                   \
        if (!tp_##T##_to_b8(b)) return one;                                             \
        if (!tp_##T##_to_b8(a)) return b.real > 0 ? tp_complex_##T(0, 0) : tp_complex_##T((R)TP_NAN, (R)TP_NAN); \
        if (b.imag != 0 || b.real != floor##F(b.real) || fabs##F(b.real) >= 100)        \
            return tp_exp_##T(tp_multiply_##T(b, tp_log_##T(a)));                       \
        int n = (int)fabs##F(b.real);                                                   \
        for (; !(n & 1); n >>= 1) a = tp_square_##T(a);                                 \
        T result = a;                                                                   \
        while (n >>= 1) {                                                               \
            a = tp_square_##T(a);                                                       \
            if (n & 1) result = tp_multiply_##T(result, a);                             \
        }                                                                               \
        return b.real < 0 ? tp_divide_##T(one, result) : result;                        \
    }
