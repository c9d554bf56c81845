cimport cython

from towpath.backends.cuda.chain cimport *
from towpath.backends.gpu.senders cimport *

@cython.final
cdef class CudaSender(Sender):
    cdef tp_cuda _cuda
    cdef object _failure
