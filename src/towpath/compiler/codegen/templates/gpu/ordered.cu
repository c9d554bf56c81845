/* A GPU reduction whose terms must stay in order. Each dollar name is filled in by compiler/codegen/sources.py.

   Each warp has one stretch of the range, and takes it a row of 32 at a time. The last block to finish combines
   the stretches' totals. */
$prelude

#define TP_TERM(...) term = folded{__VA_ARGS__}

extern "C" __global__ void __launch_bounds__(THREADS)
$entry(tp_workspace *workspace, u64 number, $parameters) {
    $prologue
    $invariants
    const constants given = {CONSTANTS(TP_NAME)};
    const i64 lengths[] = {$lengths}, warps = (i64)gridDim.x * WARPS, warp = (i64)blockIdx.x * WARPS + threadIdx.x / 32;
    i64 at[DIMENSIONS], iterations = 1;
#pragma unroll
    for (int axis = 0; axis < DIMENSIONS; ++axis) iterations *= lengths[axis];
    const i64 stretch = (iterations / warps / (32 * UNROLL) + 1) * (32 * UNROLL), end = min((warp + 1) * stretch, iterations);
    words *totals = (words *)workspace->partial_totals;
    tp_fault fault = {-1, 0, 0};
    folded running = identity();
    auto absorb = [&](folded term) { running = combine(given, running, fold_warp(given, term)); };

    i64 row = warp * stretch;
    const bool in_range = $in_range;
#if UNROLL > 1
    for (; in_range && row + 32 * UNROLL <= end; row += 32 * UNROLL) {
        folded terms[UNROLL];
#pragma unroll
        for (int copy = 0; copy < UNROLL; ++copy) {
            folded &term = terms[copy] = identity();
            locate(at, row + 32 * copy + LANE, lengths);
            $unrolled
        }
#pragma unroll
        for (int copy = 0; copy < UNROLL; ++copy) absorb(terms[copy]);
    }
#endif
#pragma unroll 1
    for (; row < end; row += 32) {
        folded term = identity();
        if (row + LANE < end) {
            locate(at, row + LANE, lengths);
            if (in_range) {
                $bare
            } else {
                $careful
            }
        }
        absorb(term);
    }
    if (fault.site >= 0) tp_report(workspace, number, fault);
    if (LANE == 0) totals[warp].whole = running;
    if (!is_last_block(workspace)) return;
    const folded total = scan_totals(given, totals, (int)warps);
    if (threadIdx.x == THREADS - 1) {
        tp_mailbox *const mailbox = mailbox_of(workspace);
        $store
    }
}
