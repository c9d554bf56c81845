/* Gathers a stream's small launches, and hands them over together.

   The submitting thread adds to a ring, and takes no lock for that. Whoever holds the batch's mutex may take from it:
   a thread that is about to observe the stream, or the courier, which sees to it that work starts unasked. */

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

#include "launch.h"

enum { TP_RING = 256, TP_ARGUMENT_ROOM = 1024, TP_ARGUMENT_WORDS = TP_ARGUMENT_ROOM / 8, TP_MOST_SENT = 64 };
enum { TP_ROUND_NANOSECONDS = 40000, TP_IDLE_ROUNDS = 256, TP_PAUSE_NANOSECONDS = 20000 };

#define TP_LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define TP_STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)

typedef struct tp_batch {
    tp_sender *sender;
    struct tp_batch *next;
    pthread_mutex_t mutex;
    uint64_t added, sent;  /* counts of launches */
    uint64_t seen;         /* `added`, at the courier's last round */
    int has_failed;        /* The courier then leaves it to a thread that can raise the error. */
    struct { tp_launch launch; char arguments[TP_ARGUMENT_ROOM]; } ring[TP_RING];
} tp_batch;

static struct {
    pthread_mutex_t list_mutex, sleep_mutex;
    pthread_cond_t wake;
    tp_batch *first;
    pthread_t thread;
    int is_running, is_awake, must_stop;
} tp_courier = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static inline int64_t tp_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

static inline uint64_t tp_waiting(tp_batch *batch) { return TP_LOAD(batch->added) - TP_LOAD(batch->sent); }

/* Under the batch's mutex. After a failure, the launches that the driver has not taken stay in the ring. */
static int tp_send_up_to(tp_batch *batch, uint64_t end) {
    while (batch->sent < end) {
        tp_launch *launches[TP_MOST_SENT];
        const int count = end - batch->sent < TP_MOST_SENT ? end - batch->sent : TP_MOST_SENT;
        for (int at = 0; at < count; ++at) launches[at] = &batch->ring[(batch->sent + at) % TP_RING].launch;
        const int taken = batch->sender->send(batch->sender, launches, count);
        TP_STORE(batch->sent, batch->sent + taken);
        if (taken < count) return batch->has_failed = 1, 0;
    }
    return batch->has_failed = 0, 1;
}

/* Hands over all but the latest `kept` launches. False after a failure. */
static int tp_flush(tp_batch *batch, int kept) {
    pthread_mutex_lock(&batch->mutex);
    const int has_sent = tp_send_up_to(batch, TP_LOAD(batch->added) - kept);
    pthread_mutex_unlock(&batch->mutex);
    return has_sent;
}

/* Whether any batch has had a launch since the last round. */
static int tp_make_round(void) {
    int is_busy = 0;
    pthread_mutex_lock(&tp_courier.list_mutex);
    for (tp_batch *batch = tp_courier.first; batch; batch = batch->next) {
        const uint64_t added = TP_LOAD(batch->added), overdue = batch->seen;
        is_busy |= added != overdue;
        batch->seen = added;
        if (added == TP_LOAD(batch->sent)) continue;
        pthread_mutex_lock(&batch->mutex);
        /* Long chains cost least, so an odd few may wait for one more round. */
        const uint64_t even = batch->sent + (added > batch->sent ? (added - batch->sent) / 16 * 16 : 0);
        if (!batch->has_failed) tp_send_up_to(batch, even >= overdue ? even : added);
        pthread_mutex_unlock(&batch->mutex);
    }
    pthread_mutex_unlock(&tp_courier.list_mutex);
    return is_busy;
}

