cimport cython

from towpath.arrays.core.fusion.graph cimport *

@cython.final
cdef class Placement:
    cdef Py_ssize_t offset
    cdef Py_ssize_t[INLINE_AXES] starts, factors
    cdef int[INLINE_AXES] axes

    cdef bint find(self, View outline, View whole)

cdef bint can_be_mapped(Value value)
cdef bint can_be_joined(Value value)
cdef View outline_of(Node node)
cdef Node view_node(Node of, View outline)
cdef Node roll_node(Value value, list shifts)
cdef Node join_node(Value first, Value second, Py_ssize_t axis, int code)
