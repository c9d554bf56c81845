from towpath.arrays.core.fusion.schedule cimport *

cpdef View reduce(Value terms, op, axes, dtype, shape, order=*)
