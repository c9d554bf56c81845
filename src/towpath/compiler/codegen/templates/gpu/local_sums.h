/* The GPUs' TP_LOCAL_SUM, which common/updates.h describes. */

/* The copy is a block's, in shared memory. Room to spare holds each element several times, for different threads. */
#define TP_COPY_OF(array) copy_##array
#define TP_LOCAL_SUM(array, T, S, BITS, is_nonzero, sum)                                \
    typedef S tp_copy_##array[1 << BITS];                                               \
    TP_FUNCTION int tp_spread_##array(i64 span) { return min(8, BITS - (32 - TP_LEADING_ZEROS((int)span - 1))); } \
    TP_FUNCTION T tp_add_locally_##array(TP_LOCAL S *copy, i64 offset, i64 span, S operand) { \
        const int spread = tp_spread_##array(span);                                     \
        tp_atomic_local_##array(copy + ((int)offset << spread | (THREAD & ((1 << spread) - 1))), operand); \
        const T nothing = {0};                                                          \
        return nothing;                                                                 \
    }                                                                                   \
    TP_FUNCTION void tp_clear_##array(TP_LOCAL S *copy, i64 span) {                     \
        const S zero = {0};                                                             \
        for (int at = THREAD; at < (int)span << tp_spread_##array(span); at += THREADS) copy[at] = zero; \
        TP_BARRIER();                                                                   \
    }                                                                                   \
    TP_FUNCTION void tp_add_copy_##array(const TP_LOCAL S *copy, i64 span, TP_GLOBAL T *whole) { \
        const int spread = tp_spread_##array(span);                                     \
        TP_BARRIER();                                                                   \
        for (int at = THREAD; at < span; at += THREADS) {                               \
            S old = {0};                                                                \
            for (int next = 0; next < 1 << spread; ++next) {                            \
                const S operand = copy[at << spread | next];                            \
                old = sum;                                                              \
            }                                                                           \
            if (is_nonzero) tp_atomic_whole_##array(whole + at, old);                   \
        }                                                                               \
    }
