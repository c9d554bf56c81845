/* Block products on the CPU. A tile of the result stays in vector registers while part of its list goes by.
   arithmetic.py defines `real` and the capital names. A size of 0 means that it varies. */

#ifdef __AVX512F__
enum { VECTOR_BYTES = 64, SUMS = 26 };
#elif defined __AVX__
enum { VECTOR_BYTES = 32, SUMS = 12 };
#elif defined __aarch64__
enum { VECTOR_BYTES = 16, SUMS = 24 };
#else
enum { VECTOR_BYTES = 16, SUMS = 10 };
#endif
enum { LANES = VECTOR_BYTES / sizeof(real), MOST_ROWS = SUMS / 2 < 8 ? SUMS / 2 : 8 };
enum { CHUNKS = 1024, CACHED_BYTES = 16384 };

typedef real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
typedef struct { $slots } arguments;

static __attribute__((noinline))
void store(real *out, const real *done, i64 rows, i64 columns, i64 n, i64 accumulate) {
    for (i64 i = 0; i < rows; ++i, out += n, done += 2 * LANES)
        for (i64 j = 0; j < columns; ++j) out[j] = accumulate ? out[j] + done[j] : done[j];
}

static inline __attribute__((always_inline))
void tile(const arguments *args, const i64 *task, i64 m, i64 n, i64 top, i64 first, int rows, int vectors, int accumulate) {
    vector sums[MOST_ROWS][2] = {};
    for (i64 listed = task[0]; listed < task[1]; ++listed) {
        const i64 pair = args->$pairs[listed], depth = DEPTH ? DEPTH : args->$depths[listed];
        const real *a = args->$left + UNIT * (pair & 0xffffffff) + top, *b = args->$right + UNIT * (pair >> 32) + first;
#pragma GCC unroll 4
        for (i64 k = 0; k < depth; ++k, a += m, b += n)
#pragma GCC unroll 8
            for (int i = 0; i < rows; ++i)
#pragma GCC unroll 2
                for (int j = 0; j < vectors; ++j) sums[i][j] += a[i] * *(const vector *)(b + j * LANES);
    }
    real done[MOST_ROWS][2 * LANES], *out = args->$out + task[2] + top * n + first;
#pragma GCC unroll 8
    for (int i = 0; i < rows; ++i)
#pragma GCC unroll 2
        for (int j = 0; j < vectors; ++j) *(vector *)&done[i][j * LANES] = sums[i][j];
    store(out, done[0], rows, n - first < 2 * LANES ? n - first : 2 * LANES, n, accumulate);
}

/* Rows are shared evenly among the fewest strips, as a thin strip has too few sums to hide their latency. */
#define STRIPS(m) (((m) + MOST_ROWS - 1) / MOST_ROWS)
#define OCCURS(rows) \
    (rows <= MOST_ROWS && (!HEIGHT || rows == HEIGHT / STRIPS(HEIGHT + !HEIGHT) || rows == HEIGHT / STRIPS(HEIGHT + !HEIGHT) + 1))
#define CASE(rows) \
    case rows: \
        if (OCCURS(rows) && n - first > LANES) tile(args, task, m, n, top, first, rows, 2, accumulate); \
        else if (OCCURS(rows)) tile(args, task, m, n, top, first, rows, 1, accumulate); \
        break;

static void run_part(const arguments *args, const i64 *task, int accumulate) {
    const i64 m = HEIGHT ? HEIGHT : task[3] & 0xffffffff, n = WIDTH ? WIDTH : task[3] >> 32;
#pragma GCC unroll 1
    for (i64 top = 0, strips = STRIPS(m), rows; strips; top += rows, --strips) {
        rows = strips == 1 ? m - top : (m - top) / strips;
#pragma GCC unroll 1
        for (i64 first = 0; first < n; first += 2 * LANES)
            switch (rows) { CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) }
    }
}

/* Every tile goes over the same blocks, so a long list is taken in parts that stay in the cache. */
static void run_task(const arguments *args, const i64 *task) {
    const i64 m = task[3] & 0xffffffff, n = task[3] >> 32;
    const i64 step = CACHED_BYTES / ((m + n) * (DEPTH ? DEPTH : m) * sizeof(real)) + 1;
    i64 part[TASK_WORDS] = {task[0], task[0], task[2], task[3]};
    for (int accumulate = args->$accumulate; !accumulate || part[1] < task[1]; accumulate = 1) {
        part[0] = part[1];
        part[1] = part[0] + step < task[1] ? part[0] + step : task[1];
        run_part(args, part, accumulate);
    }
}

static i64 chunk_size(const arguments *args) { return args->$teams / CHUNKS + 1; }

static void run_chunk(void *shared, i64 chunk) {
    const arguments *args = shared;
    const i64 size = chunk_size(args);
    for (i64 task = chunk * size; task < (chunk + 1) * size && task < args->$teams; ++task)
        run_task(args, args->$tasks + TASK_WORDS * task);
}

void (*tp_share)(void (*)(void *, i64), void *, i64);

const void *tp_main(arguments *args) {
    const i64 chunks = (args->$teams - 1) / chunk_size(args) + 1;
    if (chunks > 1) tp_share(run_chunk, args, chunks);
    else run_chunk(args, 0);
    return 0;
}
