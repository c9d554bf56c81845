# The C functions that the compiled core calls.

from cpython.bytearray cimport PyByteArray_AS_STRING
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_CheckSignals
from cpython.float cimport PyFloat_AsDouble
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack
from libc.stdlib cimport free
from libc.string cimport memcmp, memcpy, memset

cdef extern from "Python.h":
    void* PyErr_Occurred() except *

cdef extern from "pythread.h":
    void* PyThread_allocate_lock()
    void PyThread_free_lock(void* lock)
    int PyThread_acquire_lock_timed(void* lock, long long microseconds, int interruptible) nogil
    void PyThread_release_lock(void* lock)
    size_t PyThread_get_thread_ident()

# A CPU kernel's entry. It gives null, or the three words of a fault.
ctypedef Py_ssize_t* (*KernelStart)(char* arguments) noexcept nogil

cdef extern from *:
    """
    /* Unlike a list's own `pop` and `clear`, these keep its memory for the next items. */
    static inline PyObject *tp_pop(PyObject *list) {
        Py_SET_SIZE(list, PyList_GET_SIZE(list) - 1);
        return ((PyListObject *)list)->ob_item[PyList_GET_SIZE(list)];
    }
    static inline void tp_empty(PyObject *list) { while (PyList_GET_SIZE(list)) Py_DECREF(tp_pop(list)); }
    """
    object tp_pop(list items)
    void tp_empty(list items)

cdef extern from *:
    """
    static inline PyObject *tp_running_frame(void) { return Py_NewRef((PyObject *)PyEval_GetFrame() ?: Py_None); }
    static inline PyObject *tp_caller_of(PyObject *frame) {
        return (PyObject *)PyFrame_GetBack((PyFrameObject *)frame) ?: PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    }
    #define tp_thread_state() PyThreadState_GetID(PyThreadState_Get())
    #define tp_code_of(frame) (PyObject *)PyFrame_GetCode((PyFrameObject *)(frame))
    #define tp_offset_of(frame) PyFrame_GetLasti((PyFrameObject *)(frame))
    #define tp_line_of(code, offset) PyCode_Addr2Line((PyCodeObject *)(code), offset)
    """
    object tp_running_frame()
    unsigned long long tp_thread_state()
    object tp_caller_of(frame)
    object tp_code_of(frame)
    int tp_offset_of(frame)
    int tp_line_of(code, int offset)
