/* Gives a kernel the stack that it needs, whichever thread runs it. `ulimit -s` and threading.stack_size set how much
   a thread has, and a team's arrays alone may take a megabyte. */

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <string.h>

typedef long long i64;

/* A kernel's entry. It gives 0, or the three words of a fault, which last as long as its thread. */
typedef const i64 *(*entry)(void *, void *, void *);
typedef struct { entry run; void *arguments[3]; i64 needed, *fault; } call;

enum { FAULT_BYTES = 3 * sizeof(i64) };
enum { SPARE = 32 << 10 };  /* for the C library and signal handlers */
enum { THREAD_STORAGE = 1 << 20 };  /* which comes out of a new thread's stack */

static __thread struct { char *bottom, *top; i64 needed, fault[3]; } own;

static int start_thread(pthread_t *thread, i64 stack_bytes, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    sigset_t all, before;  /* signals belong to Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, stack_bytes);
    const int error = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, 0);
    return !error;
}

static void find_stack(void) {
    pthread_attr_t attributes;
    char *bottom = __builtin_frame_address(0);
    size_t size = 0;
    if (!pthread_getattr_np(pthread_self(), &attributes)) {
        pthread_attr_getstack(&attributes, (void **)&bottom, &size);
        pthread_attr_destroy(&attributes);
    } else {
        bottom -= (size = 1 << 20) / 2;  /* Only the main thread's is unknown, without /proc. It has this much. */
    }
    own.bottom = bottom, own.top = bottom + size;
}

static void *call_elsewhere(void *given) {
    const call *work = given;
    own.needed = work->needed;
    const i64 *fault = work->run(work->arguments[0], work->arguments[1], work->arguments[2]);
    return fault ? memcpy(work->fault, fault, FAULT_BYTES) : 0;
}

/* Where this thread's stack is too short, another thread takes its place. If none can start, the fault's site is -1. */
const i64 *tp_call(entry run, i64 needed, void *first, void *second, void *third) {
    const char *here = __builtin_frame_address(0);
    if (!own.top) find_stack();
    own.needed = needed;
    if (own.bottom + needed + SPARE < here && here < own.top) return run(first, second, third);
    call work = {run, {first, second, third}, needed, own.fault};
    pthread_t thread;
    void *fault = own.fault;
    own.fault[0] = -1, own.fault[1] = needed;
    if (start_thread(&thread, needed + THREAD_STORAGE, call_elsewhere, &work)) pthread_join(thread, &fault);
    return fault;
}
