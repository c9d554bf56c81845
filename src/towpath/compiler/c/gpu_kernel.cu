/* A kernel for the GPU. Each dollar name is filled in by compiler/targets.py. */
$prelude

#define THREADS $threads
#define UNROLL $unroll
#define REDUCES $reduces
/* A fault skips only the rest of its iteration. If it could leave the loop, threads that had taken different
   paths would not have to come together again before the loop's end. */
#define TP_FAIL(at, wrong, size) { if (fault.site < 0) fault = {first_site + at, wrong, size}; goto TP_SKIP; }

/* Takes the last coordinate off a flat position. Dividing in 32 bits is several times faster. */
TP_FUNCTION i64 peel(i64 &rest, i64 length) {
    i64 whole = (rest | length) >> 32 ? rest / length : (i64)((u32)rest / (u32)length);
    i64 coordinate = rest - whole * length;
    rest = whole;
    return coordinate;
}

#if REDUCES
struct sums { $sum_fields };

TP_FUNCTION sums add(sums a, sums b) {
    $add_sums
    return a;
}

TP_FUNCTION sums sum_over_warp(sums a) {
    for (int distance = 16; distance; distance >>= 1) {
        sums b;
        $shuffle_sums
        a = add(a, b);
    }
    return a;
}

/* Thread 0 gets the result. */
TP_FUNCTION sums sum_over_block(sums a) {
    __shared__ sums of_warps[THREADS / 32];
    a = sum_over_warp(a);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = a;
    __syncthreads();
    return threadIdx.x < 32 ? sum_over_warp(threadIdx.x < THREADS / 32 ? of_warps[threadIdx.x] : sums{}) : a;
}

/* The last block to finish adds up all the blocks' sums, in a fixed order. True in the thread that has it. */
TP_FUNCTION bool sum_over_grid(sums &total, tp_workspace *workspace) {
    __shared__ bool is_last;
    total = sum_over_block(total);
    if (gridDim.x == 1) return threadIdx.x == 0;
    sums *partial = (sums *)workspace->partial_sums;
    if (threadIdx.x == 0) {
        partial[blockIdx.x] = total;
        __threadfence();
        is_last = atomicInc(&workspace->finished_blocks, gridDim.x - 1) == gridDim.x - 1;
        if (is_last) __threadfence();
    }
    __syncthreads();
    if (!is_last) return false;
    total = sums{};
    for (u32 block = threadIdx.x; block < gridDim.x; block += THREADS) {
        sums b;
        $load_sums
        total = add(total, b);
    }
    total = sum_over_block(total);
    return threadIdx.x == 0;
}
#endif

extern "C" __global__ void __launch_bounds__(THREADS)
$entry(tp_workspace *workspace, u64 number, $parameters) {
    $prologue
    $invariants
#if REDUCES
    tp_mailbox *mailbox;  /* fetched now, so that it has arrived when the sums are ready */
    asm volatile("ld.global.u64 %0, [%1];" : "=l"(mailbox) : "l"(&workspace->mailbox));
#endif
    $declare_sums
    tp_fault fault = {-1, 0, 0};
    const i64 iterations = $iterations, stride = (i64)gridDim.x * THREADS;
    i64 next = (i64)blockIdx.x * THREADS + threadIdx.x;
    if ($in_range) {
#if UNROLL > 1
        /* Several iterations at once keep more loads in flight. */
        for (; next + (UNROLL - 1) * stride < iterations; next += UNROLL * stride) {
#pragma unroll
            for (int copy = 0; copy < UNROLL; ++copy) {
                i64 flat = next + copy * stride;
                $unrolled
            }
        }
#endif
#pragma unroll 1
        for (; next < iterations; next += stride) {
            i64 flat = next;
            $bare
        }
    } else {
#pragma unroll 1
        for (; next < iterations; next += stride) {
            i64 flat = next;
            $careful
        }
    }
    if (fault.site >= 0) tp_report(workspace, number, fault);
#if REDUCES
    sums total = {$sum_values};
    if (sum_over_grid(total, workspace)) {
        $store_sums
    }
#endif
}
