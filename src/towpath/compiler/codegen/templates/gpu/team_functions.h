/* What a team's threads do together. Each macro defines one function for the type T, and its helpers. */

#define TP_OF_WARPS(T) ((TP_LOCAL T *)room->numbers)

#define TP_FROM_FIRST(name, T)                                                          \
    TP_FROM_MEMBER(name##_from, T)                                                      \
    TP_FUNCTION T name(TP_LOCAL tp_room *room, T value) {                               \
        if (TEAM > WARP && MEMBER == 0) *TP_OF_WARPS(T) = value;                        \
        team_barrier();                                                                 \
        value = TEAM > WARP ? *TP_OF_WARPS(T) : name##_from(room, value, 0);            \
        team_barrier();                                                                 \
        return value;                                                                   \
    }

/* Gives every thread the combination of all their values, made in a fixed order. It is also a barrier. */
#define TP_FOLD_TEAM(name, T, combine)                                                  \
    TP_FROM_MEMBER(name##_from, T)                                                      \
    TP_FUNCTION T name(TP_LOCAL tp_room *room, T own) {                                 \
        TP_OVER_LANES for (int distance = TEAM_HALF; distance; distance /= 2) {         \
            const T later = name##_from(room, own, LANE + distance);                    \
            if (2 * TEAM_HALF == TEAM_LANES || LANE + distance < TEAM_LANES) own = combine(own, later); \
        }                                                                               \
        if (TEAM > WARP && LANE == 0) TP_OF_WARPS(T)[MEMBER / WARP] = own;              \
        team_barrier();                                                                 \
        if (TEAM_WARPS > 8) { /* Each lane takes one warp's total. */                   \
            own = TP_OF_WARPS(T)[LANE < TEAM_WARPS ? LANE : 0];                         \
            TP_UNROLL for (int distance = 1; distance < TEAM_WARPS; distance *= 2) {    \
                const T later = name##_from(room, own, LANE + distance);                \
                if (LANE + distance < TEAM_WARPS) own = combine(own, later);            \
            }                                                                           \
            own = name##_from(room, own, 0);                                            \
        } else {                                                                        \
            own = TEAM > WARP ? TP_OF_WARPS(T)[0] : name##_from(room, own, 0);          \
            TP_UNROLL for (int warp = 1; warp < TEAM_WARPS; ++warp) own = combine(own, TP_OF_WARPS(T)[warp]); \
        }                                                                               \
        if (TEAM > WARP) team_barrier();                                                \
        return own;                                                                     \
    }

/* Gives each thread `total` combined with the values up to its own, and moves `total` on past them all. */
#define TP_SCAN_TEAM(name, T, combine)                                                  \
    TP_FROM_MEMBER(name##_from, T)                                                      \
    TP_FUNCTION T name(TP_LOCAL tp_room *room, T *total, T own, bool exclusive) {       \
        const int lane = MEMBER % WARP;                                                 \
        TP_OVER_LANES for (int distance = 1; distance < TEAM_LANES; distance *= 2) {    \
            const T earlier = name##_from(room, own, lane - distance);                  \
            if (lane >= distance) own = combine(earlier, own);                          \
        }                                                                               \
        const T of_warp = name##_from(room, own, TEAM_LANES - 1);                       \
        if (TEAM > WARP && lane == 0) TP_OF_WARPS(T)[MEMBER / WARP] = of_warp;          \
        if (exclusive) own = name##_from(room, own, lane - 1);                          \
        team_barrier();                                                                 \
        T before = *total;                                                              \
        TP_UNROLL for (int warp = 0; warp < TEAM_WARPS; ++warp) {                       \
            if (warp == MEMBER / WARP) before = *total;                                 \
            *total = combine(*total, TEAM > WARP ? TP_OF_WARPS(T)[warp] : of_warp);     \
        }                                                                               \
        team_barrier();                                                                 \
        return exclusive && lane == 0 ? before : combine(before, own);                  \
    }
