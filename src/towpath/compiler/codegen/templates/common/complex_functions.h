/* NumPy's functions of complex numbers. Zeros, infinities, NaN and branch cuts follow Annex G of the C standard,
   but for those in standard_values.py. Only a kernel that calls one of them includes this file. */

#define TP_HALF_PI 1.5707963267948966
#define TP_BY_WIDTH(R, narrow, wide) ((R)(sizeof(R) == 4 ? narrow : wide))
#define TP_EPSILON(R) TP_BY_WIDTH(R, 0x1p-23, 0x1p-52)
#define TP_SAFE_EXPONENT(R) TP_BY_WIDTH(R, 87, 708)  /* exp() of it is finite */
/* Parts beyond these are scaled, or the size would overflow or lose bits. */
#define TP_HUGE(R) TP_BY_WIDTH(R, 0x1p120, 0x1p1000)
#define TP_TINY(R) TP_BY_WIDTH(R, 0x1p-120, 0x1p-1000)

#define TP_COMPLEX_FUNCTIONS(T, R, F)                                                   \
    TP_COMPLEX_ALGEBRA(T, R, F)                                                         \
    TP_COMPLEX_LOGARITHMS(T, R, F)                                                      \
    TP_COMPLEX_EXPONENTIALS(T, R, F)                                                    \
    TP_COMPLEX_INVERSES(T, R, F)                                                        \
    TP_COMPLEX_POWER(T, R, F)

