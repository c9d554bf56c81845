/* How a GPU kernel talks to its queue. backends/gpu/workspace.py is the host's side of these layouts. */

#define TP_FAULT_SLOTS 32
#define TP_RESULT_SLOTS 64
#define TP_WINDOWS 8
#define TP_WINDOW_WORDS 1024

/* In pinned host memory. */
typedef struct {
    volatile u64 faults_written, faults_read;
    volatile struct { i64 number, site, index, extent; } faults[TP_FAULT_SLOTS];
    volatile u64 results[TP_RESULT_SLOTS][16];  /* copies of sums, so that reading one needs no transfer */
} tp_mailbox;

/* In device memory. */
typedef struct {
    tp_mailbox *mailbox;
    u64 replay_number, last_fault;
    u32 finished_blocks, padding;
    u64 tickets, readings[TP_WINDOWS], spare[3], windows[TP_WINDOWS][TP_WINDOW_WORDS];  /* gpu/scan.cu's. Zero between launches. */
    u64 partial_totals[1];
} tp_workspace;

#ifdef __CUDACC__
#define TP_EXCHANGE atomicExch
#define TP_FENCE __threadfence_system
#else
#define TP_EXCHANGE(place, value) __atomic_exchange_n(place, value, __ATOMIC_SEQ_CST)
#define TP_FENCE __sync_synchronize
#endif

/* `number` is the submission's, or 0 in a graph. Only a submission's first fault crosses to the host. */
TP_FUNCTION void tp_report(tp_workspace *workspace, u64 number, tp_fault fault) {
    if (!number) number = workspace->replay_number;
    if (*(volatile u64 *)&workspace->last_fault == number) return;
    if (TP_EXCHANGE(&workspace->last_fault, number) == number) return;
    tp_mailbox *mailbox = workspace->mailbox;
    u64 written = mailbox->faults_written;
    if (written - mailbox->faults_read >= TP_FAULT_SLOTS) return;
    mailbox->faults[written % TP_FAULT_SLOTS].number = (i64)number;
    mailbox->faults[written % TP_FAULT_SLOTS].site = fault.site;
    mailbox->faults[written % TP_FAULT_SLOTS].index = fault.index;
    mailbox->faults[written % TP_FAULT_SLOTS].extent = fault.extent;
    TP_FENCE();
    mailbox->faults_written = written + 1;
    TP_FENCE();  /* The host must see the fault no later than the sum. */
}

/* Each word holds four bytes of the sum and the submission's number, so the host can tell when all are there. */
#define TP_MIRROR(term, T, sum)                                                         \
    if (number) {                                                                       \
        union { u32 parts[4]; T whole; } copy = {{0}};                                  \
        copy.whole = sum;                                                               \
        volatile u64 *words = mailbox->results[number % TP_RESULT_SLOTS] + 4 * term;    \
        for (int at = 0; 4 * at < (int)sizeof(T); ++at) words[at] = number << 32 | copy.parts[at]; \
    }
