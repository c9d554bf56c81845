from towpath.arrays.core.fusion.schedule cimport *

cdef class Handle:
    cdef Value value
    cdef public bint _is_scalar

    cdef Value operand(self)
    cdef View submitted(self)
    cdef number(self)
    cdef scalar(self)

cdef Handle wrap(Value value)
cpdef checked_dtype(dtype)
cpdef tuple as_shape(shape)
