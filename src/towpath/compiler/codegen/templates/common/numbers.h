/* NumPy's arithmetic on real numbers, in the common ground of C, CUDA C and OpenCL C. Nothing here can trap. */

typedef unsigned char b8, u8;
typedef signed char i8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef float f32;
typedef double f64;

#define TP_LOG_2 0.6931471805599453

#if defined(__CUDACC__) || defined(__clang__)
#define tp_f64_to_f32 (f32)
#else
/* Where gcc 12 packs neighbouring statements into SIMD, it drops the rounding of (f64)(f32)a. Adding a zero of the
   same sign changes no number, and keeps the two conversions apart. */
TP_FUNCTION f32 tp_f64_to_f32(f64 a) { return (f32)a + __builtin_copysignf(0, (f32)a); }
#endif

typedef struct { i64 site, index, extent; } tp_fault;

#define TP_WRAP(index, extent) if (index < 0) index += extent
#define TP_CHECK(index, extent, site)                                                   \
    if (__builtin_expect((u64)index >= (u64)extent, 0)) {                               \
        if ((u64)index + (u64)extent >= (u64)extent || index >= 0) TP_FAIL(site, index, extent); \
        index += extent;                                                                \
    }

/* Whether first, first + stride, ... (count of them) all lie in [0, extent). */
TP_FUNCTION int tp_in_range_i64(i64 first, i64 stride, i64 count, i64 extent) {
    u64 steps = (u64)count - 1;
    int cannot_wrap = (u64)stride + 1 <= 2 ? count > 0 : ((u64)stride + 0x80000000ul) >> 32 == 0 && steps >> 31 == 0;
    return cannot_wrap && (u64)first < (u64)extent && (u64)first + (u64)stride * steps < (u64)extent;
}

TP_FUNCTION int tp_outside_i64(i64 a, i64 lowest, i64 highest) { return (u64)a - (u64)lowest > (u64)highest - (u64)lowest; }

TP_FUNCTION i64 tp_range_length_i64(i64 start, i64 stop, i64 step) {
    if (step > 0) return start < stop ? (i64)(((u64)stop - (u64)start - 1) / (u64)step + 1) : 0;
    return step < 0 && start > stop ? (i64)(((u64)start - (u64)stop - 1) / (0 - (u64)step) + 1) : 0;
}

TP_FUNCTION i64 tp_order_u64(u64 a, i64 b) { return b < 0 || a > (u64)b ? 1 : a == (u64)b ? 0 : -1; }

/* The sign of a - b, or NaN. */
TP_FUNCTION f64 tp_order_i64(i64 a, f64 b) {
    f64 rounded = (f64)a;
    if (rounded != b) return rounded < b ? -1 : rounded > b ? 1 : b;
    return b >= 9223372036854775808.0 || a < (i64)b ? -1 : a > (i64)b;
}

/* A float's bits as an integer, and back. */
#define TP_WORD(T, I)                                                                   \
    TP_FUNCTION I tp_as_word_##T(T a) { union { T number; I bits; } both = {a}; return both.bits; } \
    TP_FUNCTION T tp_from_word_##I(I a) { union { I bits; T number; } both = {a}; return both.number; }
TP_WORD(f32, i32)
TP_WORD(f64, i64)
#define tp_as_word_f16(a) ((i16)(a).bits)
#define tp_from_word_i16(a) tp_half((u16)(a))

#if defined(__AVX2__) && !defined(__AVX512DQ__) && !defined(__OPENCL_VERSION__)
/* AVX2 cannot convert 64-bit integers, and one such conversion would keep a whole loop from using SIMD.
   Each half is made the low bits of a float instead. Only the last sum rounds, so the result is the same. */
