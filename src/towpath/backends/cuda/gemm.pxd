ctypedef int (*Gemm)(
    size_t handle, int trans_a, int trans_b, long m, long n, long k, void* alpha,
    size_t a, long a_pitch, size_t b, long b_pitch, void* beta, size_t c, long c_pitch
) noexcept nogil

ctypedef int (*StackedGemm)(
    size_t handle, int trans_a, int trans_b, long m, long n, long k, void* alpha,
    size_t a, long a_pitch, long a_step, size_t b, long b_pitch, long b_step, void* beta,
    size_t c, long c_pitch, long c_step, long count
) noexcept nogil

cdef struct Matrix:
    size_t address
    long rows, columns, pitch, step
