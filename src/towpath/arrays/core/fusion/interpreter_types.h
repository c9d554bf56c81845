/* What the compiled core hands to interpreter.h, and single numbers of any dtype. */

#pragma once
#include <stdint.h>
#include <string.h>

#define TP_FUNCTION static inline __attribute__((always_inline))
#include "compiler/codegen/templates/common/half.h"

/* The dtypes, in the order of C_NAMES in compiler/ir/types.py. The core compares them: TP_F16 is the first float. */
enum { TP_BOOL, TP_I8, TP_I16, TP_I32, TP_I64, TP_U8, TP_U16, TP_U32, TP_U64, TP_F16, TP_F32, TP_F64, TP_C64, TP_C128, TP_DTYPES };
enum { TP_READ, TP_RAMP, TP_UFUNC, TP_CAST, TP_WHERE, TP_COMPLEX, TP_LOAD, TP_CHECKED, TP_NATURAL };
enum { TP_FOLD = TP_NATURAL + 1, TP_VIEW, TP_ROLL, TP_JOIN, TP_SELECT };  /* which are never interpreted */
enum { TP_SCRATCH_BYTES = 8 << 20 };  /* of which only the pages that are used take memory */

static const int tp_sizes[TP_DTYPES] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 4, 8, 8, 16};

typedef struct { uint64_t low, high; } tp_number;  /* holds one element of any dtype */
typedef struct { Py_ssize_t site, index, extent; } tp_fault;
typedef struct { int kind, code, inputs, input_codes[3]; void *loop, *data; } tp_opcode;

typedef struct {
    const tp_opcode *opcode;
    int slots[3];        /* the instructions that give its inputs. Where that is -1, the input is in `numbers` */
    Py_ssize_t operand;  /* which operand it reads, the address that it loads from, or its fault site */
    tp_number numbers[3];
} tp_instruction;

/* After this come each loop's length; each operand's address and its step in bytes along each loop; each store's
   slot and operand; and the instructions. */
typedef struct {
    Py_ssize_t loops, operands, stores, instructions;
    const tp_opcode *fold;  /* if not null, it combines one slot's values into `total`, or if that is null into the last operand */
    int folded_slot, starts_at_zero, total_code;
    char *total;
} tp_program;

static inline void tp_set_inexact(tp_number *number, int code, double real, double imaginary) {
    const float narrow[2] = {real, imaginary};
    const double wide[2] = {real, imaginary};
    if (code == TP_F32 || code == TP_C64) memcpy(number, narrow, sizeof narrow);
    else if (code == TP_F16) *number = (tp_number){tp_f64_to_f16(real).bits};
    else memcpy(number, wide, sizeof wide);
}

/* Writes the number as a kernel's argument, and returns how many words that took. */
static inline int tp_widen(const void *number, int code, Py_ssize_t *words) {
    union { tp_number all; int8_t i8; int16_t i16; int32_t i32; uint8_t u8; uint16_t u16; uint32_t u32; float f32[2]; } narrow;
    memcpy(&narrow, number, tp_sizes[code]);
    switch (code) {
    case TP_BOOL: *words = narrow.u8 != 0; break;
    case TP_I8: *words = narrow.i8; break;
    case TP_I16: *words = narrow.i16; break;
    case TP_I32: *words = narrow.i32; break;
    case TP_U8: *words = narrow.u8; break;
    case TP_U16: *words = narrow.u16; break;
    case TP_U32: *words = narrow.u32; break;
    case TP_F16:
        narrow.f32[0] = tp_f16_to_f32(tp_half(narrow.u16));
        /* fall through */
    case TP_F32:
    case TP_C64:
        for (int part = 0; part <= (code == TP_C64); ++part) {
            const double wide = narrow.f32[part];
            memcpy(words + part, &wide, sizeof wide);
        }
        break;
    default: memcpy(words, number, tp_sizes[code]);
    }
    return code >= TP_C64 ? 2 : 1;
}

static inline PyObject *tp_python_number(const void *number, int code) {
    Py_ssize_t words[2] = {0};
    double parts[2];
    tp_widen(number, code, words);
    memcpy(parts, words, sizeof parts);
    if (code == TP_BOOL) return PyBool_FromLong(*words);
    if (code <= TP_U64) return code == TP_U64 ? PyLong_FromSize_t(*words) : PyLong_FromSsize_t(*words);
    return code <= TP_F64 ? PyFloat_FromDouble(parts[0]) : PyComplex_FromDoubles(parts[0], parts[1]);
}
