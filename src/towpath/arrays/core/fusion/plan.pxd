cimport cython

from towpath.arrays.core.fusion.forms cimport *
from towpath.arrays.core.fusion.keys cimport Key
from towpath.arrays.core.fusion.loops cimport note_unrolling
from towpath.runtime.submission.submit cimport *

@cython.final
cdef class Plan(ArrangedCode):
    cdef list writes, results
    cdef object reason
    cdef Site site
    cdef Key _probe
    cdef int[2 * (2 * MOST_RESULTS + MOST_STORES + MOST_DEPTH + MOST_FOLDS)] outputs
    cdef int store_count, last_slot
    cdef Py_ssize_t[WORD_ROOM] words

    cdef void end(self)
    cdef bint is_small(self) noexcept
    cdef void keep(self, Node node, int slot)
    cdef void keep_held(self, list requested=*)
    cdef void keep_for_store(self)
    cdef void store(self, int slot, View view)
    cdef bint run(self)
    cdef Operation _compiled_if_hot(self)
    cdef bint _launch(self, Operation operation, lengths, arrays, integers)
    cdef bint _run_rows(self)
    cdef bint interpret(self, Opcode fold, int slot, View total)
    cdef bint launch(self, sink, lengths, arrays, integers)
    cdef bint _submit(self, Operation operation, payload)
    cdef _name(self)
    cdef _numbered_sites(self)
    cdef size_t _address(self, View view) noexcept
    cdef Key _key(self, sink)
    cdef Py_ssize_t _pack_operands(self, Py_ssize_t at)
    cdef bint _is_shifted(self, Py_ssize_t operand) noexcept
    cdef Py_ssize_t _pack_numbers(self, Py_ssize_t at) noexcept

cdef View among_terms(View totals, Node fold)
cdef Plan new_plan(EngineState engine, Value like, reason=*)
