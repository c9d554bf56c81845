/* A kernel for the simulator, whose iterations run in a seeded order. Each dollar name is filled in by
   compiler/codegen/sources.py. */
$prelude

#define TP_FAIL(at, wrong, size) { *fault = (tp_fault){first_site + at, wrong, size}; return; }
#define TP_TERM(found) *term = found

enum { WINDOW = 4096, RUN = 64 };  /* Iterations are shuffled within a window, and their terms combined in runs. */

typedef struct { $slots } arguments;

TP_FUNCTION void run_iteration($parameters, const i64 *at, folded *term, tp_fault *fault) {
    $prologue
    {
        $iteration
    }
}

#if FOLDS
static void store($parameters, folded total, i64 position, tp_mailbox *mailbox, u64 number) {
    $store
}
#endif

/* Of several faults, it gives the one that comes first in the range, whatever the seed. */
static tp_fault run_window(const arguments *args, const i64 *lengths, i64 first, int count, folded *terms) {
    static int order[WINDOW];
    for (int next = 0; next < count; ++next) {
        const int other = tp_random() * (next + 1) >> 31;
        order[next] = order[other];
        order[other] = next;
    }
    tp_fault earliest = {-1, 0, 0};
    for (int next = 0, faulted = count; next < count; ++next) {
        i64 at[DIMENSIONS], rest = first + order[next];
        for (int axis = DIMENSIONS - 1; axis > 0; rest /= lengths[axis--]) at[axis] = rest % lengths[axis];
        at[0] = rest;
        tp_fault fault = {-1, 0, 0};
        tp_iteration_start = ++tp_now;
        tp_loop_start = NEVER;
        run_iteration($fields, at, &terms[order[next]], &fault);
        if (fault.site >= 0 && order[next] < faulted) earliest = fault, faulted = order[next];
    }
    return earliest;
}

void tp_main(tp_workspace *workspace, u64 number, const arguments *args) {
#if SCAN
    if (args->totals_only) return;  /* The second launch does it all. */
#endif
    static folded terms[WINDOW];
    const i64 lengths[] = {$lengths};
    $unpack_constants
    const constants given = {CONSTANTS(TP_NAME)};
    i64 iterations = 1;
    for (int axis = 0; axis < DIMENSIONS; ++axis) iterations *= lengths[axis];
    tp_state = tp_seed * 0x9e3779b97f4a7c15ull + number;
    folded whole = identity();
    for (i64 first = 0; first < iterations; first += WINDOW) {
        const int count = iterations - first < WINDOW ? iterations - first : WINDOW;
        const tp_fault fault = run_window(args, lengths, first, count, terms);
        if (fault.site >= 0) {
            tp_report(workspace, number, fault);
            break;
        }
        folded of_window = identity();
        for (int start = 0; FOLDS && start < count; start += RUN) {
            folded of_run = identity();
            for (int next = start; next < count && next < start + RUN; ++next) {
                const folded earlier = of_run;
                of_run = combine(given, of_run, terms[next]);
#if SCAN
                const folded total = combine(given, whole, combine(given, of_window, SCAN == 2 ? earlier : of_run));
                store($fields, total, first + next, 0, 0);
#endif
            }
            of_window = combine(given, of_window, of_run);
        }
        whole = combine(given, whole, of_window);
    }
#if FOLDS && !SCAN
    store($fields, whole, 0, TP_MAILBOX_OF(workspace), number);
#endif
}
