/* C's part of common/updates.h. */

static u32 tp_locks[TP_LOCKS];

#define TP_UPDATE_BY_RETRYING(name, SPACE, T, W, U, change)                             \
    TP_FUNCTION T tp_atomic_##name(T *place, W operand) {                               \
        union { U bits; T value; } seen = {__atomic_load_n((U *)place, __ATOMIC_RELAXED)}, wanted; \
        for (;;) {                                                                      \
            const T old = seen.value;                                                   \
            wanted.value = change;                                                      \
            if (wanted.bits == seen.bits) return old;                                   \
            if (__atomic_compare_exchange_n((U *)place, &seen.bits, wanted.bits, 1, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) return old; \
        }                                                                               \
    }

#define TP_UPDATE_BY_LOCKING(name, SPACE, T, W, change)                                 \
    TP_FUNCTION T tp_locked_##name(T *place, W operand) {                               \
        u32 *const lock = tp_locks + TP_LOCK_OF(place);                                 \
        while (__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE))                          \
            while (__atomic_load_n(lock, __ATOMIC_RELAXED)) {}                          \
        volatile T *const shared = place;                                               \
        const T old = *shared;                                                          \
        *shared = change;                                                               \
        __atomic_store_n(lock, 0, __ATOMIC_RELEASE);                                    \
        return old;                                                                     \
    }

#define TP_ADD_FLOATS(name, SPACE, T, W, U) TP_UPDATE_BY_RETRYING(name, SPACE, T, W, U, (T)(old + operand))

/* The copy is a chunk's, on its thread's stack. */
#define TP_IN_BLOCK
#define TP_COPY_OF(array) terms->copy_##array
#define TP_LOCAL_SUM(array, T, S, BITS, is_nonzero, sum)                                \
    typedef S tp_copy_##array[1 << BITS];                                               \
    TP_FUNCTION T tp_add_locally_##array(S *copy, i64 offset, i64 span, S operand) {    \
        const S old = copy[offset];                                                     \
        copy[offset] = sum;                                                             \
        return (T){0};                                                                  \
    }                                                                                   \
    TP_FUNCTION void tp_clear_##array(S *copy, i64 span) { __builtin_memset(copy, 0, span * sizeof(S)); } \
    TP_FUNCTION void tp_add_copy_##array(const S *copy, i64 span, T *whole) {           \
        for (i64 at = 0; at < span; ++at) {                                             \
            const S old = copy[at];                                                     \
            if (is_nonzero) tp_atomic_whole_##array(whole + at, old);                   \
        }                                                                               \
    }
