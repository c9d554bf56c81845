from towpath.arrays.core.fusion.index_maps cimport *
from towpath.arrays.core.fusion.masking cimport *
from towpath.arrays.core.fusion.stores cimport *

cdef class Handle:
    cdef Value value
    cdef public bint _is_scalar, _is_view
    cdef object owner

    cdef Value latest(self)
    cdef Value operand(self)
    cdef View layout(self)
    cdef viewing(self, View view)
    cdef Handle _array_for(self, View view)
    cdef bint can_be_replaced(self)
    cdef void assign(self, Value value)
    cdef View writable_view(self)
    cdef bint _replace(self, Value value)
    cdef View submitted(self)
    cdef number(self)
    cdef scalar(self)

cdef Handle wrap(Value value)
cpdef checked_dtype(dtype)
cpdef tuple as_shape(shape)
