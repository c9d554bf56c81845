/* A GPU scan over ranges, in two launches, for a device whose blocks must not wait for each other. Such a device has one
   warp in a block. Each dollar name is filled in by compiler/codegen/sources.py.

   Each block has one stretch of the range. The first launch finds the total before each stretch, and the second starts there. */
$prelude

#define TILE (THREADS * UNROLL)
#define TP_TERM(found) own = combine(given, own, found)

TP_KERNEL TP_LAUNCH_BOUNDS
$entry($parameters) {
    TP_ROOM;
    $prologue
    $invariants
    const constants given = {CONSTANTS(TP_NAME)};
    const i64 lengths[] = {$lengths};
    const bool in_range = $in_range;
    i64 at[DIMENSIONS], iterations = 1;
    TP_UNROLL for (int axis = 0; axis < DIMENSIONS; ++axis) iterations *= lengths[axis];
    const i64 stretch = ((iterations - 1) / BLOCKS / TILE + 1) * TILE;
    /* Nothing comes after the last stretch, so nothing needs its total. */
    const i64 end = totals_only && BLOCK == BLOCKS - 1 ? 0 : min((BLOCK + 1) * stretch, iterations);
    TP_GLOBAL words *const totals = (TP_GLOBAL words *)workspace->partial_totals;
    tp_fault fault = {-1, 0, 0};
    folded running = totals_only ? identity() : totals[BLOCK].whole;
    for (i64 tile = BLOCK * stretch; tile < end; tile += TILE) {
        const i64 first = tile + THREAD * UNROLL;
        folded up_to[UNROLL + 1], own = up_to[0] = identity();
        for (int copy = 0; copy < UNROLL; ++copy) {
            if (first + copy < end) {
                locate(at, first + copy, lengths);
                if (in_range) {
                    $bare
                } else {
                    $careful
                }
            }
            up_to[copy + 1] = own;
        }
        own = scan_warp(room, given, own);
        const folded earlier = from_below(room, own, 1), before = THREAD ? combine(given, running, earlier) : running;
        for (int copy = 0; copy < UNROLL; ++copy) {
            const i64 position = first + copy;
            if (!totals_only && position < end) {
                const folded total = combine(given, before, up_to[copy + (SCAN == 1)]);
                $store
            }
        }
        running = combine(given, running, from_lane(room, own, THREADS - 1));
    }
    if (fault.site >= 0) tp_report(workspace, number, fault);
    if (!totals_only) return;
    if (THREAD == 0) to_memory(totals + BLOCK, running);
    if (is_last_block(room, workspace)) scan_totals(room, given, totals, BLOCKS);
}
