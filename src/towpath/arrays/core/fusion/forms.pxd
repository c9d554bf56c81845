cimport cython

from towpath.arrays.core.fusion.arrangement cimport *

@cython.final
cdef class Form:
    cdef str name
    cdef Py_ssize_t width, segments, split, held

cdef Form form_of_reduction(ArrangedCode plan, Py_ssize_t leader)
cdef Form form_of_scan(ArrangedCode plan)
cdef Form form_of_rows(ArrangedCode plan)
