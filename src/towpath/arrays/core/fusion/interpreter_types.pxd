cdef extern from "arrays/core/fusion/interpreter_types.h":
    enum:
        TP_BOOL, TP_I64, TP_U8, TP_U64, TP_F16, TP_F32, TP_F64, TP_C64, TP_DTYPES
        TP_READ, TP_RAMP, TP_UFUNC, TP_CAST, TP_WHERE, TP_COMPLEX, TP_LOAD, TP_CHECKED, TP_NATURAL
        TP_FOLD, TP_VIEW, TP_ROLL, TP_JOIN, TP_SELECT
        TP_SCRATCH_BYTES

    ctypedef struct tp_number:
        unsigned long long low, high

    ctypedef struct tp_fault:
        Py_ssize_t site, index, extent

    ctypedef struct tp_opcode:
        int kind, code, inputs
        int[3] input_codes
        void* loop
        void* data

    ctypedef struct tp_instruction:
        const tp_opcode* opcode
        int[3] slots
        Py_ssize_t operand
        tp_number[3] numbers

    ctypedef struct tp_program:
        Py_ssize_t loops, operands, stores, instructions
        const tp_opcode* fold
        int folded_slot, starts_at_zero, total_code
        char* total

    void tp_set_inexact(tp_number* number, int code, double real, double imaginary)
    int tp_widen(const void* number, int code, Py_ssize_t* words)
    object tp_python_number(const void* number, int code)