TP_FUNCTION f64 tp_from_halves(u64 a, f64 offset) {
    union { u64 bits; f64 number; } high = {a >> 32 | 0x4530000000000000}, low = {(a & 0xffffffff) | 0x4330000000000000};
    return (high.number - (0x1p84 + 0x1p52 + offset)) + low.number;
}
/* Gathers the bits that a double would drop into one that it keeps, so that a float is rounded only once. */
TP_FUNCTION u64 tp_sticky(u64 a, u64 size) { return size >> 53 ? (a | ((a & 0x7ff) + 0x7ff)) & ~0x7fful : a; }
TP_FUNCTION f64 tp_u64_to_f64(u64 a) { return tp_from_halves(a, 0); }
TP_FUNCTION f64 tp_i64_to_f64(i64 a) { return tp_from_halves(a ^ 1ul << 63, 0x1p63); }
TP_FUNCTION f32 tp_u64_to_f32(u64 a) { return tp_f64_to_f32(tp_u64_to_f64(tp_sticky(a, a))); }
TP_FUNCTION f32 tp_i64_to_f32(i64 a) { return tp_f64_to_f32(tp_i64_to_f64(tp_sticky(a, a < 0 ? ~a : a))); }
/* For a number below 2^51 in size, which the sum leaves in the low bits. */
TP_FUNCTION i64 tp_small_to_int_f64(f64 a) { return tp_as_word_f64(__builtin_trunc(a) + 0x1.8p52) - tp_as_word_f64(0x1.8p52); }
#else
#define tp_small_to_int_f64 tp_f64_to_i64
#define tp_u64_to_f64 (f64)
#define tp_i64_to_f64 (f64)
#define tp_u64_to_f32 (f32)
#define tp_i64_to_f32 (f32)
#endif

/* Python's min and max. */
#define TP_ORDERED(T)                                                                   \
    TP_FUNCTION T tp_first_unless_less_##T(T a, T b) { return b < a ? b : a; }          \
    TP_FUNCTION T tp_first_unless_greater_##T(T a, T b) { return b > a ? b : a; }

/* U is an unsigned type at least as wide as int, in which overflow is defined. */
#define TP_INTEGER(T, U)                                                                \
    TP_ORDERED(T)                                                                       \
    TP_FUNCTION T tp_add_##T(T a, T b) { return (T)((U)a + (U)b); }                     \
    TP_FUNCTION T tp_subtract_##T(T a, T b) { return (T)((U)a - (U)b); }                \
    TP_FUNCTION T tp_multiply_##T(T a, T b) { return (T)((U)a * (U)b); }                \
    TP_FUNCTION T tp_square_##T(T a) { return (T)((U)a * (U)a); }                       \
    TP_FUNCTION T tp_negative_##T(T a) { return (T)(0 - (U)a); }                        \
    TP_FUNCTION T tp_invert_##T(T a) { return (T)~a; }                                  \
    TP_FUNCTION T tp_absolute_##T(T a) { return a < 0 ? tp_negative_##T(a) : a; }       \
    TP_FUNCTION T tp_sign_##T(T a) { return (T)((a > 0) - (a < 0)); }                   \
    TP_FUNCTION T tp_minimum_##T(T a, T b) { return a < b ? a : b; }                    \
    TP_FUNCTION T tp_maximum_##T(T a, T b) { return a > b ? a : b; }                    \
    TP_FUNCTION int tp_is_minus_one_##T(T a) { return ((T)-1 < 0) & (a == (T)-1); }       \
    /* No branches: NVRTC copies a loop for each one that the loop does not change, which can take minutes. */ \
    TP_FUNCTION T tp_divisor_##T(T b) { return (T)(b + (b == 0) + 2 * tp_is_minus_one_##T(b)); } \
    TP_FUNCTION T tp_fmod_##T(T a, T b) { return (T)(a % tp_divisor_##T(b)); }          \
    TP_FUNCTION T tp_remainder_##T(T a, T b) {                                          \
        T rest = tp_fmod_##T(a, b);                                                     \
        return (T)(rest + ((rest != 0) & ((rest < 0) != (b < 0)) ? b : 0));             \
    }                                                                                   \
    TP_FUNCTION T tp_floor_divide_##T(T a, T b) {                                       \
        T divisor = tp_divisor_##T(b), whole = (T)(a / divisor), rest = (T)(a - whole * divisor); \
        U sign = (U)(b != 0) - 2 * (U)tp_is_minus_one_##T(b);                           \
        return (T)(sign * (U)(whole - ((rest != 0) & ((rest < 0) != (b < 0)))));        \
    }                                                                                   \
    TP_FUNCTION T tp_left_shift_##T(T a, T b) { return (u64)b < 8 * sizeof(T) ? (T)((U)a << b) : 0; } \
    TP_FUNCTION T tp_right_shift_##T(T a, T b) { return (u64)b < 8 * sizeof(T) ? (T)(a >> b) : (T)-(a < 0); } \
    TP_FUNCTION T tp_power_##T(T a, T b) {                                              \
        if (b < 0) return a == 1 || tp_is_minus_one_##T(a) ? (b & 1 ? a : 1) : 0;       \
        U result = 1, factor = (U)a;                                                    \
        for (; b; b >>= 1, factor *= factor) if (b & 1) result *= factor;               \
        return (T)result;                                                               \
    }

