cimport cython

from towpath.arrays.core.handle cimport *

@cython.final
cdef class Function:
    cdef readonly object ufunc
    cdef list _opcodes
    cdef bint _is_power

    cdef Handle built(self, first, second)

cdef int kind_of(operand) except -2
cpdef Function function_of(ufunc)
cpdef list in_one_place(operands)
cpdef deferred(Handle array)
cdef waiting(Node node)
cpdef conversion(Handle x, dtype)
cpdef into(out, result, casting=*)
cdef site_of_caller(error, message)
