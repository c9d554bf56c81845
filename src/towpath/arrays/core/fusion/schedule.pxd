from towpath.arrays.core.fusion.loops cimport work_of_last_turn
from towpath.arrays.core.fusion.plan cimport *
from towpath.arrays.core.fusion.scalars cimport becomes_constant, constant_of, element_on_host, known_number, note_store

cpdef void evaluate_nodes(list nodes, reason)
cdef void evaluate_one(Node node, reason=*)
cdef void defer(Node node)
cdef bint is_blocked(Plan plan)
cdef void note_orphan(View view) noexcept
