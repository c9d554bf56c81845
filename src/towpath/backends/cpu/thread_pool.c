/* Shares a kernel's chunks among threads. Not OpenMP, which hangs after fork and fights NumPy's BLAS threads.
   It is compiled after stacks.c. */

#include <sched.h>
#include <time.h>

enum { MOST_THREADS = 256, SPIN_NANOSECONDS = 100000, STACK_BYTES = 8 << 20 };

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_SEQ_CST)
#define OWN_LINE __attribute__((aligned(64)))

/* A thread starts on the same part of every range, which keeps its cache warm, and then helps the others. */
static struct OWN_LINE { i64 next, end; } parts[MOST_THREADS];
static struct OWN_LINE { void (*run)(void *, i64); void *shared; i64 stack_bytes; int threads, core; } job;
static i64 generation OWN_LINE;  /* odd while a job may be joined */
static int inside OWN_LINE, sleeping, busy;
static int wanted = 1, started = 1;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

static void relax(unsigned spins) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    if (spins % 256 == 255) sched_yield();  /* the thread that we wait for may need this core */
}

static i64 now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

static const i64 *take_chunks(void *number, void *second, void *third) {
    const int self = (int)(long)number;
    for (int turn = 0; turn < job.threads; ++turn) {
        int owner = (self + turn) % job.threads;
        while (LOAD(parts[owner].next) < parts[owner].end) {
            i64 chunk = ADD(parts[owner].next, 1);
            if (chunk < parts[owner].end) job.run(job.shared, chunk);
        }
    }
    return 0;
}

static i64 next_generation(i64 seen) {
    i64 deadline = now() + SPIN_NANOSECONDS;
    for (unsigned spins = 0; LOAD(generation) == seen && (spins % 64 || now() < deadline); ++spins) relax(spins);
    if (LOAD(generation) == seen) {
        pthread_mutex_lock(&mutex);
        ADD(sleeping, 1);
        while (LOAD(generation) == seen) pthread_cond_wait(&wake, &mutex);
        ADD(sleeping, -1);
        pthread_mutex_unlock(&mutex);
    }
    return LOAD(generation);
}

/* Linux often wakes a thread on its waker's core, and can take half a second to part the two. */
static void leave_core(int core) {
    cpu_set_t allowed, others;
    if (core < 0 || sched_getcpu() != core || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR(core, &others);
    if (CPU_COUNT(&others) && !sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}

static void *work(void *number) {
    for (i64 seen = 0;;) {
        seen = next_generation(seen);
        leave_core(LOAD(job.core));
        if (seen % 2 == 0) continue;
        ADD(inside, 1);
        /* If this fails for want of a stack, the others take its chunks. */
        if (LOAD(generation) == seen) tp_call(take_chunks, job.stack_bytes, number, 0, 0);
        ADD(inside, -1);
    }
    return 0;
}

static void start_threads(void) {
    for (pthread_t thread; started < wanted && start_thread(&thread, STACK_BYTES, work, (void *)(long)started); ++started)
        pthread_detach(thread);
}

void tp_share(void (*run)(void *, i64), void *shared, i64 chunks) {
    /* While another thread has the pool, this one has a core of its own to use. */
    if (wanted == 1 || __atomic_exchange_n(&busy, 1, __ATOMIC_SEQ_CST)) {
        for (i64 chunk = 0; chunk < chunks; ++chunk) run(shared, chunk);
        return;
    }
    if (started < wanted) start_threads();
    job.run = run;
    job.shared = shared;
    job.stack_bytes = own.needed;
    job.threads = started;
    STORE(job.core, sched_getcpu());
    for (int part = 0; part < started; ++part) {
        parts[part].next = chunks * part / started;
        parts[part].end = chunks * (part + 1) / started;
    }
    ADD(generation, 1);
    if (LOAD(sleeping)) {
        pthread_mutex_lock(&mutex);
        pthread_cond_broadcast(&wake);
        pthread_mutex_unlock(&mutex);
    }
    take_chunks(0, 0, 0);
    /* Only those who joined are waited for. One that wakes late finds the job closed. */
    ADD(generation, 1);
    for (unsigned spins = 0; LOAD(inside); ++spins) relax(spins);
    STORE(busy, 0);
}

static void forget_threads(void) {
    generation = inside = sleeping = busy = 0;
    started = 1;
    pthread_mutex_init(&mutex, 0);
    pthread_cond_init(&wake, 0);
}

__attribute__((constructor)) static void prepare_for_fork(void) { pthread_atfork(0, 0, forget_threads); }

/* Threads that have started stay, so a later call can only add to them, or turn sharing off. */
void tp_set_threads(int threads) { wanted = threads; }
