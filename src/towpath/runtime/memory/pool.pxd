from towpath.runtime.core.buffers cimport *
from towpath.support.reentrant cimport Lock

cdef class Pool(Allocator):
    cdef public object closed, limit
    cdef readonly Lock lock
    cdef object _source
    cdef double _largest_kept
    cdef set _blocks
    cdef dict _shelves
    cdef list _spent
    cdef Py_ssize_t _in_use, _cached, _held
    cdef public Py_ssize_t peak  # of the bytes in use
    cdef object __weakref__

    cpdef Buffer allocate(self, Py_ssize_t size, LaneState lane)
    cpdef Buffer lease(self, Py_ssize_t size, LaneState lane)
    cdef Buffer _lend(self, Buffer buffer, MemoryBlock block, Py_ssize_t size)
    cdef void take_back(self, MemoryBlock block, Py_ssize_t size) noexcept
    cdef MemoryBlock _reuse(self, list[MemoryBlock] shelf, LaneState lane)
    cdef MemoryBlock _obtain(self, Py_ssize_t size)
    cdef Py_ssize_t _release_free(self, bint wait)
    cdef void _refuse_reentry(self)

cpdef Py_ssize_t block_size(Py_ssize_t size) noexcept
cpdef Py_ssize_t size_class(Py_ssize_t size) noexcept
