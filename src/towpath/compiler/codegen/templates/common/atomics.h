/* Atomic operations. Each returns the old value, and orders no other access. U is the unsigned type of T's size. */

#ifdef __CUDACC__
#define TP_SWAP_IF(place, expected, value) atomicCAS(place, expected, value)
#define TP_NATIVE(gpu, cpu, place, value) gpu(place, value)
#define TP_PEEK(place, U) (__isShared(place) ? atomicOr(place, (U)0) : *(volatile U *)(place))  /* for racecheck */
#else
#define TP_SWAP_IF(place, expected, value) __sync_val_compare_and_swap(place, expected, value)
#define TP_NATIVE(gpu, cpu, place, value) cpu(place, value, __ATOMIC_RELAXED)
#define TP_PEEK(place, U) *(volatile U *)(place)
#endif

#define TP_ATOMIC_BY_RETRYING(name, change, T, U)                                       \
    TP_FUNCTION T tp_atomic_##name##_##T(T *place, T value) {                           \
        for (U seen = TP_PEEK((U *)place, U), now;; seen = now) {                         \
            T old = tp_from_bits_##T(seen);                                             \
            U wanted = tp_bits_##T(change);                                             \
            if (wanted == seen || (now = TP_SWAP_IF((U *)place, seen, wanted)) == seen) return old; \
        }                                                                               \
    }

#define TP_ATOMIC_ON_BITS(name, gpu, cpu, T, U)                                         \
    TP_FUNCTION T tp_atomic_##name##_##T(T *place, T value) {                           \
        return tp_from_bits_##T(TP_NATIVE(gpu, cpu, (U *)place, tp_bits_##T(value)));   \
    }

#define TP_ATOMIC_ON_GPU(name, gpu, T) TP_FUNCTION T tp_atomic_##name##_##T(T *place, T value) { return gpu(place, value); }

/* All that a float16 has. An update of a shared one may need it. */
#define TP_SWAPPING(T, U)                                                               \
    TP_FUNCTION U tp_bits_##T(T value) { union { T value; U bits; } both = {value}; return both.bits; } \
    TP_FUNCTION T tp_from_bits_##T(U bits) { union { U bits; T value; } both = {bits}; return both.value; } \
    TP_FUNCTION T tp_atomic_cas_##T(T *place, T expected, T value) {                    \
        return tp_from_bits_##T(TP_SWAP_IF((U *)place, tp_bits_##T(expected), tp_bits_##T(value))); \
    }
#define TP_HALF_ATOMICS TP_SWAPPING
#define TP_ATOMICS(T, U) TP_SWAPPING(T, U) TP_ATOMIC_ON_BITS(exchange, atomicExch, __atomic_exchange_n, T, U)

#define TP_EXTREMES_BY_RETRYING(T, U)                                                   \
    TP_ATOMIC_BY_RETRYING(min, tp_minimum_##T(old, value), T, U)                        \
    TP_ATOMIC_BY_RETRYING(max, tp_maximum_##T(old, value), T, U)

#ifdef __CUDACC__
#define TP_INTEGER_EXTREMES(T, U) TP_ATOMIC_ON_GPU(min, atomicMin, T) TP_ATOMIC_ON_GPU(max, atomicMax, T)
#define TP_FLOAT_ADDITION(T, U) TP_ATOMIC_ON_GPU(add, atomicAdd, T)
#else
#define TP_INTEGER_EXTREMES TP_EXTREMES_BY_RETRYING
#define TP_FLOAT_ADDITION(T, U) TP_ATOMIC_BY_RETRYING(add, old + value, T, U)
#endif

#define TP_INTEGER_ATOMICS(T, U)                                                        \
    TP_ATOMICS(T, U)                                                                    \
    TP_INTEGER_EXTREMES(T, U)                                                           \
    TP_ATOMIC_ON_BITS(add, atomicAdd, __atomic_fetch_add, T, U)                         \
    TP_ATOMIC_ON_BITS(bitwise_and, atomicAnd, __atomic_fetch_and, T, U)                         \
    TP_ATOMIC_ON_BITS(bitwise_or, atomicOr, __atomic_fetch_or, T, U)                            \
    TP_ATOMIC_ON_BITS(bitwise_xor, atomicXor, __atomic_fetch_xor, T, U)

#define TP_FLOAT_ATOMICS(T, U) TP_ATOMICS(T, U) TP_EXTREMES_BY_RETRYING(T, U) TP_FLOAT_ADDITION(T, U)
