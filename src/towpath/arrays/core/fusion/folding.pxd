from towpath.arrays.core.fusion.forms cimport *
from towpath.arrays.core.fusion.schedule cimport *

cpdef View reduce(Value terms, op, axes, dtype, shape, order=*)
cdef void reduce_into(Value terms, op, View out)