#define TP_COMPLEX_ALGEBRA(T, R, F)                                                     \
    /* NumPy orders by the real parts, then by the imaginary ones. */                   \
    TP_FUNCTION b8 tp_less_##T(T a, T b) {                                              \
        return a.real == b.real ? a.imag < b.imag : a.real < b.real && a.imag == a.imag && b.imag == b.imag; \
    }                                                                                   \
    TP_FUNCTION b8 tp_less_equal_##T(T a, T b) { return tp_less_##T(a, b) || tp_equal_##T(a, b); } \
    TP_FUNCTION b8 tp_greater_##T(T a, T b) { return tp_less_##T(b, a); }               \
    TP_FUNCTION b8 tp_greater_equal_##T(T a, T b) { return tp_less_equal_##T(b, a); }   \
    TP_FUNCTION T tp_minimum_##T(T a, T b) { return tp_isnan_##T(a) || tp_less_equal_##T(a, b) ? a : b; } \
    TP_FUNCTION T tp_maximum_##T(T a, T b) { return tp_isnan_##T(a) || tp_less_equal_##T(b, a) ? a : b; } \
    TP_FUNCTION T tp_fmin_##T(T a, T b) { return tp_isnan_##T(b) || tp_less_equal_##T(a, b) ? a : b; } \
    TP_FUNCTION T tp_fmax_##T(T a, T b) { return tp_isnan_##T(b) || tp_less_equal_##T(b, a) ? a : b; } \
    TP_FUNCTION T tp_rint_##T(T a) { return tp_complex_##T(rint##F(a.real), rint##F(a.imag)); } \
    TP_FUNCTION T tp_scaled_##T(T a, R factor) { return tp_complex_##T(a.real * factor, a.imag * factor); } \
    TP_FUNCTION T tp_swapped_##T(T a) { return tp_complex_##T(a.imag, a.real); }        \
    TP_FUNCTION R tp_larger_part_##T(T a) { return tp_fmax_##R(fabs##F(a.real), fabs##F(a.imag)); } \
    TP_FUNCTION T tp_reciprocal_##T(T a) {                                              \
        int flat = fabs##F(a.imag) <= fabs##F(a.real);                                  \
        R large = flat ? a.real : a.imag, small = flat ? a.imag : a.real;               \
        R ratio = small / large, divisor = large + small * ratio;                       \
        return tp_complex_##T((flat ? 1 : ratio) / divisor, -(flat ? ratio : 1) / divisor); \
    }                                                                                   \
    TP_FUNCTION T tp_sign_##T(T a) {                                                    \
        R size = tp_absolute_##T(a);                                                    \
        if (size == 0) return tp_complex_##T(0, 0);                                     \
        if (!tp_isinf_##R(size)) return tp_complex_##T(a.real / size, a.imag / size);   \
        if (!tp_isinf_##R(a.real)) return tp_complex_##T(0, copysign##F((R)1, a.imag)); \
        return tp_isinf_##R(a.imag) ? tp_complex_##T((R)TP_NAN, (R)TP_NAN) : tp_complex_##T(copysign##F((R)1, a.real), 0); \
    }                                                                                   \
    TP_FUNCTION T tp_sqrt_##T(T a) {                                                    \
        if (tp_isinf_##R(a.imag)) return tp_complex_##T((R)TP_INFINITY, a.imag);        \
        R part = tp_larger_part_##T(a), root = part > TP_HUGE(R) ? (R)0.25 : part < TP_TINY(R) ? (R)0x1p30 : 1; \
        T scaled = tp_scaled_##T(a, root * root);                                       \
        R large = sqrt##F((fabs##F(scaled.real) + tp_absolute_##T(scaled)) / 2) / root; \
        R small = large == 0 ? 0 : fabs##F(a.imag) / (2 * large);                       \
        return tp_complex_##T(a.real < 0 ? small : large, copysign##F(a.real < 0 ? large : small, a.imag)); \
    }

#define TP_COMPLEX_LOGARITHMS(T, R, F)                                                  \
    /* The squared size less one, with the squares' rounding errors put back. fma() keeps each square from being fused. */ \
    TP_FUNCTION R tp_beyond_unit_circle_##T(T a) {                                      \
        R x = tp_larger_part_##T(a), y = tp_fmin_##R(fabs##F(a.real), fabs##F(a.imag)); \
        R xx = fma##F(x, x, (R)0), yy = fma##F(y, y, (R)0);                             \
        R rough = y < (R)0.5 ? (xx - 1) + yy : (xx - (R)0.5) + (yy - (R)0.5);           \
        return (rough + fma##F(x, x, -xx)) + fma##F(y, y, -yy);                         \
    }                                                                                   \
    TP_FUNCTION R tp_log_size_##T(T a) {                                                \
        R part = tp_larger_part_##T(a);                                                 \
        if (part > (R)0.5 && part < 2 && !tp_isnan_##T(a)) return log1p##F(tp_beyond_unit_circle_##T(a)) / 2; \
        R factor = part > TP_HUGE(R) ? (R)0x1p-60 : part < TP_TINY(R) ? (R)0x1p60 : 1;  \
        R doublings = factor < 1 ? -60 : factor > 1 ? 60 : 0;                           \
        return log##F(tp_absolute_##T(tp_scaled_##T(a, factor))) - doublings * (R)TP_LOG_2; \
    }                                                                                   \
    TP_FUNCTION T tp_log_##T(T a) { return tp_complex_##T(tp_log_size_##T(a), atan2##F(a.imag, a.real)); } \
    TP_FUNCTION T tp_log2_##T(T a) { return tp_scaled_##T(tp_log_##T(a), (R)(1 / TP_LOG_2)); } \
    TP_FUNCTION T tp_log10_##T(T a) { return tp_scaled_##T(tp_log_##T(a), (R)0.4342944819032518); } \
    /* Like NumPy's, this is no more accurate near zero than log(1 + a). */             \
    TP_FUNCTION T tp_log1p_##T(T a) {                                                   \
        return tp_complex_##T(log##F(hypot##F(a.real + 1, a.imag)), atan2##F(a.imag, a.real + 1)); \
    }

