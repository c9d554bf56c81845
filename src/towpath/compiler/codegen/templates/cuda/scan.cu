/* A GPU scan over ranges, in one pass. Each dollar name is filled in by compiler/codegen/sources.py.

   Blocks take tiles by ticket and wait only for earlier tickets, whose blocks are running. So nothing can deadlock,
   however few blocks fit. Tiles come in groups. What precedes a tile is the total before its group, combined with the
   totals of the earlier tiles in it. That order does not depend on timing, so results repeat bit for bit.

   Totals pass through a ring of windows. Group g alone reads window g, whose slot 0 holds the total before the group,
   and slot n that of its tile n - 1. So each tile writes one slot: the last of a group, slot 0 of the next window. */
$prelude

#define TP_TERM(found) term = found

constexpr int TILE = THREADS * UNROLL, SLOTS = TP_WINDOW_WORDS / PARTS;
constexpr int GROUP = SLOTS < THREADS ? SLOTS : THREADS;  /* tiles. A thread fetches one total. */
static_assert(GROUP > 0, "A scan's terms take more than 4 KiB together. Scan fewer at a time.");

/* Each word holds four bytes of a total and the lap of the ring, so it shows by itself that it has arrived. */
TP_FUNCTION u32 lap_of(u64 window) { return window / TP_WINDOWS + 1; }

TP_FUNCTION volatile u64 *slot_in(tp_workspace *workspace, u64 window, int slot) {
    return workspace->windows[window % TP_WINDOWS] + slot * PARTS;
}

TP_FUNCTION void publish(tp_workspace *workspace, u64 window, int slot, folded total) {
    const words sent = {total};
    TP_UNROLL for (int part = 0; part < PARTS; ++part) slot_in(workspace, window, slot)[part] = (u64)lap_of(window) << 32 | sent.parts[part];
}

TP_FUNCTION folded receive(tp_workspace *workspace, u64 window, int slot) {
    for (;;) {
        words received;
        bool whole = true;
        TP_UNROLL for (int part = 0; part < PARTS; ++part) {
            const u64 word = slot_in(workspace, window, slot)[part];
            received.parts[part] = (u32)word;
            whole &= word >> 32 == lap_of(window);
        }
        if (whole) return received.whole;
    }
}

/* Until every tile of the laps before has read this place in the ring. This lap's cannot count before slot 0 is written. */
TP_FUNCTION void wait_until_free(tp_workspace *workspace, u64 window) {
    const volatile u64 *readings = &workspace->readings[window % TP_WINDOWS];
    while (window >= TP_WINDOWS && *readings < window / TP_WINDOWS * GROUP) {}
}

/* Not fetched ahead, as others wait for a tile from the moment that it is taken. */
TP_FUNCTION u64 take_ticket(tp_workspace *workspace) {
    __shared__ u64 ticket;
    if (THREAD == 0) ticket = atomicAdd(&workspace->tickets, 1);
    __syncthreads();
    return ticket;
}

/* Takes the total of this warp's terms from lane 0, and gives that of all terms before them. */
TP_FUNCTION folded look_back(tp_room *room, constants given, tp_workspace *workspace, u64 tile, folded of_warp) {
    __shared__ folded of_warps[WARPS], before_tile;
    const u64 group = tile / GROUP;
    const int place = tile % GROUP, warp = THREAD / 32;
    if (LANE == 0) of_warps[warp] = of_warp;
    __syncthreads();
    const folded so_far = scan_warp(room, given, LANE < WARPS ? of_warps[LANE] : identity()), of_tile = from_lane(room, so_far, WARPS - 1);
    if (THREAD == 0 && place < GROUP - 1) publish(workspace, group, place + 1, of_tile);
    const bool fetches = THREAD <= place && (group || THREAD);
    const folded before = fold_block(room, given, fetches ? receive(workspace, group, THREAD) : identity());
    if (THREAD == 0) {
        if (place == GROUP - 1) publish(workspace, group + 1, 0, combine(given, before, of_tile));
        atomicAdd(&workspace->readings[group % TP_WINDOWS], 1);
        before_tile = before;
    }
    __syncthreads();
    return warp ? combine(given, before_tile, from_lane(room, so_far, warp - 1)) : before_tile;
}

