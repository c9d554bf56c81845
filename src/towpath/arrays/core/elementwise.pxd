cimport cython

from towpath.arrays.core.handle cimport *
from towpath.arrays.core.fusion.scalars cimport applied_on_host, element_as_constant

@cython.final
cdef class Function:
    cdef readonly object ufunc
    cdef list _opcodes
    cdef bint _is_power

    cdef result(self, first, second)
    cdef Handle built(self, first, second)

cdef int kind_of(operand) except -2
cpdef Function function_of(ufunc)
cpdef list in_one_place(operands)
cdef scalar_array(Node constant)
cpdef deferred(Handle array)
cdef waiting(Node node)
cpdef conversion(Handle x, dtype)
cpdef into(out, result, casting=*)
cdef site_of_caller(error, message)
