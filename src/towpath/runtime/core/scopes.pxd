from cpython.contextvars cimport get_value

cdef object scope_variable

cdef inline scope_now():
    """`current_scope`, without a call through Python."""
    return get_value(scope_variable)
