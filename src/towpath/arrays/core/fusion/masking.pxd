from towpath.arrays.core.fusion.graph cimport *

cdef bint is_selection(value) noexcept
cdef Node selection_node(Value values, Value mask)
cdef Node on_selections(Opcode opcode, EngineState engine, first, second, third)
cdef Node updated_where(Value mask, given, Value old)
cdef Node chosen_or(Node selection, number)
cdef Node ones_where_chosen(Node selection)
