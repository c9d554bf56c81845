/* A GPU kernel in which a block is a team. Each dollar name is filled in by compiler/targets.py. */
$prelude

#define ORDERED (SCAN || !COMMUTES)

#if SCAN
#define TP_TERM(...) if (threadIdx.x == 0) absorb(folded{__VA_ARGS__}, team)
#else
#define TP_TERM(...) if (threadIdx.x == 0) running = combine(given, running, folded{__VA_ARGS__})
#endif

static __shared__ __align__(16) char exchanged[16 * WARPS];  /* room for one number from each warp */
template <class T> TP_FUNCTION T *exchange() { return (T *)exchanged; }

template <class T> TP_FUNCTION void from_first_thread(T &value) {
    if (threadIdx.x == 0) *exchange<T>() = value;
    __syncthreads();
    value = *exchange<T>();
    __syncthreads();
}

/* The value of the lane that many further on. */
template <class T> TP_FUNCTION T from_neighbour(T own, int distance) {
    union { T whole; u32 parts[(sizeof(T) + 3) / 4]; } moved = {own};
#pragma unroll
    for (u32 &part : moved.parts) part = __shfl_sync(~0u, part, LANE + distance);
    return moved.whole;
}

/* Leaves every thread with the combination of all their values, made in a fixed order. It is also a barrier. */
template <class T, class Combine> TP_FUNCTION void fold_team(T &own, Combine combine) {
    T *const of_warps = exchange<T>();
#pragma unroll
    for (int distance = 16; distance; distance /= 2) own = combine(own, from_neighbour(own, distance));
    if (LANE == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    own = of_warps[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) own = combine(own, of_warps[warp]);
    __syncthreads();
}

/* Gives each thread `total` combined with the values up to its own, and moves `total` on past them all. */
template <class T, class Combine> TP_FUNCTION T scan_team(T &total, T own, bool exclusive, Combine combine) {
    T *const of_warps = exchange<T>();
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
        const T earlier = from_neighbour(own, -distance);
        if (LANE >= distance) own = combine(earlier, own);
    }
    if (LANE == 31) of_warps[threadIdx.x / 32] = own;
    if (exclusive) own = from_neighbour(own, -1);
    __syncthreads();
    T before = total;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
        if (warp == threadIdx.x / 32) before = total;
        total = combine(total, of_warps[warp]);
    }
    __syncthreads();
    return exclusive && LANE == 0 ? before : combine(before, own);
}

extern "C" __global__ void __launch_bounds__(THREADS)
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
    const i64 stretch = ORDERED ? (teams + gridDim.x - 1) / gridDim.x : 1, end = ORDERED ? min((blockIdx.x + 1) * stretch, teams) : teams;
    for (i64 team = blockIdx.x * stretch; team < end; team += ORDERED ? 1 : gridDim.x) {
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
