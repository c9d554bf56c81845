cdef extern from "backends/gpu/launch.h":
    ctypedef struct tp_launch:
        void* function
        void* kernel
        void* node_function
        unsigned blocks, threads, scratch_bytes
        size_t size
        char* arguments

    ctypedef struct tp_sender:
        int (*send)(tp_sender*, tp_launch**, int) noexcept nogil
        void* state
