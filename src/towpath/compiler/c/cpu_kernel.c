/* A kernel for the CPU. Each dollar name is filled in by compiler/targets.py. */
$prelude

#define DIMENSIONS $dimensions
#define TP_FAIL(at, wrong, size) { *fault = (tp_fault){first_site + at, wrong, size}; return 1; }

enum {
    MOST_CHUNKS = 256,
    SMALLEST_CHUNK = $smallest_chunk,
    PIECE = 1024,  /* iterations that share a bounds test */
    LANES = 16,
    EDGE = 8,      /* a stencil that leaves its array usually does so this close to the ends */
};

typedef struct { $slots } arguments;
typedef struct { $sum_fields char unused; } sums;

TP_FUNCTION sums add(sums a, sums b) {
    $add_sums
    return a;
}

#define TP_SUM(T)                                                                       \
    static __attribute__((noinline)) T sum_##T(const T *terms, i64 count) {             \
        T running[LANES] = {0}, sum = 0;                                                \
        for (; count >= LANES; count -= LANES, terms += LANES)                          \
            _Pragma("omp simd") for (int lane = 0; lane < LANES; ++lane) running[lane] += terms[lane]; \
        for (int lane = 0; lane < LANES; ++lane) sum += running[lane];                  \
        while (count) sum += terms[--count];                                            \
        return sum;                                                                     \
    }
TP_SUM(f32) TP_SUM(f64) TP_SUM(u64)

static __attribute__((noinline, cold)) int
run_carefully($parameters, const i64 *at, i64 from, i64 to, sums *total, tp_fault *fault) {
    $prologue
    $invariants
    $declare_sums
    for (i64 $counter = from; $counter < to; ++$counter) {
        $careful
    }
    *total = add(*total, (sums){$sum_values 0});
    return 0;
}

/* Runs part of the last range, at the point `at` of the others. */
static __attribute__((noinline)) int
run_piece($parameters, const i64 *at, i64 from, i64 to, sums *total, tp_fault *fault) {
    $prologue
    $invariants
    i64 first = from, last = to;
    for (int trimmed = 0; !$in_range; trimmed = 1) {
        first += EDGE, last -= EDGE;
        if (trimmed || first >= last) return run_carefully($names, at, from, to, total, fault);
    }
    if (from < first && run_carefully($names, at, from, first, total, fault)) return 1;
    /* The terms are set aside and added up afterwards, as a running sum would keep this loop from using SIMD. */
    $declare_terms
    $simd
    for (i64 $counter = first; $counter < last; ++$counter) {
        $bare
    }
    *total = add(*total, (sums){$summed_terms 0});
    return last < to && run_carefully($names, at, last, to, total, fault);
}

typedef struct {
    const arguments *args;
    i64 lengths[DIMENSIONS], iterations, chunk_size;
    struct { sums total; tp_fault fault; } results[MOST_CHUNKS];
} job;

static void run_chunk(void *shared, i64 chunk) {
    job *work = shared;
    const arguments *args = work->args;
    i64 flat = chunk * work->chunk_size, left = work->iterations - flat, at[DIMENSIONS];
    if (left > work->chunk_size) left = work->chunk_size;
    for (int axis = DIMENSIONS - 1; axis > 0; --axis) {
        at[axis] = flat % work->lengths[axis];
        flat /= work->lengths[axis];
    }
    at[0] = flat;
    sums total = {0};
    tp_fault fault = {-1, 0, 0};
    while (left) {
        i64 from = at[DIMENSIONS - 1], count = work->lengths[DIMENSIONS - 1] - from;
        if (count > left) count = left;
        if (count > PIECE) count = PIECE;
        if (run_piece($fields, at, from, from + count, &total, &fault)) break;
        left -= count;
        at[DIMENSIONS - 1] += count;
        for (int axis = DIMENSIONS - 1; axis > 0 && at[axis] == work->lengths[axis]; --axis) {
            at[axis] = 0;
            ++at[axis - 1];
        }
    }
    work->results[chunk].total = total;
    work->results[chunk].fault = fault;
}

/* The thread pool, which the loader supplies. Without it the chunks run in turn. */
void (*tp_share)(void (*)(void *, i64), void *, i64);

/* The chunks depend on the range alone, so a sum has the same bits on any number of threads. */
static tp_fault run(const arguments *args, sums *total) {
    job work;
    const i64 lengths[] = {$lengths};
    work.args = args;
    work.iterations = 1;
    for (int axis = 0; axis < DIMENSIONS; ++axis) work.iterations *= work.lengths[axis] = lengths[axis];
    work.chunk_size = work.iterations / MOST_CHUNKS + 1;
    if (work.chunk_size < SMALLEST_CHUNK) work.chunk_size = SMALLEST_CHUNK;
    if (work.chunk_size > 64) work.chunk_size = (work.chunk_size + 63) & ~63ll;  /* whole cache lines */
    i64 chunks = work.iterations ? (work.iterations - 1) / work.chunk_size + 1 : 0;
    if (chunks > 1 && tp_share) tp_share(run_chunk, &work, chunks);
    else for (i64 chunk = 0; chunk < chunks; ++chunk) run_chunk(&work, chunk);
    for (i64 chunk = 0; chunk < chunks; ++chunk) {
        if (work.results[chunk].fault.site >= 0) return work.results[chunk].fault;
        *total = add(*total, work.results[chunk].total);
    }
    return (tp_fault){-1, 0, 0};
}

#ifdef TP_SIMULATED
void tp_main(tp_workspace *workspace, u64 number, const arguments *args) {
    sums total = {0};
    tp_fault fault = run(args, &total);
    if (fault.site >= 0) tp_report(workspace, number, fault);
    tp_mailbox *mailbox = workspace->mailbox;
    $store_sums
}
#else
const tp_fault *tp_main(const arguments *args) {
    static __thread tp_fault kept;
    sums total = {0};
    tp_fault fault = run(args, &total);
    if (fault.site >= 0) return kept = fault, &kept;
    $store_sums
    return 0;
}
#endif
