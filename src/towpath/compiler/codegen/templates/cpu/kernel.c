/* A kernel for the CPU. Each dollar name is filled in by compiler/codegen/sources.py. */
$prelude

#define TP_FAIL(at, wrong, size) { *fault = (tp_fault){first_site + at, wrong, size}; return 1; }

enum {
    MOST_CHUNKS = 256,
    SMALLEST_CHUNK = $smallest_chunk,
    PIECE = 1024,  /* iterations that share a bounds test */
    LANES = 16,
    EDGE = 8,      /* a stencil that leaves its array usually does so this close to the ends */
};

typedef struct { $slots } arguments;

/* A piece's terms are set aside and combined afterwards, as a running total would keep its loop from using SIMD. */
#define TP_COLUMN(T, name) T name[PIECE + 64 / sizeof(T)];  /* staggered, or all would share a set of the cache */
#define TP_LANES(T, name) T name##_lanes[LANES];
#define TP_KEEP(T, name) terms->name[$counter - from] = term.name;
#define TP_TERM(found) { const folded term = found; FIELDS(TP_KEEP) }
typedef struct {
    FIELDS(TP_COLUMN)
    $local_sums
} columns;

TP_FUNCTION void clear_local_sums($parameters, columns *terms) {
    $clear_local_sums
}

TP_FUNCTION void add_local_sums($parameters, columns *terms) {
    $add_local_sums
}

static __attribute__((noinline, cold)) int
run_carefully($parameters, const i64 *at, i64 from, i64 first, i64 last, columns *terms, tp_fault *fault) {
    $prologue
    $invariants
    for (i64 $counter = first; $counter < last; ++$counter) {
        $careful
    }
    return 0;
}

/* Whether one test does for every piece. Short rows would otherwise spend as long on tests as on work. */
TP_FUNCTION int all_in_range($parameters) {
    $unpack_scalars
    $invariants
    return $all_in_range;
}

/* Runs part of the last range, at the point `at` of the others. */
TP_FUNCTION int
run_piece($parameters, int tested, const i64 *at, i64 from, i64 to, columns *__restrict__ terms, tp_fault *fault) {
    $prologue
    $invariants
    i64 first = from, last = to;
    /* Unless told, gcc takes so many conditions for unlikely, and gives the bare loop no registers. */
    for (int trimmed = 0; __builtin_expect(!tested && !$in_range, 0); trimmed = 1) {
        first += EDGE, last -= EDGE;
        if (trimmed || first >= last) return run_carefully($names, at, from, from, to, terms, fault);
    }
    if (from < first && run_carefully($names, at, from, from, first, terms, fault)) return 1;
#if $has_trial  /* see speculation.py */
    $pending
    i32 failed = 0;
#pragma omp simd reduction(|:failed)
    for (i64 $counter = first; $counter < last; ++$counter) {
        $trial
    }
    if (failed) return run_carefully($names, at, from, first, to, terms, fault);
#endif
    $simd
    for (i64 $counter = first; $counter < last; ++$counter) {
        $bare
    }
    return last < to && run_carefully($names, at, from, last, to, terms, fault);
}

#define TP_AT(T, name) terms->name[next],
#define TP_OF_LANE(T, name) name##_lanes[lane],
#define TP_FOR_LANE(T, name) terms->name[next + lane],
#define TP_TO_LANE(T, name) name##_lanes[lane] = both.name;

#if FOLDS
static __attribute__((noinline)) folded fold_piece(constants given, const columns *terms, i64 count) {
    folded total = identity();
    i64 next = 0;
#if COMMUTES
    FIELDS(TP_LANES)
    for (int lane = 0; lane < LANES; ++lane) { folded both = total; FIELDS(TP_TO_LANE) }
    for (; next + LANES <= count; next += LANES)
#pragma omp simd
        for (int lane = 0; lane < LANES; ++lane) {
            folded both = combine(given, (folded){FIELDS(TP_OF_LANE)}, (folded){FIELDS(TP_FOR_LANE)});
            FIELDS(TP_TO_LANE)
        }
#pragma GCC unroll 1
    for (int lane = 0; lane < (next ? LANES : 0); ++lane) total = combine(given, total, (folded){FIELDS(TP_OF_LANE)});
#endif
#pragma GCC unroll 1
    for (; next < count; ++next) total = combine(given, total, (folded){FIELDS(TP_AT)});
    return total;
}
#endif

