cimport cython

from towpath.arrays.core.fusion.interpreter_types cimport *
from towpath.runtime.core.views cimport *

@cython.final
cdef class Opcode:
    cdef readonly object step, dtype, inputs
    cdef tp_opcode native
    cdef int number, itemsize, cost
    cdef readonly bint is_exact
    cdef bint adds, is_interpreted

cdef list OPCODES, READS, CASTS, CHOICES

cpdef Opcode opcode_of(function, inputs, dtype)
cdef void apply_to_numbers(Opcode opcode, char** numbers, int* codes, tp_number* result) noexcept
