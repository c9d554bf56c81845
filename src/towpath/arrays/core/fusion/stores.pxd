cimport cython

from towpath.arrays.core.fusion.schedule cimport *

@cython.final
cdef class Store(Deferred):
    cdef Site site
    cdef Plan plan
    cdef list reads, gathered
    cdef int length, overwritten

cdef void store_on(EngineState engine, View destination, Value value)
cdef Value detached(Value value, View destination)
cdef void store_parts(list destinations, list values)
