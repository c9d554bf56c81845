from towpath.runtime.core.views cimport *
from towpath.support.reentrant cimport Lock

cdef list pending, stores
cdef Lock lock

cdef class Deferred(Value):
    cdef readonly View view
    cdef Value first, second, third
    cdef readonly object scope
    cdef readonly Py_ssize_t number
    cdef size_t thread
    cdef bint is_pending, is_unchecked, _is_reader
    cdef Py_ssize_t _place, visit

    cdef void join_pending(self)
    cdef void await_check(self) noexcept
    cdef void leave_pending(self) noexcept

cdef class Planned:
    cdef bint has_no_readers
    cdef MemoryBlock written
    cdef Py_ssize_t last_reader
    cdef list nodes, waiting

    cdef bint is_stale(self)
    cdef void commit(self)
    cdef explanation(self)

cpdef void submit_stores(reason=*)
cpdef void submit_unchecked()
cpdef void submit_work(list work, reason=*)
cdef list readers_of(View view)
cdef Py_ssize_t new_number() noexcept
cdef Py_ssize_t new_visit() noexcept
cdef bint may_be_read(views)
cpdef bint submit_readers(views, bint whole_blocks=*, bint locked=*)
cdef void without_lock(function, argument)
cdef bint is_exposed(View view)
