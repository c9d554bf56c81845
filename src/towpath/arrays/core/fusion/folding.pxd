from towpath.arrays.core.fusion.forms cimport *
from towpath.arrays.core.fusion.stores cimport *

cdef Node fold_node(Value terms, op, axes, dtype, shape, order)
cdef void reduce_into(Value terms, op, View out)
