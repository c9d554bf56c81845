from towpath.arrays.core.fusion.mapping cimport *

cdef class ArrangedCode(MappedCode):
    cdef int kept, loops
    cdef Py_ssize_t[MOST_AXES + 1] lengths
    cdef Py_ssize_t[(MOST_AXES + 1) * OPERAND_ROOM] moves
    cdef int width

    cdef void arrange(self, size_t reduced, bint ordered, Py_ssize_t leader)
    cdef Py_ssize_t largest_operand(self)
    cdef Py_ssize_t move(self, int loop, Py_ssize_t operand) noexcept
    cdef tuple moves_of(self, Py_ssize_t operand)
    cdef void _add_loop(self, Py_ssize_t axis, int first_loop) noexcept
