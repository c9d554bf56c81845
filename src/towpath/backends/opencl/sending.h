/* Launches kernels on an OpenCL queue. A kernel takes its slots as one argument, and then the buffer of each address in them. */

#include <pthread.h>
#include <stdint.h>
#include <string.h>

#include "backends/gpu/launch.h"

/* memory.py describes the addresses. */
enum { TP_OFFSET_BITS = 40, TP_MOST_BUFFERS = 1 << 21, TP_READ_ONLY_COPY = 4 | 32 };

/* The calls, in the order of sending.py's names. */
enum { TP_SET_ARGUMENT, TP_ENQUEUE, TP_FLUSH, TP_CREATE_BUFFER, TP_RELEASE_BUFFER };
typedef struct {
    int (*set_argument)(void *kernel, unsigned index, size_t size, const void *value);
    int (*enqueue)(void *queue, void *kernel, unsigned axes, const size_t *start, const size_t *all, const size_t *group, unsigned, void *, void *);
    int (*flush)(void *queue);
    void *(*create_buffer)(void *context, uint64_t flags, size_t size, void *content, int *status);
    int (*release_buffer)(void *buffer);
} tp_opencl_calls;

typedef struct {
    tp_opencl_calls calls;
    void *queue, *context;
    int status, failed_call;
} tp_opencl;

/* What a launch has in place of a graph's function. */
typedef struct {
    uint32_t is_carried;  /* whether the slots fit among the arguments. If not, they go in a buffer of their own. */
    uint32_t addresses, slot_of[];
} tp_signature;

/* A kernel holds its arguments from the setting of them to its launch, and any thread may be sending it. */
static pthread_mutex_t tp_sending = PTHREAD_MUTEX_INITIALIZER;
static void *tp_buffers[TP_MOST_BUFFERS];

static void tp_set_buffer(size_t number, void *buffer) {
    pthread_mutex_lock(&tp_sending);
    tp_buffers[number] = buffer;
    pthread_mutex_unlock(&tp_sending);
}

static int tp_succeeds(tp_opencl *opencl, int call, int status) {
    if (status) opencl->failed_call = call, opencl->status = status;
    return !status;
}

static int tp_launch_with(tp_opencl *opencl, const tp_launch *launch, size_t size, const void *slots) {
    const tp_signature *signature = launch->node_function;
    int status = opencl->calls.set_argument(launch->kernel, 0, size, slots);
    for (uint32_t at = 0; at < signature->addresses && !status; ++at) {
        uint64_t address;
        memcpy(&address, launch->arguments + 8 * signature->slot_of[at], 8);
        status = opencl->calls.set_argument(launch->kernel, 1 + at, sizeof(void *), &tp_buffers[(address >> TP_OFFSET_BITS) % TP_MOST_BUFFERS]);
    }
    const size_t group = launch->threads, all = group * launch->blocks;
    return tp_succeeds(opencl, TP_SET_ARGUMENT, status) &&
           tp_succeeds(opencl, TP_ENQUEUE, opencl->calls.enqueue(opencl->queue, launch->kernel, 1, 0, &all, &group, 0, 0, 0));
}

static int tp_launch_one(tp_opencl *opencl, const tp_launch *launch) {
    if (((const tp_signature *)launch->node_function)->is_carried) return tp_launch_with(opencl, launch, launch->size, launch->arguments);
    int status;
    void *slots = opencl->calls.create_buffer(opencl->context, TP_READ_ONLY_COPY, launch->size, launch->arguments, &status);
    if (!tp_succeeds(opencl, TP_CREATE_BUFFER, status)) return 0;
    const int is_taken = tp_launch_with(opencl, launch, sizeof slots, &slots);
    opencl->calls.release_buffer(slots);  /* It lasts until the launch has ended. */
    return is_taken;
}

static int tp_send_to_opencl(tp_sender *sender, tp_launch **launches, int count) {
    tp_opencl *opencl = sender->state;
    int taken = 0;
    pthread_mutex_lock(&tp_sending);
    while (taken < count && tp_launch_one(opencl, launches[taken])) ++taken;
    pthread_mutex_unlock(&tp_sending);
    if (taken) tp_succeeds(opencl, TP_FLUSH, opencl->calls.flush(opencl->queue));  /* A driver may hold work back until then. */
    return taken;
}
