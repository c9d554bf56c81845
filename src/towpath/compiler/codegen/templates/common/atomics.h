/* Atomic operations. Each returns the old value, and orders no other access. U is the unsigned type of T's size.
   IN is GLOBAL or LOCAL, since OpenCL needs a function for each. */

#define TP_ATOMIC_BY_RETRYING(name, change, T, U, IN)                                   \
    TP_FUNCTION T tp_atomic_##name##_##T##_##IN(TP_##IN T *place, T value) {            \
        for (U seen = TP_PEEK((TP_##IN U *)place), now;; seen = now) {                  \
            T old = tp_from_bits_##T##_##IN(seen);                                      \
            U wanted = tp_bits_##T##_##IN(change);                                      \
            if (wanted == seen || (now = TP_SWAP_IF((TP_##IN U *)place, seen, wanted)) == seen) return old; \
        }                                                                               \
    }

#define TP_ATOMIC_ON_BITS(name, native, T, U, IN)                                       \
    TP_FUNCTION T tp_atomic_##name##_##T##_##IN(TP_##IN T *place, T value) {            \
        return tp_from_bits_##T##_##IN(native((TP_##IN U *)place, tp_bits_##T##_##IN(value))); \
    }

#define TP_ATOMIC_ON_VALUES(name, native, T, IN)                                        \
    TP_FUNCTION T tp_atomic_##name##_##T##_##IN(TP_##IN T *place, T value) { return native(place, value); }

/* All that a float16 has. An update of a shared one may need it. */
#define TP_HALF_ATOMICS(T, U, IN)                                                       \
    TP_FUNCTION U tp_bits_##T##_##IN(T value) { union { T value; U bits; } both = {value}; return both.bits; } \
    TP_FUNCTION T tp_from_bits_##T##_##IN(U bits) { union { U bits; T value; } both = {bits}; return both.value; } \
    TP_FUNCTION T tp_atomic_cas_##T##_##IN(TP_##IN T *place, T expected, T value) {     \
        return tp_from_bits_##T##_##IN(TP_SWAP_IF((TP_##IN U *)place, tp_bits_##T##_##IN(expected), tp_bits_##T##_##IN(value))); \
    }
#define TP_ATOMICS(T, U, IN) TP_HALF_ATOMICS(T, U, IN) TP_ATOMIC_ON_BITS(exchange, TP_EXCHANGE, T, U, IN)

#define TP_EXTREMES_BY_RETRYING(T, U, IN)                                               \
    TP_ATOMIC_BY_RETRYING(min, tp_minimum_##T(old, value), T, U, IN)                    \
    TP_ATOMIC_BY_RETRYING(max, tp_maximum_##T(old, value), T, U, IN)

#ifdef TP_MIN
#define TP_INTEGER_EXTREMES(T, U, IN) TP_ATOMIC_ON_VALUES(min, TP_MIN, T, IN) TP_ATOMIC_ON_VALUES(max, TP_MAX, T, IN)
#else
#define TP_INTEGER_EXTREMES TP_EXTREMES_BY_RETRYING
#endif

#ifdef TP_ADD_FLOAT
#define TP_FLOAT_ADDITION(T, U, IN) TP_ATOMIC_ON_VALUES(add, TP_ADD_FLOAT, T, IN)
#else
#define TP_FLOAT_ADDITION(T, U, IN) TP_ATOMIC_BY_RETRYING(add, old + value, T, U, IN)
#endif

#define TP_INTEGER_ATOMICS(T, U, IN)                                                    \
    TP_ATOMICS(T, U, IN)                                                                \
    TP_INTEGER_EXTREMES(T, U, IN)                                                       \
    TP_ATOMIC_ON_BITS(add, TP_ADD, T, U, IN)                                            \
    TP_ATOMIC_ON_BITS(bitwise_and, TP_AND, T, U, IN)                                    \
    TP_ATOMIC_ON_BITS(bitwise_or, TP_OR, T, U, IN)                                      \
    TP_ATOMIC_ON_BITS(bitwise_xor, TP_XOR, T, U, IN)

#define TP_FLOAT_ATOMICS(T, U, IN) TP_ATOMICS(T, U, IN) TP_EXTREMES_BY_RETRYING(T, U, IN) TP_FLOAT_ADDITION(T, U, IN)
