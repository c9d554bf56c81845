/* A GPU reduction whose terms must stay in order. Each dollar name is filled in by compiler/codegen/sources.py.

   Each warp has one stretch of the range, and takes it a row at a time. The last block to finish combines
   the stretches' totals. */
$prelude

#define TP_TERM(found) term = found
#define TP_ABSORB(term) running = combine(given, running, fold_warp(room, given, term))

TP_KERNEL TP_BOUNDS(THREADS)
$entry($parameters) {
    TP_ROOM;
    $prologue
    $invariants
    const constants given = {CONSTANTS(TP_NAME)};
    const i64 lengths[] = {$lengths}, warps = (i64)BLOCKS * WARPS, warp = (i64)BLOCK * WARPS + THREAD / WARP;
    i64 at[DIMENSIONS], iterations = 1;
    TP_UNROLL for (int axis = 0; axis < DIMENSIONS; ++axis) iterations *= lengths[axis];
    const i64 stretch = (iterations / warps / (WARP * UNROLL) + 1) * (WARP * UNROLL), end = min((warp + 1) * stretch, iterations);
    TP_GLOBAL words *totals = (TP_GLOBAL words *)workspace->partial_totals;
    tp_fault fault = {-1, 0, 0};
    folded running = identity();

    i64 row = warp * stretch;
    const bool in_range = $in_range;
#if UNROLL > 1
    for (; in_range && row + WARP * UNROLL <= end; row += WARP * UNROLL) {
        folded terms[UNROLL];
        TP_UNROLL for (int copy = 0; copy < UNROLL; ++copy) {
            folded term = identity();
            locate(at, row + WARP * copy + LANE, lengths);
            {
                $unrolled
            }
            terms[copy] = term;
        }
        TP_UNROLL for (int copy = 0; copy < UNROLL; ++copy) TP_ABSORB(terms[copy]);
    }
#endif
    TP_ROLLED for (; row < end; row += WARP) {
        folded term = identity();
        if (row + LANE < end) {
            locate(at, row + LANE, lengths);
            if (in_range) {
                $bare
            } else {
                $careful
            }
        }
        TP_ABSORB(term);
    }
    if (fault.site >= 0) tp_report(workspace, number, fault);
    if (LANE == 0) to_memory(totals + warp, running);
    if (!is_last_block(room, workspace)) return;
    const folded total = scan_totals(room, given, totals, (int)warps);
    if (THREAD == THREADS - 1) {
        TP_FETCH_MAILBOX;
        $store
    }
}
