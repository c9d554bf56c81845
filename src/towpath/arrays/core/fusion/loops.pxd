from towpath.arrays.core.fusion.graph cimport *

cdef tuple work_of_last_turn(Node node)
cdef void note_unrolling(list nodes)
