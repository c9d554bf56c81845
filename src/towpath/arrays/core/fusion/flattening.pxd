from towpath.arrays.core.fusion.graph cimport *

cdef class FlatCode:
    cdef readonly EngineState engine
    cdef readonly Py_ssize_t size
    cdef Value like
    cdef object scope, recording
    cdef Py_ssize_t number
    cdef tp_instruction[CODE_ROOM] code
    cdef int[CODE_ROOM] opcode_numbers
    cdef int length
    cdef list operands, flats, sites, reads, nodes, held
    cdef int[CODE_ROOM] held_slots
    cdef Node blocker
    cdef bint revisits, is_interpreted, computes

    cdef void begin(self, EngineState engine, Value like, scope, recording)
    cdef int add(self, Value value) except -1
    cdef int converted(self, int slot, int code) except -1
    cdef bint reads_other_elements_of(self, View destination) noexcept
    cdef int _read(self, View view) except -1
    cdef int _step(self, Node node) except -1
    cdef tp_instruction* _next(self, Opcode opcode) except NULL
    cdef bint _goes_first(self, Node node)
