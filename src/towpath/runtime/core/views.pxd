cimport cython

from towpath.runtime.core.buffers cimport *
from towpath.runtime.core.scopes cimport scope_now, scope_variable
from towpath.support.capacities cimport *
from towpath.support.capi cimport *

cdef class EngineState:
    cdef public str closed
    cdef public LaneState default_lane
    cdef public list pools
    cdef public bint has_pinned, has_adopted
    cdef public Py_ssize_t small, tiny
    cdef readonly dict plans, small_plans, signatures

    cdef int require_open(self) except -1
    cdef View view_of_shape(self, shape, dtype, LaneState lane, bint pinned)
    cdef View view_like(self, Value like, LaneState lane)
    cdef View _with_memory(self, View view, LaneState lane, bint pinned)

cdef class Value:
    cdef readonly EngineState engine
    cdef readonly object dtype
    cdef readonly Py_ssize_t ndim, size
    cdef int code, itemsize
    cdef Py_ssize_t* extents
    cdef Py_ssize_t* steps
    cdef Py_ssize_t[2 * INLINE_AXES] _inline
    cdef tuple _shape
    cdef bytes _overflow

    cdef void set_ndim(self, Py_ssize_t ndim)
    cdef void set_shape(self, shape)
    cdef void set_dtype(self, dtype)
    cdef void copy_type(self, Value other)
    cdef void count_elements(self)
    cdef bint has_shape_of(self, Value other) noexcept

@cython.final
cdef class View(Value):
    cdef readonly Buffer buffer
    cdef readonly MemoryBlock block
    cdef readonly Py_ssize_t offset, start, stop
    cdef readonly bint writable
    cdef readonly LaneState mirror_lane
    cdef readonly Py_ssize_t mirror_number, mirror_term
    cdef object _signature
    cdef tuple _strides

    cdef View blank(self, Py_ssize_t ndim)
    cdef View finished(self, Py_ssize_t skip)
    cpdef View reshaped(self, shape, strides, Py_ssize_t skip=*)
    cpdef bint overlaps(self, View other) noexcept
    cdef bint shares_elements(self, View other)
    cdef bint is_same(self, View other) noexcept
    cdef bint is_contiguous(self) noexcept
    cdef Py_ssize_t pack_into(self, Py_ssize_t* words, size_t base) noexcept
    cpdef bytes packed_for(self, EngineState engine)
    cpdef void note_mirror(self, Py_ssize_t term)

cdef tuple as_tuple(Py_ssize_t* numbers, Py_ssize_t count)
cdef dict DTYPE_CODES
