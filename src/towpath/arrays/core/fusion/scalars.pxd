cimport cython

from towpath.arrays.core.fusion.graph cimport *
from towpath.runtime.submission.submit cimport *

@cython.final
cdef class HostCopy:
    cdef bytearray data
    cdef Py_ssize_t start, stop, write_count
    cdef size_t thread

cdef char* element_on_host(View view) except? NULL
cdef bint becomes_constant(Node node)
cdef Node constant_of(Value value)
cdef known_number(Value value)
cdef void note_store(View view, Node constant)
