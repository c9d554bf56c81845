/* Block products on a GPU. A warp keeps a tile of one result block in registers while its whole list goes by, and
   multiplies on the FP64 tensor cores. arithmetic.py defines `real` and the capital names. A size of 0 varies. */

#define FUNCTION static __device__ __forceinline__
#define LANE (threadIdx.x % 32)
#define LINE (LANE / 4)     /* the row or column that this thread holds, of a fragment's eight */
#define QUARTER (LANE % 4)  /* which two numbers of that line */

struct __align__(2 * sizeof(real)) two { real x, y; };

FUNCTION void multiply_8_by_8(double *sums, double a, double b) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
        : "+d"(sums[0]), "+d"(sums[1]) : "d"(a), "d"(b));
#else
    for (int k = 0; k < 4; ++k)
        for (int j = 0; j < 2; ++j)
            sums[j] += __shfl_sync(~0u, a, 4 * LINE + k) * __shfl_sync(~0u, b, 4 * (2 * QUARTER + j) + k);
#endif
}

/* The instructions expect a thread's numbers four apart. Any order will do, as both operands have the same. */
FUNCTION void multiply_one(double *sums, two a, two b) {
    multiply_8_by_8(sums, a.x, b.x);
    multiply_8_by_8(sums, a.y, b.y);
}

FUNCTION void multiply_two(double *upper, double *lower, two a, two below, two b) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
        : "d"((double)a.x), "d"((double)below.x), "d"((double)a.y), "d"((double)below.y), "d"((double)b.x), "d"((double)b.y));
#else
    multiply_one(upper, a, b);
    multiply_one(lower, below, b);
#endif
}

/* The lines from `first` on, of a slice that is `twos` deep. `own` is this thread's two in line 0, if it has one. */
template <int FRAGMENTS> FUNCTION void load(two (&held)[FRAGMENTS], const two *own, bool has, int twos, int first, int lines) {
#pragma unroll
    for (int at = 0; at < FRAGMENTS; ++at) {
        const int line = first + 8 * at + LINE;
        held[at] = has && (at < FRAGMENTS - 1 || line < lines) ? own[line * twos] : two{0, 0};
    }
}

struct job {
    const i64 *__restrict__ pairs;
    const i32 *__restrict__ depths;
    const two *__restrict__ left, *__restrict__ right;
    real *out;
    i64 listed, stop;
    int m, n;
    bool accumulate;
};

template <int HIGH, int WIDE> FUNCTION void run_tile(const job work, int top, int first) {
    const int m = work.m, n = work.n;
    double sums[HIGH][WIDE][2] = {};
    const auto step = [&](const two *a, const two *b, bool has, int twos) {
        two rows[HIGH], columns[WIDE];
        load(rows, a, has, twos, top, m);
        load(columns, b, has, twos, first, n);
#pragma unroll
        for (int j = 0; j < WIDE; ++j) {
#pragma unroll
            for (int i = 0; i + 1 < HIGH; i += 2) multiply_two(sums[i][j], sums[i + 1][j], rows[i], rows[i + 1], columns[j]);
            if (HIGH % 2) multiply_one(sums[HIGH - 1][j], rows[HIGH - 1], columns[j]);
        }
    };
    for (i64 listed = work.listed; listed < work.stop; listed += 32) {
        const int count = min(work.stop - listed, 32ll);
        const i64 pair = LANE < count ? __ldcs(work.pairs + listed + LANE) : 0;
        const int own_depth = !DEPTH && LANE < count ? __ldcs(work.depths + listed + LANE) : 0;
        const auto left_of = [&](int turn) { return work.left + (i64)__shfl_sync(~0u, (int)pair, turn) * (UNIT / 2); };
        const auto right_of = [&](int turn) { return work.right + (i64)__shfl_sync(~0u, (int)(pair >> 32), turn) * (UNIT / 2); };
        if constexpr (DEPTH && DEPTH < 8) {
            /* One product would not fill a step, so the list's twos are dealt out four at a time, across products. */
            constexpr unsigned TWOS = DEPTH / 2;
#pragma unroll 2
            for (unsigned dealt = 0; dealt < count * TWOS; dealt += 4) {
                const unsigned turn = (dealt + QUARTER) / TWOS, own = (dealt + QUARTER) % TWOS;
                step(left_of(turn) + own, right_of(turn) + own, turn < count, TWOS);
            }
        } else {
#pragma unroll 1
            for (int turn = 0; turn < count; ++turn) {
                const two *a = left_of(turn) + QUARTER, *b = right_of(turn) + QUARTER;
                const int depth = DEPTH ? DEPTH : __shfl_sync(~0u, own_depth, turn);
#pragma unroll (DEPTH && DEPTH <= 24 ? 3 : 1)
                for (int k = 0; k < depth; k += 8, a += 4 * m, b += 4 * n) {
                    const int twos = DEPTH && DEPTH % 8 == 0 ? 4 : min(depth - k, 8) / 2;
                    step(a, b, QUARTER < twos, twos);
                }
            }
        }
    }
#pragma unroll
    for (int i = 0; i < HIGH; ++i)
#pragma unroll
        for (int j = 0; j < 2 * WIDE; ++j) {
            const int row = top + 8 * i + LINE, column = first + j / 2 * 8 + 2 * QUARTER + j % 2;
            real *const to = work.out + (i64)row * n + column;
            if (row < m && column < n) __stcs(to, (real)(sums[i][j / 2][j % 2] + (work.accumulate ? *to : 0)));
        }
}

/* Only the shapes of tile that occur are compiled. */
template <int SHAPE = 0> FUNCTION void run_tile_of_shape(int high, int wide, const job work, int top, int first) {
    constexpr int HIGH = SHAPE / 4 + 1, WIDE = SHAPE % 4 + 1;
    if constexpr (TILE_HEIGHTS >> HIGH & TILE_WIDTHS >> WIDE & 1)
        if (high == HIGH && wide == WIDE) return run_tile<HIGH, WIDE>(work, top, first);
    if constexpr (SHAPE < 15) run_tile_of_shape<SHAPE + 1>(high, wide, work, top, first);
}

extern "C" __global__ void TP_BOUNDS_TO_FIT(32 * WARPS, RESIDENT) $entry(void *workspace, i64 number, $parameters) {
    constexpr bool SMALL = HEIGHT && HEIGHT <= TILE && WIDTH && WIDTH <= TILE || (TILE_HEIGHTS | TILE_WIDTHS) < 16;
    const unsigned team = blockIdx.x * WARPS + threadIdx.x / 32, parts = SMALL ? 1 : $parts;
    if (team >= $teams) return;
    const longlong2 *const task = (const longlong2 *)$tasks + team / parts * (TASK_WORDS / 2ll);
    const longlong2 list = __ldcs(task), block = __ldcs(task + 1);
    if ($accumulate && list.x == list.y) return;
    const int m = HEIGHT ? HEIGHT : (int)block.y, n = WIDTH ? WIDTH : block.y >> 32;
    const job work = {$pairs, $depths, (const two *)$left, (const two *)$right, $out + block.x, list.x, list.y, m, n, $accumulate != 0};
    const int across = (n + TILE - 1) / TILE, tiles = SMALL ? 1 : (m + TILE - 1) / TILE * across;
    for (int tile = team % parts; tile < tiles; tile += parts) {
        const int top = SMALL ? 0 : tile / across * TILE, first = SMALL ? 0 : tile % across * TILE;
        run_tile_of_shape((min(m - top, TILE) + 7) / 8, (min(n - first, TILE) + 7) / 8, work, top, first);
    }
}
