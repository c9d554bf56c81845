cimport cython

from towpath.arrays.core.handle cimport *

@cython.final
cdef class Finder:
    cdef Py_ssize_t owner, array, row_length
    cdef int guard
    cdef tuple steps, extents
    cdef object expected

@cython.final
cdef class Call:
    cdef Py_ssize_t[3 * MOST_RANGES] ranges
    cdef readonly Py_ssize_t iterations
    cdef readonly list values, views
    cdef dict sources

    cpdef number(self, name)

cdef class Launcher:
    cdef public object code, ops, versions, usual_condition, out_type, tables
    cdef public EngineState engine
    cdef public Py_ssize_t argument_count, team_size, array_count, word_count, first_site, mirrored_results
    cdef public bint has_tuple_policy, has_arrays, is_scan, returns_tuple, is_plain, versions_differ
    cdef public list range_types, unit_steps, finders, scalars, outs, reads, writes, pairs
    cdef public dict sources
    cdef Operation _apart

    cdef launch(self, function, policy, tuple args, out)
    cdef bint _match_policy(self, Call call, policy)
    cdef bint _match_inputs(self, Call call, out)
    cdef bytes _packed(self, Call call)

cpdef bint overlaps(Launcher launcher, Call call)
cpdef void submit_call(Launcher launcher, Call call, bint is_aliased)
cpdef void allocate_outs(Launcher launcher, Call call)
