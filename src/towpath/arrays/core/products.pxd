from towpath.arrays.core.elementwise cimport *
from towpath.arrays.core.fusion.folding cimport reduce_into

# An inner loop of one of NumPy's ufuncs: its operands, lengths, strides and data.
ctypedef void (*InnerLoop)(char**, Py_ssize_t*, Py_ssize_t*, void*) noexcept nogil
