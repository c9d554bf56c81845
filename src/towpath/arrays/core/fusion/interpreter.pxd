from towpath.arrays.core.fusion.interpreter_types cimport *

cdef extern from "arrays/core/fusion/interpreter.h":
    bint tp_take_loop(tp_opcode* opcode, object ufunc, int place)
    void tp_apply_to_numbers(const tp_opcode* opcode, char** numbers, const int* codes, tp_number* result)
    bint tp_interpret(const tp_program* program, char* scratch, tp_fault* fault) nogil
