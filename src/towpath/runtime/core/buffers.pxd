cimport cython

cdef Py_ssize_t FEW_STAMPS

@cython.final
cdef class Totals:
    cdef public Py_ssize_t launches, compiles, queue_waits, host_waits

cdef class LaneState:
    cdef public Py_ssize_t number, completed, events_to_record, next_pace
    cdef public bint adopted, handed_out, is_ready
    cdef public object stream
    cdef public dict follows, sharers
    cdef public list suspect

@cython.final
cdef class Stamp:
    cdef readonly LaneState lane
    cdef readonly Py_ssize_t start, stop, number, buffer_number
    cdef readonly bint writes
    cdef readonly object submitter

@cython.final
cdef class MemoryBlock:
    cdef readonly size_t address
    cdef readonly Py_ssize_t size
    cdef readonly bint pinnable
    cdef readonly list stamps
    cdef public size_t mapped_address
    cdef public Py_ssize_t most_stamps, last_reader, last_write, write_count
    cdef public LaneState last_writer
    cdef public object memory, pinned_for
    cdef public dict exports
    cdef public bint shared, has_readers, used_by_unknown_stream, is_spent, is_freed, is_unreplayed
    cdef list shelf
    cdef object __weakref__

cdef class Allocator:
    cdef readonly list returned

    cpdef Buffer allocate(self, Py_ssize_t size, LaneState lane)
    cdef void take_back(self, MemoryBlock block, Py_ssize_t size) noexcept

@cython.final
cdef class Buffer:
    cdef readonly MemoryBlock block
    cdef readonly Py_ssize_t size
    cdef public Py_ssize_t number
    cdef public Buffer heir
    cdef readonly object origin
    cdef Allocator owner
    cdef object host_copy
    cdef Py_ssize_t holders
    cdef object __weakref__

cpdef Py_ssize_t next_buffer_number() noexcept