#define TP_COMPLEX_EXPONENTIALS(T, R, F)                                                \
    /* Where exp(x) would overflow and its product with a sine need not, its fourth root is applied four times. */ \
    TP_FUNCTION T tp_times_cubed_##T(T a, R root) { return tp_scaled_##T(tp_scaled_##T(tp_scaled_##T(a, root), root), root); } \
    TP_FUNCTION T tp_exp_##T(T a) {                                                     \
        R large = a.real > TP_SAFE_EXPONENT(R) ? 1 : 0;  /* a number, as a branch would double the SIMD calls */ \
        R size = exp##F(a.real * (1 - large * (R)0.75));                                \
        T z = tp_times_cubed_##T(tp_complex_##T(size * cos##F(a.imag), size * sin##F(a.imag)), size * large + (1 - large)); \
        /* Zero or infinity, at an angle that is lost. */                               \
        R lost = tp_isfinite_##R(a.imag) ? 0 : a.real;                                  \
        R imag = lost == -(R)TP_INFINITY ? copysign##F((R)0, a.imag) : z.imag;          \
        return tp_complex_##T(tp_isinf_##R(lost) ? size : z.real, a.imag == 0 ? a.imag : imag); \
    }                                                                                   \
    TP_FUNCTION T tp_exp2_##T(T a) { return tp_exp_##T(tp_scaled_##T(a, (R)TP_LOG_2)); } \
    TP_FUNCTION T tp_expm1_##T(T a) {                                                   \
        R x = a.real, y = a.imag, sine = sin##F(y / 2);                                 \
        R real = expm1##F(x) * cos##F(y) - 2 * sine * sine, imag = exp##F(x) * sin##F(y); \
        if (x == -(R)TP_INFINITY) return tp_complex_##T(-1, tp_isfinite_##R(y) ? imag : copysign##F((R)0, y)); \
        return tp_complex_##T(x == (R)TP_INFINITY && !tp_isfinite_##R(y) ? x : real == 0 ? 0 : real, y == 0 ? y : imag); \
    }                                                                                   \
    /* sinh(a) if odd, or else cosh(a). */                                              \
    TP_FUNCTION T tp_hyperbolic_##T(T a, int odd) {                                     \
        R x = a.real, y = a.imag;                                                       \
        if (!tp_isfinite_##R(y)) {                                                      \
            if (x == 0) return odd ? tp_complex_##T(x, y - y) : tp_complex_##T(y - y, 0); \
            return tp_complex_##T(tp_isinf_##R(x) ? fabs##F(x) : y - y, y - y);         \
        }                                                                               \
        int large = fabs##F(x) > TP_SAFE_EXPONENT(R);                                   \
        R root = large ? exp##F(fabs##F(x) / 4) : 1;                                    \
        R even_part = large ? root / 2 : cosh##F(x), odd_part = large ? copysign##F(even_part, x) : sinh##F(x); \
        R across = odd ? odd_part : even_part, up = odd ? even_part : odd_part;         \
        T z = tp_times_cubed_##T(tp_complex_##T(across * cos##F(y), up * sin##F(y)), root); \
        return tp_complex_##T(z.real, y != 0 ? z.imag : x != x ? y : y * copysign##F((R)1, up)); \
    }                                                                                   \
    TP_FUNCTION T tp_sinh_##T(T a) { return tp_hyperbolic_##T(a, 1); }                  \
    TP_FUNCTION T tp_cosh_##T(T a) { return tp_hyperbolic_##T(a, 0); }                  \
    TP_FUNCTION T tp_tanh_##T(T a) {                                                    \
        R x = a.real, y = a.imag, s = sin##F(y), c = cos##F(y);                         \
        if (tp_isinf_##R(x)) return tp_complex_##T(copysign##F((R)1, x), copysign##F((R)0, y)); \
        if (fabs##F(x) > 22 && s == s) return tp_complex_##T(copysign##F((R)1, x), 4 * s * c * exp##F(-2 * fabs##F(x))); \
        R h = sinh##F(x), divisor = h * h + c * c;                                      \
        return tp_complex_##T(x == 0 ? x : h * cosh##F(x) / divisor, y == 0 ? y : s * c / divisor); \
    }                                                                                   \
    TP_FUNCTION T tp_sin_##T(T a) { return tp_swapped_##T(tp_sinh_##T(tp_swapped_##T(a))); } \
    TP_FUNCTION T tp_cos_##T(T a) { return tp_cosh_##T(tp_complex_##T(-a.imag, a.real)); } \
    TP_FUNCTION T tp_tan_##T(T a) { return tp_swapped_##T(tp_tanh_##T(tp_swapped_##T(a))); }

/* Kahan's formulas, in which the roots of 1 - a and 1 + a carry the signs of zeros across the branch cuts. */
#define TP_COMPLEX_INVERSES(T, R, F)                                                    \
    /* arccos(a) if complement, or else arcsin(a). */                                   \
    TP_LONG_FUNCTION T tp_inverse_sine_##T(T a, int complement) {                       \
        R x = a.real, y = a.imag, angle, height;                                        \
        if (tp_larger_part_##T(a) > 1 / TP_EPSILON(R)) {                                \
            angle = atan2##F(complement ? fabs##F(y) : x, complement ? x : fabs##F(y)); \
            height = tp_log_size_##T(a) + (R)TP_LOG_2;                                  \
        } else {                                                                        \
            T below = tp_sqrt_##T(tp_complex_##T(1 - x, -y)), above = tp_sqrt_##T(tp_complex_##T(1 + x, y)); \
            R across = complement ? above.real : below.real * above.real - below.imag * above.imag; \
            angle = x == 0 ? (complement ? (R)TP_HALF_PI : x) : (complement ? 2 : 1) * atan2##F(complement ? below.real : x, across); \
            height = asinh##F(below.real * above.imag - below.imag * above.real);       \
        }                                                                               \
        return tp_complex_##T(angle, copysign##F(height, complement ? -y : y));         \
    }                                                                                   \
    TP_FUNCTION T tp_arcsin_##T(T a) { return tp_inverse_sine_##T(a, 0); }              \
    TP_FUNCTION T tp_arccos_##T(T a) { return tp_inverse_sine_##T(a, 1); }              \
    TP_FUNCTION T tp_arcsinh_##T(T a) { return tp_swapped_##T(tp_arcsin_##T(tp_swapped_##T(a))); } \
    TP_FUNCTION T tp_arccosh_##T(T a) {                                                 \
        T z = tp_arccos_##T(a);                                                         \
        return tp_complex_##T(fabs##F(z.imag), copysign##F(z.real, a.imag));            \
    }                                                                                   \
    TP_LONG_FUNCTION T tp_arctanh_##T(T a) {                                            \
        R x = fabs##F(a.real), y = a.imag, real, imag;                                  \
        if (tp_larger_part_##T(a) > 1 / TP_EPSILON(R)) {                                \
            R size = hypot##F(x / 2, y / 2);                                            \
            real = tp_isinf_##R(size) ? 0 : x / 4 / size / size;                        \
            imag = y != y || size != size ? y + size : copysign##F((R)TP_HALF_PI, y);   \
        } else {                                                                        \
            int at_pole = x == 1 && fabs##F(y) < TP_EPSILON(R);  /* where y * y may underflow */ \
            real = at_pole ? ((R)TP_LOG_2 - log##F(fabs##F(y))) / 2 : log1p##F(4 * x / ((1 - x) * (1 - x) + y * y)) / 4; \
            imag = atan2##F(2 * y, (1 - x) * (1 + x) - y * y) / 2;                      \
        }                                                                               \
        return tp_complex_##T(copysign##F(x == 0 ? 0 : real, a.real), imag);            \
    }                                                                                   \
    TP_FUNCTION T tp_arctan_##T(T a) { return tp_swapped_##T(tp_arctanh_##T(tp_swapped_##T(a))); }

