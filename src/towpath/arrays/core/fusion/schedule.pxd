from towpath.arrays.core.fusion.plan cimport *

cpdef void evaluate_nodes(list nodes)
cdef void evaluate_one(Node node)
cdef void defer(Node node)
cdef bint is_blocked(Plan plan)
cdef void store_on(EngineState engine, View destination, Value value)
cdef Value detached(Value value, View destination)
