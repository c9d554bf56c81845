from towpath.support.capi cimport *

cdef class Lock:
    cdef size_t _owner
    cdef readonly Py_ssize_t depth
    cdef Py_ssize_t _waiters
    cdef void* _gate
    cdef object __weakref__

    cpdef void acquire(self, bint interruptible=*)
    cdef void _wait(self, bint interruptible)
    cpdef void release(self)
    cpdef bint held_here(self) noexcept
