cimport cython

from towpath.backends.gpu.senders cimport *

cdef extern from "backends/opencl/sending.h" nogil:
    ctypedef struct tp_opencl_calls:
        pass

    ctypedef struct tp_opencl:
        tp_opencl_calls calls
        void* queue
        void* context
        int status, failed_call

    void tp_set_buffer(size_t number, void* buffer)
    int tp_send_to_opencl(tp_sender*, tp_launch**, int) noexcept

@cython.final
cdef class OpenClSender(Sender):
    cdef tp_opencl _opencl
    cdef object _failure
