/* OpenCL's part of common/updates.h. */

#define TP_UPDATE_BY_RETRYING(name, SPACE, T, W, U, change)                             \
    TP_FUNCTION T tp_atomic_##name(SPACE T *place, W operand) {                         \
        union { U bits; T value; } seen = {TP_PEEK((SPACE U *)place)}, wanted;          \
        for (U now;; seen.bits = now) {                                                 \
            const T old = seen.value;                                                   \
            wanted.value = change;                                                      \
            if (wanted.bits == seen.bits || (now = TP_SWAP_IF((SPACE U *)place, seen.bits, wanted.bits)) == seen.bits) return old; \
        }                                                                               \
    }

/* A thread that takes the lock gives it back before any tries again, as threads in lockstep must. If `is_done` were
   not volatile, the compiler could turn this into a loop that only waits. A program has no variables of its own. */
#undef TP_WITH_LOCKS
#define TP_WITH_LOCKS(function, place, operand) function(place, operand, (__global u32 *)workspace->windows)
#define TP_UPDATE_BY_LOCKING(name, SPACE, T, W, change)                                 \
    TP_FUNCTION T tp_locked_##name(SPACE T *place, W operand, __global u32 *locks) {    \
        volatile SPACE T *const shared = place;                                         \
        T old;                                                                          \
        for (volatile int is_done = 0; !is_done;) {                                     \
            if (atomic_cmpxchg(locks + TP_LOCK_OF(place), 0, 1) == 0) {                 \
                TP_FENCE();                                                             \
                old.real = shared->real, old.imag = shared->imag;                       \
                const T value = change;                                                 \
                shared->real = value.real, shared->imag = value.imag;                   \
                TP_FENCE();                                                             \
                atomic_xchg(locks + TP_LOCK_OF(place), 0);                              \
                is_done = 1;                                                            \
            }                                                                           \
        }                                                                               \
        return old;                                                                     \
    }

#define TP_ADD_FLOATS(name, SPACE, T, W, U) TP_UPDATE_BY_RETRYING(name, SPACE, T, W, U, (T)(old + operand))
