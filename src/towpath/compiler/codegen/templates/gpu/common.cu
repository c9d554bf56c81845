/* What all GPU kernels use. */

#define THREADS $threads
#define UNROLL $unroll
#define WALK $walk
#define TEAM $team_threads
#define WARPS (THREADS / 32)
#define LANE (threadIdx.x % 32)

/* A fault skips only the rest of its iteration. If it could leave the loop, threads that had taken different
   paths would not have to come together again before the loop's end. */
#if $least_resident
#define TP_LAUNCH_BOUNDS TP_BOUNDS_TO_FIT(THREADS, $least_resident)
/* Reporting at once takes more code, but no registers. */
#define TP_FAIL(at, wrong, size) { tp_report(workspace, number, {first_site + at, wrong, size}); goto TP_SKIP; }
#else
#define TP_LAUNCH_BOUNDS __launch_bounds__(THREADS)
#define TP_FAIL(at, wrong, size) { if (fault.site < 0) fault = {first_site + at, wrong, size}; goto TP_SKIP; }
#endif

/* Takes the last coordinate off a flat position. Dividing in 32 bits is several times faster. */
TP_FUNCTION i64 peel(i64 &rest, i64 length) {
    i64 whole = (rest | length) >> 32 ? rest / length : (i64)((u32)rest / (u32)length);
    i64 coordinate = rest - whole * length;
    rest = whole;
    return coordinate;
}

/* Sets `at` to the coordinates of a flat position. */
TP_FUNCTION void locate(i64 *at, i64 flat, const i64 *lengths) {
#pragma unroll
    for (int axis = DIMENSIONS - 1; axis > 0; --axis) at[axis] = peel(flat, lengths[axis]);
    at[0] = flat;
}

#if FOLDS
/* Moves a total between lanes, or from memory, as whole words. */
union words {
    folded whole;
    u32 parts[(sizeof(folded) + 3) / 4];
};
#define TP_BY_WORDS(name, parameters, start, word)                                      \
    TP_FUNCTION folded name parameters {                                                \
        words moved = start;                                                            \
        _Pragma("unroll") for (int part = 0; part < (int)sizeof(words) / 4; ++part) moved.parts[part] = word; \
        return moved.whole;                                                             \
    }
TP_BY_WORDS(from_lane, (folded own, int lane), {own}, __shfl_sync(~0u, moved.parts[part], lane))
TP_BY_WORDS(from_above, (folded own, int lanes), {own}, __shfl_down_sync(~0u, moved.parts[part], lanes))
TP_BY_WORDS(from_below, (folded own, int lanes), {own}, __shfl_up_sync(~0u, moved.parts[part], lanes))
TP_BY_WORDS(from_memory, (const words *place), {}, __ldcg(&place->parts[part]))

/* Lane 0 gets the result. The lanes are combined in order. */
TP_FUNCTION folded fold_warp(constants given, folded own) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) own = combine(given, own, from_above(own, distance));
    return own;
}

/* Thread 0 gets the result. */
TP_FUNCTION folded fold_block(constants given, folded own) {
    __shared__ folded of_warps[WARPS];
    own = fold_warp(given, own);
    if (LANE == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    return threadIdx.x < 32 ? fold_warp(given, threadIdx.x < WARPS ? of_warps[threadIdx.x] : identity()) : own;
}

/* Whether every other block has got here, so that this one may read what they wrote before. */
TP_FUNCTION bool is_last_block(tp_workspace *workspace) {
    __shared__ bool is_last;
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence();
        is_last = atomicInc(&workspace->finished_blocks, gridDim.x - 1) == gridDim.x - 1;
        if (is_last) __threadfence();
    }
    __syncthreads();
    return is_last;
}

/* The last block to finish combines all the blocks' totals, in a fixed order. True in the thread that has the result. */
TP_FUNCTION bool fold_grid(constants given, folded &total, tp_workspace *workspace) {
    total = fold_block(given, total);
    if (gridDim.x == 1) return threadIdx.x == 0;
    words *partial = (words *)workspace->partial_totals;
    if (threadIdx.x == 0) partial[blockIdx.x].whole = total;
    if (!is_last_block(workspace)) return false;
    total = identity();
    for (u32 block = threadIdx.x; block < gridDim.x; block += THREADS) total = combine(given, total, from_memory(partial + block));
    total = fold_block(given, total);
    return threadIdx.x == 0;
}

/* Each lane gets the combination of the lanes up to itself. */
TP_FUNCTION folded scan_warp(constants given, folded own) {
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        folded earlier = from_below(own, distance);
        if (LANE >= distance) own = combine(given, earlier, own);
    }
    return own;
}

/* Replaces each stretch's total with that of all before it. The last thread gets the total of all. */
TP_FUNCTION folded scan_totals(constants given, words *totals, int count) {
    __shared__ folded of_warps[WARPS];
    const int share = (count + THREADS - 1) / THREADS, from = threadIdx.x * share, to = min(from + share, count);
    folded own = identity(), before = identity();
    for (int at = from; at < to; ++at) own = combine(given, own, from_memory(totals + at));
    own = scan_warp(given, own);
    if (LANE == 31) of_warps[threadIdx.x / 32] = own;
    own = from_below(own, 1);
    __syncthreads();
    for (int warp = 0; warp < threadIdx.x / 32; ++warp) before = combine(given, before, of_warps[warp]);
    if (LANE) before = combine(given, before, own);
    for (int at = from; at < to; ++at) {
        own = from_memory(totals + at);
        totals[at].whole = before;
        before = combine(given, before, own);
    }
    return before;
}

/* Fetched at the start of a kernel, so that it has arrived when the results are ready. */
TP_FUNCTION tp_mailbox *mailbox_of(tp_workspace *workspace) {
    tp_mailbox *mailbox;
    asm volatile("ld.global.u64 %0, [%1];" : "=l"(mailbox) : "l"(&workspace->mailbox));
    return mailbox;
}
#endif
