/* A GPU kernel in which a block is a team. Each dollar name is filled in by compiler/targets.py. */
$prelude

#define TP_TERM(...) if (threadIdx.x == 0) total = combine(given, total, folded{__VA_ARGS__})

template <class T> TP_FUNCTION void from_first_thread(T &value) {
    __shared__ T kept;
    if (threadIdx.x == 0) kept = value;
    __syncthreads();
    value = kept;
    __syncthreads();
}

/* Leaves every thread with the combination of all their values, made in a fixed order. It is also a barrier. */
template <class T, class Combine> TP_FUNCTION void fold_team(T &own, Combine combine) {
    __shared__ T of_warps[WARPS];
#pragma unroll
    for (int distance = 16; distance; distance /= 2) {
        union { T whole; u32 parts[(sizeof(T) + 3) / 4]; } moved = {own};
#pragma unroll
        for (u32 &part : moved.parts) part = __shfl_down_sync(~0u, part, distance);
        own = combine(own, moved.whole);
    }
    if (LANE == 0) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    own = of_warps[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp) own = combine(own, of_warps[warp]);
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(THREADS)
$entry(tp_workspace *workspace, u64 number, $parameters) {
    extern __shared__ __align__(16) char scratch[];
    $prologue
    $invariants
#if FOLDS
    tp_mailbox *const mailbox = mailbox_of(workspace);
    const constants given = {};
    folded total = identity();
#endif
    tp_fault fault = {-1, 0, 0};
    const i64 lengths[] = {$lengths};
    const bool in_range = $in_range;
    i64 at[DIMENSIONS], teams = 1;
#pragma unroll
    for (int axis = 0; axis < DIMENSIONS; ++axis) teams *= lengths[axis];
    for (i64 team = blockIdx.x; team < teams; team += gridDim.x) {
        locate(at, team, lengths);
        if (in_range) {
            $bare
        } else {
            $careful
        }
    }
    if (fault.site >= 0) tp_report(workspace, number, fault);
#if FOLDS
    if (fold_grid(given, total, workspace)) {
        $store
    }
#endif
}