/* F is the suffix of the C library's functions for T. */
#define TP_FLOAT(T, F)                                                                  \
    TP_ORDERED(T)                                                                       \
    TP_FUNCTION T tp_negative_##T(T a) { return -a; }                                   \
    TP_FUNCTION T tp_square_##T(T a) { return a * a; }                                  \
    TP_FUNCTION T tp_fma_##T(T a, T b, T c) { return TP_FMA(F)(a, b, c); }              \
    TP_FUNCTION T tp_small_power_##T(T a, i64 n) { return n == 2 ? a * a : n == 3 ? a * a * a : (a * a) * (a * a); } \
    TP_FUNCTION T tp_sign_##T(T a) { return a > 0 ? 1 : a < 0 ? -1 : a == 0 ? 0 : a; }  \
    /* In two steps, as gcc gives up SIMD for a chain of them otherwise. */             \
    TP_FUNCTION T tp_minimum_##T(T a, T b) { T least = a < b ? a : b; return a != a ? a : least; } \
    TP_FUNCTION T tp_maximum_##T(T a, T b) { T most = a > b ? a : b; return a != a ? a : most; } \
    TP_FUNCTION T tp_fmin_##T(T a, T b) { T least = a < b ? a : b; return b != b ? a : least; } \
    TP_FUNCTION T tp_fmax_##T(T a, T b) { T most = a > b ? a : b; return b != b ? a : most; } \
    TP_FUNCTION b8 tp_isnan_##T(T a) { return a != a; }                                 \
    TP_FUNCTION b8 tp_isinf_##T(T a) { return fabs##F(a) == (T)TP_INFINITY; }           \
    TP_FUNCTION b8 tp_isfinite_##T(T a) { return fabs##F(a) < (T)TP_INFINITY; }         \
    TP_FUNCTION b8 tp_signbit_##T(T a) { return copysign##F((T)1, a) < 0; }             \
    TP_FUNCTION T tp_remainder_##T(T a, T b) {                                          \
        T rest = fmod##F(a, b);                                                         \
        if (rest == 0) return copysign##F((T)0, b);                                     \
        return (rest < 0) != (b < 0) ? rest + b : rest;                                 \
    }                                                                                   \
    TP_FUNCTION T tp_floor_divide_##T(T a, T b) {                                       \
        if (b == 0) return a / b;                                                       \
        T rest = fmod##F(a, b), whole = (a - rest) / b;                                 \
        if (rest != 0 && (rest < 0) != (b < 0)) whole -= 1;                             \
        if (whole == 0) return copysign##F((T)0, a / b);                                \
        T below = floor##F(whole);                                                      \
        return whole - below > (T)0.5 ? below + 1 : below;                              \
    }                                                                                   \
    TP_FUNCTION b8 tp_beyond_##T(T a, T least, T end) { return !((a >= least) & (a < end)); } \
    /* What does not fit becomes the lowest value, on every device as on x86-64. */     \
    TP_FUNCTION i32 tp_##T##_to_i32(T a) { return fabs##F(a) < (T)2147483648.0 ? (i32)a : (i32)0x80000000u; } \
    TP_FUNCTION i64 tp_##T##_to_i64(T a) {                                              \
        return fabs##F(a) < (T)9223372036854775808.0 ? (i64)a : (i64)0x8000000000000000ul; \
    }                                                                                   \
    TP_FUNCTION u64 tp_##T##_to_u64(T a) {                                              \
        return a >= 0 && a < (T)18446744073709551616.0 ? (u64)a : (u64)tp_##T##_to_i64(a); \
    }
