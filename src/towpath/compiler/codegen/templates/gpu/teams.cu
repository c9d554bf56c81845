/* A GPU kernel in which a team is a block or, if it is small, part of a warp. Each dollar name is filled in by compiler/codegen/sources.py. */
$prelude

#define ORDERED (SCAN || !COMMUTES)

#if SCAN
#define TP_TERM(...) if (threadIdx.x == 0) absorb(folded{__VA_ARGS__}, team)
#else
#define TP_TERM(...) if (threadIdx.x == 0) running = combine(given, running, folded{__VA_ARGS__})
#endif

#define MEMBER (THREADS > TEAM ? threadIdx.x % TEAM : threadIdx.x)
#define TEAM_WARPS ((TEAM + 31) / 32)
#define TEAM_LANES (TEAM < 32 ? TEAM : 32)
#define TEAM_MASK (~0u >> (32 - TEAM_LANES) << (LANE & -TEAM_LANES))

static __shared__ __align__(16) char exchanged[16 * WARPS];  /* room for one number from each warp */
template <class T> TP_FUNCTION T *exchange() { return (T *)exchanged; }

TP_FUNCTION void team_barrier() { TEAM > 32 ? __syncthreads() : __syncwarp(TEAM_MASK); }

/* It is also a barrier. */
TP_FUNCTION bool in_any_member(bool holds) {
    if (TEAM > 32) return __syncthreads_or(holds);
    team_barrier();
    return __any_sync(TEAM_MASK, holds);
}

/* The value of that lane, among the team's in this warp. */
template <class T> TP_FUNCTION T from_member(T own, int lane) {
    union { T whole; u32 parts[(sizeof(T) + 3) / 4]; } moved = {own};
#pragma unroll
    for (int at = 0; at < (int)sizeof(moved) / 4; ++at) moved.parts[at] = __shfl_sync(TEAM_MASK, moved.parts[at], lane, TEAM_LANES);
    return moved.whole;
}

template <class T> TP_FUNCTION void from_first_thread(T &value) {
    if (TEAM > 32 && MEMBER == 0) *exchange<T>() = value;
    team_barrier();
    value = TEAM > 32 ? *exchange<T>() : from_member(value, 0);
    team_barrier();
}

/* Leaves every thread with the combination of all their values, made in a fixed order. It is also a barrier. */
template <class T, class Combine> TP_FUNCTION void fold_team(T &own, Combine combine) {
    T *const of_warps = exchange<T>();
#pragma unroll
    for (int distance = TEAM_LANES / 2; distance; distance /= 2) own = combine(own, from_member(own, LANE + distance));
    if (TEAM > 32 && LANE == 0) of_warps[MEMBER / 32] = own;
    team_barrier();
    if (TEAM_WARPS > 8) {  /* Each lane takes one warp's total. */
        own = of_warps[LANE < TEAM_WARPS ? LANE : 0];
#pragma unroll
        for (int distance = 1; distance < TEAM_WARPS; distance *= 2) {
            const T later = from_member(own, LANE + distance);
            if (LANE + distance < TEAM_WARPS) own = combine(own, later);
        }
        own = from_member(own, 0);
    } else {
        own = TEAM > 32 ? of_warps[0] : from_member(own, 0);
#pragma unroll
        for (int warp = 1; warp < TEAM_WARPS; ++warp) own = combine(own, of_warps[warp]);
    }
    if (TEAM > 32) team_barrier();
}

/* Gives each thread `total` combined with the values up to its own, and moves `total` on past them all. */
template <class T, class Combine> TP_FUNCTION T scan_team(T &total, T own, bool exclusive, Combine combine) {
    T *const of_warps = exchange<T>();
    const int lane = MEMBER % 32;
#pragma unroll
    for (int distance = 1; distance < TEAM_LANES; distance *= 2) {
        const T earlier = from_member(own, lane - distance);
        if (lane >= distance) own = combine(earlier, own);
    }
    const T of_warp = from_member(own, TEAM_LANES - 1);
    if (TEAM > 32 && lane == 0) of_warps[MEMBER / 32] = of_warp;
    if (exclusive) own = from_member(own, lane - 1);
    team_barrier();
    T before = total;
#pragma unroll
    for (int warp = 0; warp < TEAM_WARPS; ++warp) {
        if (warp == MEMBER / 32) before = total;
        total = combine(total, TEAM > 32 ? of_warps[warp] : of_warp);
    }
    team_barrier();
    return exclusive && lane == 0 ? before : combine(before, own);
}

extern "C" __global__ void TP_LAUNCH_BOUNDS
$entry(tp_workspace *workspace, u64 number, $parameters) {
    extern __shared__ __align__(16) char scratch[];
    $prologue
    $invariants
    tp_fault fault = {-1, 0, 0};
    const i64 lengths[] = {$lengths};
    const bool in_range = $in_range;
    i64 at[DIMENSIONS], teams = 1;
#pragma unroll
    for (int axis = 0; axis < DIMENSIONS; ++axis) teams *= lengths[axis];
#if FOLDS
    tp_mailbox *const mailbox = mailbox_of(workspace);
    const constants given = {CONSTANTS(TP_NAME)};
    words *const totals = (words *)workspace->partial_totals;
    folded running = identity();
#endif
#if SCAN
    /* A first launch finds the total of each block's stretch of teams, and a second starts from those before it. */
    if (!totals_only) running = from_memory(totals + blockIdx.x);
    auto absorb = [&](folded term, i64 position) {
        const folded earlier = running, later = running = combine(given, running, term), total = SCAN == 2 ? earlier : later;
        if (totals_only) return;
        $store
    };
#endif
    const i64 stretch = ORDERED ? (teams + gridDim.x - 1) / gridDim.x : THREADS / TEAM;
    const i64 end = ORDERED ? min((blockIdx.x + 1) * stretch, teams) : teams, step = ORDERED ? 1 : gridDim.x * stretch;
    for (i64 team = blockIdx.x * stretch + (THREADS > TEAM ? threadIdx.x / TEAM : 0); team < end; team += step) {
        locate(at, team, lengths);
        if (in_range) {
            $bare
        } else {
            $careful
        }
    }
    if (fault.site >= 0) tp_report(workspace, number, fault);
#if SCAN
    if (!totals_only) return;
    if (threadIdx.x == 0) totals[blockIdx.x].whole = running;
    if (is_last_block(workspace)) scan_totals(given, totals, gridDim.x);
#elif FOLDS
    if (threadIdx.x == 0) totals[blockIdx.x].whole = running;
    if (!is_last_block(workspace)) return;
    const folded total = scan_totals(given, totals, gridDim.x);
    if (threadIdx.x == THREADS - 1) {
        $store
    }
#endif
}
