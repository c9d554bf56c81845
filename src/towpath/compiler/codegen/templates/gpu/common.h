/* What all GPU kernels use, in the common ground of CUDA C and OpenCL C. */

TP_FUNCTION tp_fault fault_at(i64 site, i64 index, i64 extent) {
    const tp_fault fault = {site, index, extent};
    return fault;
}

/* A fault skips only the rest of its iteration. If it could leave the loop, threads that had taken different
   paths would not have to come together again before the loop's end. */
#if LEAST_RESIDENT
#define TP_LAUNCH_BOUNDS TP_BOUNDS_TO_FIT(THREADS, LEAST_RESIDENT)
/* Reporting at once takes more code, but no registers. */
#define TP_FAIL(at, wrong, size) { tp_report(workspace, number, fault_at(first_site + at, wrong, size)); goto TP_SKIP; }
#else
#define TP_LAUNCH_BOUNDS TP_BOUNDS(THREADS)
#define TP_FAIL(at, wrong, size) { if (fault.site < 0) fault = fault_at(first_site + at, wrong, size); goto TP_SKIP; }
#endif

/* Sets `at` to the coordinates of a flat position. Dividing in 32 bits is several times faster. */
TP_FUNCTION void locate(i64 *at, i64 flat, const i64 *lengths) {
    TP_UNROLL for (int axis = DIMENSIONS - 1; axis > 0; --axis) {
        const i64 whole = (flat | lengths[axis]) >> 32 ? flat / lengths[axis] : (i64)((u32)flat / (u32)lengths[axis]);
        at[axis] = flat - whole * lengths[axis];
        flat = whole;
    }
    at[0] = flat;
}

#if FOLDS
/* A total moves between lanes, or through memory, as whole words. */
#define PARTS (((int)sizeof(folded) + 3) / 4)
typedef union {
    folded whole;
    u32 parts[PARTS];
} words;
#endif

/* The memory through which a block's threads talk. OpenCL lets only a kernel declare it, so it is passed along. */
#if FOLDS || TEAM
typedef struct {
    TP_ALIGNED(16) u64 numbers[2 * TP_PASSING];
    int is_last, has_held;
#if FOLDS
    folded of_warps[WARPS];
#endif
} tp_room;
#define TP_ROOM TP_IN_BLOCK tp_room the_room; TP_LOCAL tp_room *const room = &the_room
#else
#define TP_ROOM
#endif

$warps

#if FOLDS
/* Lane 0 gets the result. The lanes are combined in order. */
TP_FUNCTION folded fold_warp(TP_LOCAL tp_room *room, constants given, folded own) {
    TP_OVER_LANES for (int distance = 1; distance < WARP; distance *= 2) own = combine(given, own, from_above(room, own, distance));
    return own;
}

/* Thread 0 gets the result. */
TP_FUNCTION folded fold_block(TP_LOCAL tp_room *room, constants given, folded own) {
    own = fold_warp(room, given, own);
#if WARPS > 1
    if (LANE == 0) room->of_warps[THREAD / WARP] = own;
    TP_BARRIER();
    if (THREAD < WARP) own = fold_warp(room, given, THREAD < WARPS ? room->of_warps[THREAD] : identity());
#endif
    return own;
}

/* Whether every other block has got here, so that this one may read what they wrote before. None waits for another. */
TP_FUNCTION bool is_last_block(TP_LOCAL tp_room *room, TP_GLOBAL tp_workspace *workspace) {
    TP_BARRIER();
    if (THREAD == 0) {
        TP_FENCE_BLOCKS();
        room->is_last = count_block(&workspace->finished_blocks);
        if (room->is_last) TP_FENCE_BLOCKS();
    }
    TP_BARRIER();
    return room->is_last;
}

/* The last block to finish combines all the blocks' totals, in a fixed order. True in the thread that has the result. */
TP_FUNCTION bool fold_grid(TP_LOCAL tp_room *room, constants given, folded *total, TP_GLOBAL tp_workspace *workspace) {
    *total = fold_block(room, given, *total);
    if (BLOCKS == 1) return THREAD == 0;
    TP_GLOBAL words *partial = (TP_GLOBAL words *)workspace->partial_totals;
    if (THREAD == 0) to_memory(partial + BLOCK, *total);
    if (!is_last_block(room, workspace)) return false;
    *total = identity();
    for (u32 block = THREAD; block < BLOCKS; block += THREADS) *total = combine(given, *total, from_memory(partial + block));
    *total = fold_block(room, given, *total);
    return THREAD == 0;
}

/* Each lane gets the combination of the lanes up to itself. */
TP_FUNCTION folded scan_warp(TP_LOCAL tp_room *room, constants given, folded own) {
    TP_OVER_LANES for (int distance = 1; distance < WARP; distance *= 2) {
        folded earlier = from_below(room, own, distance);
        if (LANE >= distance) own = combine(given, earlier, own);
    }
    return own;
}

/* Replaces each stretch's total with that of all before it. The last thread gets the total of all. */
TP_FUNCTION folded scan_totals(TP_LOCAL tp_room *room, constants given, TP_GLOBAL words *totals, int count) {
    const int share = (count + THREADS - 1) / THREADS, from = THREAD * share, to = min(from + share, count);
    folded own = identity(), before = identity();
    for (int at = from; at < to; ++at) own = combine(given, own, from_memory(totals + at));
    own = scan_warp(room, given, own);
#if WARPS > 1
    if (LANE == WARP - 1) room->of_warps[THREAD / WARP] = own;
    TP_BARRIER();
    for (int warp = 0; warp < THREAD / WARP; ++warp) before = combine(given, before, room->of_warps[warp]);
#endif
    own = from_below(room, own, 1);
    if (LANE) before = combine(given, before, own);
    for (int at = from; at < to; ++at) {
        own = from_memory(totals + at);
        totals[at].whole = before;
        before = combine(given, before, own);
    }
    return before;
}
#endif
