from towpath.arrays.core.elementwise cimport *
from towpath.arrays.core.indexing cimport check_fits, is_advanced, select

cdef class Operators(Handle):
    pass

cpdef void assign_value(View destination, value)
cdef Value source_for(Value destination, value, bint is_masked)
