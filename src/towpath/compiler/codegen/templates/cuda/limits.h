/* The threads and blocks that one multiprocessor holds. The assembler ignores launch bounds that ask for more. */

#if __CUDA_ARCH__ == 750
#define TP_RESIDENT_THREADS 1024
#define TP_RESIDENT_BLOCKS 16
#elif __CUDA_ARCH__ <= 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
#define TP_RESIDENT_THREADS 2048
#define TP_RESIDENT_BLOCKS 32
#else
#define TP_RESIDENT_THREADS 1536
#define TP_RESIDENT_BLOCKS (__CUDA_ARCH__ < 890 ? 16 : 24)
#endif

#define TP_AT_MOST(wanted, limit) ((wanted) < (limit) ? (wanted) : (limit))
/* Limits each thread's registers so that `blocks` blocks fit a multiprocessor, or as many as this one can hold. */
#define TP_BOUNDS_TO_FIT(threads, blocks) \
    __launch_bounds__(threads, TP_AT_MOST(blocks, TP_AT_MOST(TP_RESIDENT_THREADS / (threads), TP_RESIDENT_BLOCKS)))
