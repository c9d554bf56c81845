/* A GPU kernel whose iterations may come in any order. Each dollar name is filled in by compiler/codegen/sources.py. */
$prelude

/* A tile is 128 wide, if the block and the other ranges can fill it. */
#define ROW_BITS (THREADS >= 128 ? 7 : 31 - TP_LEADING_ZEROS(THREADS))
#define TP_TERM(found) total = combine(given, total, found)

TP_FUNCTION int bits_for(i64 length, int most) { return min(64 - TP_LEADING_ZEROS_64(length - 1), most); }

TP_KERNEL TP_LAUNCH_BOUNDS
$entry($parameters) {
    TP_ROOM;
    $prologue
    $invariants
    $local_sums
    $clear_local_sums
#if FOLDS
    TP_FETCH_MAILBOX;
    const constants given = {CONSTANTS(TP_NAME)};
    folded total = identity();
#endif
    tp_fault fault = {-1, 0, 0};
    const i64 lengths[] = {$lengths};
    const bool in_range = $in_range;
    i64 at[DIMENSIONS];
#if DIMENSIONS == 1
    {
        const i64 stride = (i64)BLOCKS * THREADS, end = lengths[0];
        i64 next = (i64)BLOCK * THREADS + THREAD;
#else
    /* A block takes a tile. Its sides are powers of two, shaped to the ranges, and widest along the last.
       Each thread walks along the first range, as far as the size of the grid leaves for it. */
    int bits[DIMENSIONS], spare = 31 - TP_LEADING_ZEROS(THREADS);
    float share = 1.4f / THREADS / BLOCKS;
    TP_UNROLL for (int axis = 0; axis < DIMENSIONS; ++axis) share *= lengths[axis];
    const int walk_bits = bits_for(lengths[0], 31 - TP_LEADING_ZEROS((int)fminf(fmaxf(share, 1.0f), (float)WALK)));
    /* Tiles start at round indexes, not at the range's start, so that their rows are aligned in memory. */
    const int lead = lengths[DIMENSIONS - 1] < 64 ? 0 : $last_start & 15;
    i64 spans[DIMENSIONS], tiles_along[DIMENSIONS], tiles = 1;
    TP_UNROLL for (int axis = DIMENSIONS - 1; axis >= 0; --axis) {
        spans[axis] = axis == DIMENSIONS - 1 ? lengths[axis] + lead : axis ? lengths[axis] : ((lengths[0] - 1) >> walk_bits) + 1;
        spare -= bits[axis] = bits_for(spans[axis], axis == DIMENSIONS - 1 ? ROW_BITS : spare);
    }
    bits[DIMENSIONS - 1] += spare;
    TP_UNROLL for (int axis = 0; axis < DIMENSIONS; ++axis) tiles *= tiles_along[axis] = ((spans[axis] - 1) >> bits[axis]) + 1;
    for (i64 tile = BLOCK; tile < tiles; tile += BLOCKS) {
        locate(at, tile, tiles_along);
        bool inside = true;
        TP_UNROLL for (int axis = DIMENSIONS - 1, rest = THREAD; axis >= 0; rest >>= bits[axis--]) {
            at[axis] = (at[axis] << bits[axis] | (rest & ((1 << bits[axis]) - 1))) - (axis == DIMENSIONS - 1 ? lead : 0);
            inside &= axis == 0 || (u64)at[axis] < (u64)lengths[axis];
        }
        if (!inside) continue;
        i64 next = at[0] << walk_bits;
        const i64 stride = 1, end = min(next + (1 << walk_bits), lengths[0]);
#endif
        if (in_range) {
#if UNROLL > 1
            /* Several iterations at once keep more loads in flight. */
            TP_ROLLED for (; next + (UNROLL - 1) * stride < end; next += UNROLL * stride) {
                TP_UNROLL for (int copy = 0; copy < UNROLL; ++copy) {
                    at[0] = next + copy * stride;
                    $unrolled
                }
            }
#endif
            TP_ROLLED for (; next < end; next += stride) {
                at[0] = next;
                $bare
            }
        } else {
            TP_ROLLED for (; next < end; next += stride) {
                at[0] = next;
                $careful
            }
        }
    }
    $add_local_sums
    if (fault.site >= 0) tp_report(workspace, number, fault);
#if FOLDS
    if (fold_grid(room, given, &total, workspace)) {
        $store
    }
#endif
}
