/* How a GPU kernel talks to its queue. backends/gpu/workspace.py is the host's side of these layouts. */

#define TP_FAULT_SLOTS 32
#define TP_RESULT_SLOTS 64
#define TP_WINDOWS 8
#define TP_WINDOW_WORDS 1024

/* In pinned host memory or, where kernels cannot reach that, after the workspace. */
typedef struct {
    volatile u64 faults_written, faults_read;
    volatile struct { i64 number, site, index, extent; } faults[TP_FAULT_SLOTS];
    volatile u64 results[TP_RESULT_SLOTS][16];  /* copies of sums, so that reading one needs no transfer */
} tp_mailbox;

/* In device memory. */
typedef struct {
    u64 mailbox;  /* its address */
    u64 replay_number, last_fault;
    u32 finished_blocks, padding;
    u64 tickets, readings[TP_WINDOWS], spare[3], windows[TP_WINDOWS][TP_WINDOW_WORDS];  /* for cuda/scan.cu, or OpenCL's locks. Zero between launches. */
    u64 partial_totals[1];
} tp_workspace;

#ifdef __OPENCL_VERSION__
#define TP_MAILBOX_OF(workspace) TP_AT(__global tp_mailbox, workspace, workspace->mailbox)
#else
#define TP_MAILBOX_OF(workspace) (tp_mailbox *)workspace->mailbox
#endif

/* `number` is the submission's, or 0 in a graph. Only a submission's first fault crosses to the host. */
TP_FUNCTION void tp_report(TP_GLOBAL tp_workspace *workspace, u64 number, tp_fault fault) {
    if (!number) number = workspace->replay_number;
    if (*(volatile TP_GLOBAL u64 *)&workspace->last_fault == number) return;
    if (TP_EXCHANGE(&workspace->last_fault, number) == number) return;
    TP_GLOBAL tp_mailbox *mailbox = TP_MAILBOX_OF(workspace);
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

#ifdef __OPENCL_VERSION__
#define TP_MIRROR(term, T, sum)  /* The host would have to fetch the copy. */
#else
/* Each word holds four bytes of the sum and the submission's number, so the host can tell when all are there. */
#define TP_MIRROR(term, T, sum)                                                         \
    if (number) {                                                                       \
        union { u32 parts[4]; T whole; } copy = {{0}};                                  \
        copy.whole = sum;                                                               \
        volatile u64 *words = mailbox->results[number % TP_RESULT_SLOTS] + 4 * term;    \
        for (int at = 0; 4 * at < (int)sizeof(T); ++at) words[at] = number << 32 | copy.parts[at]; \
    }
#endif
