from towpath.arrays.core.fusion.plan cimport *
from towpath.arrays.core.fusion.scalars cimport becomes_constant, constant_of, element_on_host, known_number, note_store

cpdef void evaluate_nodes(list nodes)
cdef void evaluate_one(Node node)
cdef void defer(Node node)
cdef bint is_blocked(Plan plan)
cdef void store_on(EngineState engine, View destination, Value value)
cdef Value detached(Value value, View destination)
