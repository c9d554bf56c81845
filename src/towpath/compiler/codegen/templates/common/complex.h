/* NumPy's arithmetic on complex numbers. */

typedef struct TP_ALIGNED(8) { f32 real, imag; } c64;
typedef struct TP_ALIGNED(16) { f64 real, imag; } c128;

TP_FUNCTION c128 tp_c64_to_c128(c64 a) { c128 wide = {a.real, a.imag}; return wide; }
TP_FUNCTION c64 tp_c128_to_c64(c128 a) { c64 narrow = {tp_f64_to_f32(a.real), tp_f64_to_f32(a.imag)}; return narrow; }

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
    }
