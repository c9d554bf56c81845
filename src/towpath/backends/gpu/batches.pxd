cimport cython

from towpath.backends.gpu.batch cimport *
from towpath.backends.gpu.senders cimport *

@cython.final
cdef class Batch:
    cdef tp_batch* _native
    cdef readonly Sender sender
    cdef size_t _workspace
    cdef readonly size_t latest
    cdef public Py_ssize_t holds
    cdef bint _is_idle, _is_watched, _is_closed
    cdef long long _last_launch

    cpdef void flush(self)
    cdef void _flush(self, int kept)
    cdef void add(self, tp_launch* launch, bint is_urgent)
    cdef bint _may_wait(self)
    cdef void _raise_any_error(self)

@cython.final
cdef class KernelStarter:
    cdef tp_launch _launch
    cdef object _owner, _function
    cdef Py_ssize_t _one_block_up_to, _per_block, _per_thread, _to_fill, _most
    cdef bint _has_run

    cpdef Py_ssize_t blocks(self, Py_ssize_t iterations) noexcept
    cdef void start_in(self, Batch batch, size_t number, tuple payload)
