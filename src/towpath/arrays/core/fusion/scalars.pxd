cimport cython

from towpath.arrays.core.fusion.graph cimport *
from towpath.runtime.submission.submit cimport *

@cython.final
cdef class HostCopy:
    cdef bytearray data
    cdef Py_ssize_t start, stop, write_count
    cdef size_t thread

cdef char* element_on_host(View view, Py_ssize_t skip=*) except? NULL
cdef bint becomes_constant(Node node)
cdef Node applied_on_host(Opcode opcode, EngineState engine, first, second)
cdef Node element_as_constant(View view, Py_ssize_t skip)
cdef Node constant_of(Value value)
cdef known_number(Value value)
cdef void note_store(View view, Node constant)
