/* A GPU kernel in which a team is a block or, if it is small, part of a warp. Each dollar name is filled in by compiler/codegen/sources.py. */
$prelude

#define ORDERED (SCAN || !COMMUTES)

#if SCAN
#define TP_TERM(found) term = found, has_term = THREAD == 0
#else
#define TP_TERM(found) if (THREAD == 0) running = combine(given, running, found)
#endif

TP_KERNEL TP_LAUNCH_BOUNDS
$entry($parameters) {
    TP_ROOM;
    TP_SCRATCH($scratch_bytes);
    $prologue
    $invariants
    start_teams(room);
    tp_fault fault = {-1, 0, 0};
    const i64 lengths[] = {$lengths};
    const bool in_range = $in_range;
    i64 at[DIMENSIONS], teams = 1;
    TP_UNROLL for (int axis = 0; axis < DIMENSIONS; ++axis) teams *= lengths[axis];
#if FOLDS
    TP_FETCH_MAILBOX;
    const constants given = {CONSTANTS(TP_NAME)};
    TP_GLOBAL words *const totals = (TP_GLOBAL words *)workspace->partial_totals;
    folded running = identity();
#endif
#if SCAN
    /* A first launch finds the total of each block's stretch of teams, and a second starts from those before it. */
    if (!totals_only) running = from_memory(totals + BLOCK);
#endif
    const i64 stretch = ORDERED ? (teams + BLOCKS - 1) / BLOCKS : THREADS / TEAM;
    const i64 end = ORDERED ? min((BLOCK + 1) * stretch, teams) : teams, step = ORDERED ? 1 : BLOCKS * stretch;
    for (i64 team = BLOCK * stretch + (THREADS > TEAM ? THREAD / TEAM : 0); team < end; team += step) {
#if SCAN
        folded term;
        bool has_term = false;
#endif
        locate(at, team, lengths);
        if (in_range) {
            $bare
        } else {
            $careful
        }
#if SCAN
        if (has_term) {
            const i64 position = team;
            const folded earlier = running, later = running = combine(given, running, term), total = SCAN == 2 ? earlier : later;
            if (!totals_only) {
                $store
            }
        }
#endif
    }
    if (fault.site >= 0) tp_report(workspace, number, fault);
#if SCAN
    if (!totals_only) return;
    if (THREAD == 0) to_memory(totals + BLOCK, running);
    if (is_last_block(room, workspace)) scan_totals(room, given, totals, BLOCKS);
#elif FOLDS
    if (THREAD == 0) to_memory(totals + BLOCK, running);
    if (!is_last_block(room, workspace)) return;
    const folded total = scan_totals(room, given, totals, BLOCKS);
    if (THREAD == THREADS - 1) {
        $store
    }
#endif
}