#define TP_COMPLEX_POWER(T, R, F)                                                       \
    /* An infinite number as its direction, and any other with zero for NaN. */         \
    TP_FUNCTION T tp_direction_##T(T a) {                                               \
        if (!tp_isinf_##T(a)) return tp_complex_##T(a.real == a.real ? a.real : 0, a.imag == a.imag ? a.imag : 0); \
        return tp_complex_##T(copysign##F((R)tp_isinf_##R(a.real), a.real), copysign##F((R)tp_isinf_##R(a.imag), a.imag)); \
    }                                                                                   \
    TP_LONG_FUNCTION T tp_general_power_##T(T a, T b) {                                 \
        T logarithm = tp_log_##T(a), product = tp_multiply_##T(b, logarithm);           \
        /* C's product, unlike NumPy's, is infinite if a factor is. */                  \
        if (tp_isnan_##R(product.real) && tp_isnan_##R(product.imag) && (tp_isinf_##T(b) || tp_isinf_##T(logarithm))) \
            product = tp_scaled_##T(tp_multiply_##T(tp_direction_##T(b), tp_direction_##T(logarithm)), (R)TP_INFINITY); \
        return tp_exp_##T(product);                                                     \
    }                                                                                   \
    TP_FUNCTION T tp_power_##T(T a, T b) {                                              \
        T result = tp_complex_##T(1, 0);                                                \
        if (!tp_##T##_to_b8(b)) return result;                                          \
        if (!tp_##T##_to_b8(a)) return b.real > 0 ? tp_complex_##T(0, 0) : tp_complex_##T((R)TP_NAN, (R)TP_NAN); \
        if (b.imag != 0 || b.real != floor##F(b.real) || fabs##F(b.real) >= 100) return tp_general_power_##T(a, b); \
        if (b.real == 1) return a;                                                      \
        if (b.real == 2) return tp_square_##T(a);                                       \
        if (b.real == 3) return tp_multiply_##T(a, tp_square_##T(a));                   \
        for (int n = (int)fabs##F(b.real); n; n >>= 1, a = tp_square_##T(a))            \
            if (n & 1) result = tp_multiply_##T(result, a);                             \
        return b.real < 0 ? tp_divide_##T(tp_complex_##T(1, 0), result) : result;       \
    }
