/* Hands launches to CUDA. Several go as a chain: a graph of a fixed length, whose nodes are given each batch's kernels
   and arguments in place. That costs about a third of launching them one by one. */

#include <stdint.h>

#include "backends/gpu/launch.h"

enum { TP_SHORTEST_CHAIN = 4, TP_CHAINS = 5, TP_LONGEST_CHAIN = TP_SHORTEST_CHAIN << (TP_CHAINS - 1) };
enum { TP_LEGACY_STREAM = 1, TP_OUT_OF_MEMORY = 2 };

typedef struct { unsigned grid[3], block[3], scratch_bytes; void *stream, *attributes; unsigned attribute_count; } tp_config;
typedef struct { void *function; unsigned grid[3], block[3], scratch_bytes; void **parameters, **extra, *kernel, *context; } tp_node;

/* In the order of CALLS in chains.py. */
typedef struct {
    int (*push)(void *), (*pop)(void **);
    int (*launch)(const tp_config *, void *, void **, void **);
    int (*create_graph)(void **, unsigned), (*destroy_graph)(void *);
    int (*add_node)(void **, void *, void **, size_t, const tp_node *);
    int (*instantiate)(void **, void *, unsigned long long), (*destroy_chain)(void *);
    int (*set_node)(void *, void *, const tp_node *);
    int (*launch_chain)(void *, void *);
} tp_calls;

typedef struct { void *graph, *executable, *nodes[TP_LONGEST_CHAIN]; } tp_chain;

typedef struct {
    tp_calls calls;
    void *stream, *context;
    int status, failed_call;  /* of the last failure. The call is its place in `calls` */
    tp_chain chains[TP_CHAINS];
} tp_cuda;

enum { TP_MOST_ARGUMENTS = 8 };

/* A function that takes fewer arguments ignores the rest. */
static inline int tp_call(size_t function, const size_t *w) {
    return ((int (*)(size_t, size_t, size_t, size_t, size_t, size_t, size_t, size_t))function)(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7]);
}

static inline int tp_call_with(size_t function, size_t only) { return ((int (*)(size_t))function)(only); }

/* Whether the call succeeded. */
#define TP_TRY(name, ...) tp_check(cuda, cuda->calls.name(__VA_ARGS__), offsetof(tp_calls, name) / sizeof(void *))
#define TP_EXTRA(launch) {(void *)1, (launch)->arguments, (void *)2, &(launch)->size, 0}
#define TP_NODE(launch, extra) {(launch)->node_function, {(launch)->blocks, 1, 1}, {(launch)->threads, 1, 1}, (launch)->scratch_bytes, 0, extra}

static inline int tp_check(tp_cuda *cuda, int status, int call) {
    if (status) cuda->failed_call = call, cuda->status = status;
    return !status;
}

static void tp_destroy_chain(tp_cuda *cuda, tp_chain *chain) {
    if (chain->executable) cuda->calls.destroy_chain(chain->executable);
    if (chain->graph) cuda->calls.destroy_graph(chain->graph);
    chain->executable = chain->graph = 0;
}

static int tp_build_chain(tp_cuda *cuda, tp_chain *chain, tp_launch **launches, int length) {
    int is_built = TP_TRY(create_graph, &chain->graph, 0);
    for (int at = 0; is_built && at < length; ++at) {
        void *extra[] = TP_EXTRA(launches[at]);
        const tp_node node = TP_NODE(launches[at], extra);
        is_built = TP_TRY(add_node, &chain->nodes[at], chain->graph, at ? &chain->nodes[at - 1] : 0, at > 0, &node);
    }
    if (is_built && TP_TRY(instantiate, &chain->executable, chain->graph, 0)) return 1;
    return tp_destroy_chain(cuda, chain), 0;
}

static int tp_launch_chain(tp_cuda *cuda, tp_chain *chain, tp_launch **launches, int length) {
    if (!chain->executable) {
        if (!tp_build_chain(cuda, chain, launches, length)) return 0;
    } else {
        for (int at = 0; at < length; ++at) {
            void *extra[] = TP_EXTRA(launches[at]);
            const tp_node node = TP_NODE(launches[at], extra);
            if (!TP_TRY(set_node, chain->executable, chain->nodes[at], &node)) return 0;
        }
    }
    return TP_TRY(launch_chain, chain->executable, cuda->stream);
}

static int tp_send_to_cuda(tp_sender *sender, tp_launch **launches, int count) {
    tp_cuda *cuda = sender->state;
    /* A lone kernel runs in its stream's context, whichever is current, but the default stream's handle names none. */
    const int binds = count >= TP_SHORTEST_CHAIN || (uintptr_t)cuda->stream == TP_LEGACY_STREAM;
    int sent = 0, is_well = 1;
    void *popped;
    if (binds && !TP_TRY(push, cuda->context)) return 0;
    for (int size = TP_CHAINS - 1; is_well && size >= 0; --size) {
        const int length = TP_SHORTEST_CHAIN << size;
        if (count - sent >= length && (is_well = tp_launch_chain(cuda, &cuda->chains[size], launches + sent, length))) sent += length;
    }
    if (!is_well && cuda->status == TP_OUT_OF_MEMORY) cuda->status = 0, is_well = 1;  /* Single launches need none. */
    while (is_well && sent < count) {
        tp_launch *launch = launches[sent];
        void *extra[] = TP_EXTRA(launch);
        const tp_config config = {{launch->blocks, 1, 1}, {launch->threads, 1, 1}, launch->scratch_bytes, cuda->stream};
        sent += is_well = TP_TRY(launch, &config, launch->kernel, 0, extra);
    }
    if (binds) cuda->calls.pop(&popped);
    return sent;
}

static void tp_destroy_chains(tp_cuda *cuda) {
    for (int size = 0; size < TP_CHAINS; ++size) tp_destroy_chain(cuda, &cuda->chains[size]);
}