#if SCAN
static __attribute__((noinline)) folded
scan_piece($parameters, constants given, folded before, const columns *terms, i64 count, i64 position) {
    /* Within the piece the terms are combined on their own, which keeps rounding errors small. */
    folded running = identity();
    for (i64 next = 0; next < count; ++next, ++position) {
        folded earlier = running;
        running = combine(given, running, (folded){FIELDS(TP_AT)});
        folded total = combine(given, before, SCAN == 2 ? earlier : running);
        $store_scan
    }
    return running;
}
#endif

typedef struct {
    const arguments *args;
    constants given;
    int tested, writes_scan;
    i64 lengths[DIMENSIONS], iterations, chunk_size;
    struct { folded total; tp_fault fault; } results[MOST_CHUNKS];
} job;

static void run_chunk(void *shared, i64 chunk) {
    job *work = shared;
    const arguments copy = *work->args, *args = &copy;  /* which no store can change, so rows need not reload it */
    i64 position = chunk * work->chunk_size, end = position + work->chunk_size, rest = position, at[DIMENSIONS];
    if (end > work->iterations) end = work->iterations;
    for (int axis = DIMENSIONS - 1; axis > 0; --axis) {
        at[axis] = rest % work->lengths[axis];
        rest /= work->lengths[axis];
    }
    at[0] = rest;
    folded total = SCAN && work->writes_scan ? work->results[chunk].total : identity();
    tp_fault fault = {-1, 0, 0};
    columns terms;
    clear_local_sums($fields, &terms);
    while (position < end) {
        i64 from = at[DIMENSIONS - 1], count = work->lengths[DIMENSIONS - 1] - from;
        if (count > end - position) count = end - position;
        if (count > PIECE) count = PIECE;
        if (run_piece($fields, DIMENSIONS > 1 && work->tested, at, from, from + count, &terms, &fault)) break;
#if SCAN
        if (work->writes_scan) total = combine(work->given, total, scan_piece($fields, work->given, total, &terms, count, position));
        else
#endif
#if FOLDS
        total = combine(work->given, total, fold_piece(work->given, &terms, count));
#endif
        position += count;
        at[DIMENSIONS - 1] += count;
        for (int axis = DIMENSIONS - 1; axis > 0 && at[axis] == work->lengths[axis]; --axis) {
            at[axis] = 0;
            ++at[axis - 1];
        }
    }
    add_local_sums($fields, &terms);
    work->results[chunk].total = total;
    work->results[chunk].fault = fault;
}

/* The thread pool, which the loader supplies. Without it the chunks run in turn. */
void (*tp_share)(void (*)(void *, i64), void *, i64);

/* Leaves in each chunk's place the total of those before it. */
static tp_fault run_chunks(job *work, i64 chunks, folded *total) {
    if (chunks > 1 && tp_share) tp_share(run_chunk, work, chunks);
    else for (i64 chunk = 0; chunk < chunks; ++chunk) run_chunk(work, chunk);
#pragma GCC unroll 1
    for (i64 chunk = 0; chunk < chunks; ++chunk) {
        if (work->results[chunk].fault.site >= 0) return work->results[chunk].fault;
        folded own = work->results[chunk].total;
        work->results[chunk].total = *total;
        *total = combine(work->given, *total, own);
    }
    return (tp_fault){-1, 0, 0};
}

/* The chunks depend on the range alone, so results have the same bits on any number of threads. */
static tp_fault run(const arguments *args, folded *total) {
    job work;
    const i64 lengths[] = {$lengths};
    $unpack_constants
    work.given = (constants){CONSTANTS(TP_NAME)};
    work.args = args;
    work.tested = all_in_range($fields);
    work.iterations = 1;
    for (int axis = 0; axis < DIMENSIONS; ++axis) work.iterations *= work.lengths[axis] = lengths[axis];
    work.chunk_size = work.iterations / MOST_CHUNKS + 1;
    if (work.chunk_size < SMALLEST_CHUNK) work.chunk_size = SMALLEST_CHUNK;
    if (work.chunk_size > 64) work.chunk_size = (work.chunk_size + 63) & ~63ll;  /* whole cache lines */
    i64 chunks = work.iterations ? (work.iterations - 1) / work.chunk_size + 1 : 0;
    work.results[0].total = *total = identity();
    work.writes_scan = SCAN && chunks == 1;
    tp_fault fault = run_chunks(&work, chunks, total);
    if (!SCAN || work.writes_scan || fault.site >= 0) return fault;
    work.writes_scan = 1;
    return run_chunks(&work, chunks, total);
}

const tp_fault *tp_main(const arguments *args) {
    static __thread tp_fault kept;
    folded total;
    tp_fault fault = run(args, &total);
    if (fault.site >= 0) return kept = fault, &kept;
    $store_totals
    return 0;
}
