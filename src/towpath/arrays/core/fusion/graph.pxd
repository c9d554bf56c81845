cimport cython

from towpath.arrays.core.fusion.opcodes cimport *
from towpath.arrays.core.fusion.sites cimport *
from towpath.runtime.core.deferred cimport *

# Keep it within 512 bytes, up to which Python's own quick allocator serves.
@cython.final
cdef class Node(Deferred):
    cdef Opcode opcode
    cdef tp_number[3] numbers
    cdef object detail
    cdef public object order
    cdef View room
    cdef Site site
    cdef size_t reduced
    cdef Py_ssize_t offset, last_user, oldest
    cdef int depth, step_count, own_steps, leaves, cost
    cdef Py_ssize_t plan_number, map_number, seen_by, held_by
    cdef int slot, map_slot, maps, selections, turn, most_turns
    cdef bint computed, costly, has_folds, has_array, is_constant, is_read_only, is_selecting, is_shared, is_overwritten

    cdef void release_selection(self) noexcept
    cdef void summarise(self) noexcept
    cdef Value input(self, int at)
    cdef void publish(self, View view)
    cdef void become_constant(self, tp_number number) noexcept

cdef Node new_node(Opcode opcode, EngineState engine, first, second, third)
cdef int MAPS, COMPUTES_ON_MAPS

cdef Node new_node_like(Opcode opcode, Value like, first, second)
cdef Node new_fold(Opcode opcode, Value terms, size_t reduced, shape)
cdef list folds_below(list roots)
cdef Node ramp_like(Value like)
cdef Node new_constant(EngineState engine, int code, tp_number number)
cdef void set_number(tp_number* number, Opcode opcode, int at, value)
cdef Node new_ramp(EngineState engine, shape, strides)
cdef Value resolved(Value value)
cpdef order_of(Value value)
cpdef tuple strided(Value value)
cdef list below(Node node)
cdef bint has_history(Node node) noexcept
