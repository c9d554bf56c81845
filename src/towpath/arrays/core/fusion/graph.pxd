cimport cython

from towpath.arrays.core.fusion.opcodes cimport *
from towpath.runtime.core.deferred cimport *

@cython.final
cdef class Node(Deferred):
    cdef Opcode opcode
    cdef tp_number[3] numbers
    cdef object detail
    cdef public object order
    cdef Py_ssize_t depth, step_count, leaves, plan_number
    cdef int slot
    cdef bint computed, costly, has_array, is_constant, is_read_only

    cdef Value input(self, int at)
    cdef void publish(self, View view)
    cdef void become_constant(self, tp_number number) noexcept

cdef Node new_node(Opcode opcode, EngineState engine, first, second, third)
cdef Node new_ramp(EngineState engine, shape, strides)
cdef Value resolved(Value value)
cpdef order_of(Value value)
cpdef tuple strided(Value value)
cdef list below(Node node)
cdef bint has_history(Node node) noexcept