static void *tp_run_courier(void *unused) {
    prctl(PR_SET_TIMERSLACK, 1000);
    for (int idle_rounds = 0; !TP_LOAD(tp_courier.must_stop);) {
        nanosleep(&(struct timespec){0, TP_ROUND_NANOSECONDS}, 0);
        /* A launch is either seen by this round, or finds the courier asleep and wakes it. */
        if (idle_rounds == TP_IDLE_ROUNDS) TP_STORE(tp_courier.is_awake, 0);
        if (tp_make_round()) {
            TP_STORE(tp_courier.is_awake, 1);
            idle_rounds = 0;
        } else if (idle_rounds++ == TP_IDLE_ROUNDS) {
            pthread_mutex_lock(&tp_courier.sleep_mutex);
            while (!TP_LOAD(tp_courier.is_awake) && !TP_LOAD(tp_courier.must_stop))
                pthread_cond_wait(&tp_courier.wake, &tp_courier.sleep_mutex);
            pthread_mutex_unlock(&tp_courier.sleep_mutex);
            idle_rounds = 0;
        }
    }
    return 0;
}

static void tp_wake_courier(void) {
    pthread_mutex_lock(&tp_courier.sleep_mutex);
    TP_STORE(tp_courier.is_awake, 1);
    pthread_cond_signal(&tp_courier.wake);
    pthread_mutex_unlock(&tp_courier.sleep_mutex);
}

/* With the GIL. False if no thread can start, and launches must not wait then. */
static int tp_start_courier(void) {
    if (!tp_courier.is_running && !TP_LOAD(tp_courier.must_stop)) {
        sigset_t all, before;  /* signals belong to Python's threads */
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        tp_courier.is_running = !pthread_create(&tp_courier.thread, 0, tp_run_courier, 0);
        pthread_sigmask(SIG_SETMASK, &before, 0);
    }
    return tp_courier.is_running && !TP_LOAD(tp_courier.must_stop);
}

/* With the GIL, which it lets go of. */
static void tp_stop_courier(void) {
    if (!tp_courier.is_running || TP_LOAD(tp_courier.must_stop)) return;
    TP_STORE(tp_courier.must_stop, 1);
    tp_wake_courier();
    Py_BEGIN_ALLOW_THREADS
    pthread_join(tp_courier.thread, 0);
    Py_END_ALLOW_THREADS
    tp_courier.is_running = tp_courier.is_awake = tp_courier.must_stop = 0;
}

/* In a forked child, which has neither the thread nor the driver. */
static void tp_forget_courier(void) {
    memset(&tp_courier, 0, sizeof tp_courier);
    pthread_mutex_init(&tp_courier.list_mutex, 0);
    pthread_mutex_init(&tp_courier.sleep_mutex, 0);
    pthread_cond_init(&tp_courier.wake, 0);
}

/* Puts the batch on the courier's round, or takes it off. */
static void tp_watch(tp_batch *batch, int is_watched) {
    pthread_mutex_lock(&tp_courier.list_mutex);
    tp_batch **link = &tp_courier.first;
    while (*link && *link != batch) link = &(*link)->next;
    if (is_watched && !*link) batch->next = 0, *link = batch;
    if (!is_watched && *link) *link = batch->next;
    pthread_mutex_unlock(&tp_courier.list_mutex);
}

/* The ring has room. One thread at a time may call it. */
static inline void tp_add(tp_batch *batch, const tp_launch *launch, int has_courier) {
    __typeof__(batch->ring[0]) *place = &batch->ring[batch->added % TP_RING];
    place->launch = *launch;
    place->launch.arguments = memcpy(place->arguments, launch->arguments, launch->size);
    TP_STORE(batch->added, batch->added + 1);
    if (has_courier && !TP_LOAD(tp_courier.is_awake)) tp_wake_courier();
}

static inline void tp_lock(tp_batch *batch) { pthread_mutex_lock(&batch->mutex); }
static inline void tp_unlock(tp_batch *batch) { pthread_mutex_unlock(&batch->mutex); }

static inline tp_batch *tp_new_batch(tp_sender *sender) {
    tp_batch *batch = calloc(1, sizeof *batch);
    if (batch) batch->sender = sender, pthread_mutex_init(&batch->mutex, 0);
    return batch;
}
