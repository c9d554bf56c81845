from towpath.arrays.core.fusion.graph cimport *

cdef class FlatCode(Planned):
    cdef readonly EngineState engine
    cdef readonly Py_ssize_t size
    cdef Value like
    cdef object scope, recording, obstacle, index_map
    cdef Py_ssize_t number, map_number, stored_at
    cdef tp_instruction[CODE_ROOM] code
    cdef int[CODE_ROOM] opcode_numbers
    cdef int length
    cdef list operands, flats, sites, reads, gathered, assignments, folds, held
    cdef int[MOST_STORES] assigned_slots
    cdef int[CODE_ROOM] held_slots
    cdef Node blocker
    cdef size_t reduced
    cdef bint may_fold, takes_all, revisits, is_interpreted, computes

    cdef void begin(self, EngineState engine, Value like, scope, recording)
    cdef int add(self, Value value) except -1
    cdef int converted(self, int slot, int code) except -1
    cdef int slot_of(self, Value value, Py_ssize_t age) except -1
    cdef int fold(self, Node node) except -1
    cdef bint can_fold(self, Node node)
    cdef bint is_wanted(self, Node node) noexcept
    cdef int moved(self, Node node) except -1
    cdef int moved_read(self, View view, Py_ssize_t age) except -1
    cdef int moved_ramp(self, Node ramp) except -1
    cdef int copied(self, int slot) except -1
    cdef int _cast(self, int slot, int code) except -1
    cdef bint reads_other_elements_of(self, View destination)
    cdef int read(self, View view, Py_ssize_t age) except -1
    cdef int read_by(self, Opcode opcode, View view, int shift) except -1
    cdef int merged(self) noexcept
    cdef int _step(self, Node node) except -1
    cdef tp_instruction* next_instruction(self, Opcode opcode) except NULL
    cdef _why_first(self, Node node)

cdef bint reads_other_elements(list reads, list gathered, View written)
