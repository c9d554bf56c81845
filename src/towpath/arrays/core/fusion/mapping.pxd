cimport cython

from towpath.arrays.core.fusion.flattening cimport *
from towpath.arrays.core.fusion.index_maps cimport Placement

@cython.final
cdef class IndexMap:
    cdef int ndim
    cdef Py_ssize_t[INLINE_AXES] starts
    cdef Py_ssize_t[INLINE_AXES * MOST_MAPPED_AXES] steps
    cdef int[INLINE_AXES] jumps

cdef class MappedCode(FlatCode):
    cdef IndexMap _map_onto(self, Value value)
    cdef int _under(self, IndexMap index_map, Value value, Py_ssize_t age) except -1
    cdef int _view(self, Node node, IndexMap outer) except -1
    cdef int _roll(self, Node node, IndexMap index_map) except -1
    cdef int _join(self, Node node, IndexMap index_map) except -1
    cdef int _place(self, Value leaf, Value placed, Py_ssize_t* skip) except -2
    cdef int _index(self, IndexMap index_map, int axis) except -1
    cdef int _ramp(self, Node ramp) except -1
    cdef int _sum(self, int first, int second) except -2
    cdef int _times(self, int slot, Py_ssize_t factor) except -2
    cdef int _emit(self, Opcode opcode, int first, int second, int third, Py_ssize_t number) except -1

cdef bint suits_rows(Node fold)
cdef bint is_along_memory(Node fold)
