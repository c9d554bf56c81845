/* How CUDA's threads pass values to each other: within a warp, between registers. */

#define TP_OVER_LANES TP_UNROLL

#if FOLDS
#define TP_BY_WORDS(name, parameters, start, word)                                      \
    TP_FUNCTION folded name parameters {                                                \
        words moved = start;                                                            \
        TP_UNROLL for (int part = 0; part < PARTS; ++part) moved.parts[part] = word;    \
        return moved.whole;                                                             \
    }
TP_BY_WORDS(from_lane, (tp_room *, folded own, int lane), {own}, __shfl_sync(~0u, moved.parts[part], lane))
TP_BY_WORDS(from_above, (tp_room *, folded own, int lanes), {own}, __shfl_down_sync(~0u, moved.parts[part], lanes))
TP_BY_WORDS(from_below, (tp_room *, folded own, int lanes), {own}, __shfl_up_sync(~0u, moved.parts[part], lanes))
TP_BY_WORDS(from_memory, (const words *place), {}, __ldcg(&place->parts[part]))
TP_FUNCTION void to_memory(words *place, folded total) { place->whole = total; }

#define TP_FENCE_BLOCKS __threadfence
TP_FUNCTION bool count_block(u32 *finished) { return atomicInc(finished, BLOCKS - 1) == BLOCKS - 1; }

/* Fetched at the start of a kernel, so that it has arrived when the results are ready. */
TP_FUNCTION tp_mailbox *mailbox_of(tp_workspace *workspace) {
    tp_mailbox *mailbox;
    asm volatile("ld.global.u64 %0, [%1];" : "=l"(mailbox) : "l"(&workspace->mailbox));
    return mailbox;
}
#define TP_FETCH_MAILBOX tp_mailbox *const mailbox = mailbox_of(workspace)
#endif

#if TEAM
#define TEAM_HALF (TEAM_LANES / 2)
#define TEAM_MASK (~0u >> (32 - TEAM_LANES) << (LANE & -TEAM_LANES))

TP_FUNCTION void team_barrier() { TEAM > 32 ? __syncthreads() : __syncwarp(TEAM_MASK); }
TP_FUNCTION void start_teams(tp_room *) {}

TP_FUNCTION bool in_any_member(tp_room *, bool holds) {
    if (TEAM > 32) return __syncthreads_or(holds);
    team_barrier();
    return __any_sync(TEAM_MASK, holds);
}

#define TP_FROM_MEMBER(name, T)                                                         \
    TP_FUNCTION T name(tp_room *, T own, int lane) {                                    \
        union { T whole; u32 parts[(sizeof(T) + 3) / 4]; } moved = {own};               \
        TP_UNROLL for (int at = 0; at < (int)sizeof(moved) / 4; ++at)                   \
            moved.parts[at] = __shfl_sync(TEAM_MASK, moved.parts[at], lane, TEAM_LANES); \
        return moved.whole;                                                             \
    }
#endif
