from towpath.arrays.core.handle cimport *

cpdef bint is_advanced(key)
cpdef View select(View view, tuple keys)
cdef void check_fits(Value source, Value destination)
