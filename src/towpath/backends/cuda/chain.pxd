from towpath.backends.gpu.launch cimport *

cdef extern from "backends/cuda/chain.h":
    ctypedef struct tp_calls:
        pass

    ctypedef struct tp_cuda:
        tp_calls calls
        void* stream
        void* context
        int status, failed_call

    enum: TP_MOST_ARGUMENTS

    int tp_call(size_t function, size_t* words) noexcept nogil
    int tp_call_with(size_t function, size_t only) noexcept
    int tp_send_to_cuda(tp_sender* sender, tp_launch** launches, int count) noexcept nogil
    void tp_destroy_chains(tp_cuda* cuda)