/* The next launch finds zeros, whatever its arguments and the size of its totals. */
TP_FUNCTION void clear_ring(tp_workspace *workspace, u64 tiles) {
    for (int window = 0; window < TP_WINDOWS && window <= tiles / GROUP; ++window)
        for (int word = THREAD; word < GROUP * PARTS; word += THREADS) workspace->windows[window][word] = 0;
    if (THREAD < TP_WINDOWS) workspace->readings[THREAD] = 0;
    if (THREAD == 0) workspace->tickets = 0;
}

/* Waiting blocks move no memory, so small terms are held to the registers that let 1,024 threads stay. */
TP_KERNEL __launch_bounds__(THREADS, UNROLL >= 8 ? 1024 / THREADS : 1)
$entry($parameters) {
    TP_ROOM;
    $prologue
    $invariants
    const constants given = {CONSTANTS(TP_NAME)};
    const i64 lengths[] = {$lengths};
    i64 at[DIMENSIONS], iterations = 1;
    TP_UNROLL for (int axis = 0; axis < DIMENSIONS; ++axis) iterations *= lengths[axis];
    const u64 tiles = ((u64)iterations + TILE - 1) / TILE;
    const bool in_range = $in_range;
    for (u64 tile; (tile = take_ticket(workspace)) < tiles;) {
        /* A warp has UNROLL rows of 32 terms. One that faults stays the identity, so that later tiles still get a total. */
        const i64 first = tile * TILE + THREAD / 32 * (32 * UNROLL) + LANE;
        const int rows = min((iterations - first + 31) >> 5, (i64)UNROLL);
        folded terms[UNROLL];
        tp_fault fault = {-1, 0, 0};
        if (in_range && rows == UNROLL) {
            TP_UNROLL for (int row = 0; row < UNROLL; ++row) {
                folded &term = terms[row] = identity();
                locate(at, first + 32 * row, lengths);
                $bare
            }
        } else {
            TP_ROLLED for (int row = 0; row < UNROLL; ++row) {
                /* Registers cannot be indexed, so the terms move along. */
                TP_UNROLL for (int next = 1; next < UNROLL; ++next) terms[next - 1] = terms[next];
                folded &term = terms[UNROLL - 1] = identity();
                if (row >= rows) continue;
                locate(at, first + 32 * row, lengths);
                $careful
            }
        }
        if (fault.site >= 0) tp_report(workspace, number, fault);
        if (THREAD == 0) wait_until_free(workspace, (tile + 1) / GROUP);

        /* Later tiles wait for this one's total, so the rows are scanned afterwards if the total can do without. */
        folded of_lane = identity();
        TP_UNROLL for (int row = 0; row < UNROLL; ++row) {
            if (!COMMUTES) terms[row] = scan_warp(room, given, terms[row]);
            of_lane = combine(given, of_lane, terms[row]);
        }
        folded running = look_back(room, given, workspace, tile, COMMUTES ? fold_warp(room, given, of_lane) : from_lane(room, of_lane, 31));
        TP_UNROLL for (int row = 0; row < UNROLL; ++row) {
            const folded so_far = COMMUTES ? scan_warp(room, given, terms[row]) : terms[row];
            const folded earlier = SCAN == 2 ? from_below(room, so_far, 1) : so_far;
            const folded total = SCAN == 2 && LANE == 0 ? running : combine(given, running, earlier);
            const i64 position = first + 32 * row;
            if (row < rows) {
                $store
            }
            running = combine(given, running, from_lane(room, so_far, 31));
        }
    }
    if (is_last_block(room, workspace)) clear_ring(workspace, tiles);
}
