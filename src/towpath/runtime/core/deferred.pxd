from towpath.runtime.core.views cimport *
from towpath.support.reentrant cimport Lock

cdef list pending
cdef Lock lock

cdef class Deferred(Value):
    cdef readonly View view
    cdef Value first, second, third
    cdef readonly object scope
    cdef readonly Py_ssize_t number
    cdef bint is_pending, _is_reader
    cdef Py_ssize_t _place, visit

    cdef void join_pending(self)
    cdef void leave_pending(self) noexcept

cdef Py_ssize_t new_visit() noexcept
cdef bint may_be_read(views)
cpdef bint submit_readers(views, bint whole_blocks=*, bint locked=*)
cdef void without_lock(function, argument)
cdef bint is_exposed(View view)
