/* Works out a small fused expression on the CPU, a piece of a row at a time, so that nothing waits for a compiler.
   The arithmetic is done by NumPy's own inner loops, and so has NumPy's bits. */

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define NO_IMPORT_UFUNC
#include <numpy/ndarraytypes.h>
#include <numpy/ufuncobject.h>
#include <stdint.h>
#include <string.h>

#include "interpreter_types.h"

enum { PIECE = 2048, WIDEST = sizeof(tp_number), SHORT_ROW = 16 };
enum { JOINED_ROW = 80, JOINED = 512 };  /* the longest row that is joined with the next ones, and their elements together */

typedef struct { char *data; Py_ssize_t step; int code; } tp_values;

/* Gives the opcode the ufunc's loop at this place in its `types`. False if NumPy keeps it elsewhere. */
static int tp_take_loop(tp_opcode *opcode, PyObject *object, int place) {
    const PyUFuncObject *ufunc = (PyUFuncObject *)object;
    if (!ufunc->functions || !ufunc->functions[place]) return 0;
    opcode->loop = (void *)ufunc->functions[place];
    opcode->data = ufunc->data ? ufunc->data[place] : 0;
    return 1;
}

#define BY_SIZE(size, ...)                                      \
    switch (size) {                                             \
    case 1: { typedef uint8_t T; __VA_ARGS__; break; }          \
    case 2: { typedef uint16_t T; __VA_ARGS__; break; }         \
    case 4: { typedef uint32_t T; __VA_ARGS__; break; }         \
    case 8: { typedef uint64_t T; __VA_ARGS__; break; }         \
    default: { typedef tp_number T; __VA_ARGS__; }              \
    }
#define IS_IN_PLACE(opcode) ((opcode)->kind == TP_READ && !(opcode)->inputs)  /* A shifted read needs room. */
#define EACH for (Py_ssize_t i = 0; i < count; ++i)
#define AT(T, values) (*(T *)((values).data + i * (values).step))

__attribute__((optimize("O3"))) static void tp_copy(tp_values to, tp_values from, Py_ssize_t count) {
    const int size = tp_sizes[from.code];
    if (to.step == size && from.step == size) memmove(to.data, from.data, count * size);
    else if (to.step == size && !from.step) BY_SIZE(size, const T value = *(T *)from.data; EACH ((T *)to.data)[i] = value)
    else BY_SIZE(size, EACH AT(T, to) = AT(T, from))
}

/* With no branch, so that it takes vectors. */
#define BLEND(T) {                                                                 \
        EACH {                                                                     \
            const T mask = -(T)(tests[i] != 0);                                    \
            ((T *)out.data)[i] = (((T *)yes.data)[i] & mask) | (((T *)no.data)[i] & ~mask); \
        }                                                                          \
        return;                                                                    \
    }

__attribute__((optimize("O3"))) static void tp_choose(tp_values out, const tp_values *in, Py_ssize_t count) {
    const tp_values test = in[0], yes = in[1], no = in[2];
    if (test.step == 1 && yes.step == out.step && no.step == out.step && out.step == tp_sizes[out.code]) {
        const uint8_t *tests = (uint8_t *)test.data;
        if (out.step == 8) BLEND(uint64_t)
        if (out.step == 4) BLEND(uint32_t)
    }
    /* The choice is between addresses, since a branch would often be mispredicted. */
    BY_SIZE(tp_sizes[out.code], EACH {
        const uintptr_t mask = -(uintptr_t)(AT(uint8_t, test) != 0);
        AT(T, out) = *(T *)(((uintptr_t)&AT(T, yes) & mask) | ((uintptr_t)&AT(T, no) & ~mask));
    })
}

#define CONVERT(To, Via) EACH ((To *)to)[i] = (To)(Via)REAL; break
/* A float that does not fit an integer gets what x86-64 gives it, in the register that `Via` stands for. */
#define CONVERT_FROM(parts, Short)                                                                        \
    switch (code) {                                                                                       \
    case TP_BOOL: EACH ((uint8_t *)to)[i] = REAL != 0 || (parts == 2 && IMAGINARY != 0); break;           \
    case TP_I8: case TP_U8: CONVERT(uint8_t, Short);                                                      \
    case TP_I16: case TP_U16: CONVERT(uint16_t, Short);                                                   \
    case TP_I32: CONVERT(int32_t, Short);                                                                 \
    case TP_U32: CONVERT(uint32_t, int64_t);                                                              \
    case TP_I64: CONVERT(int64_t, int64_t);                                                               \
    case TP_U64: CONVERT(uint64_t, uint64_t);                                                             \
    case TP_F16: EACH ((f16 *)to)[i] = tp_f64_to_f16(REAL); break;                                        \
    case TP_F32: CONVERT(float, float);                                                                   \
    case TP_F64: CONVERT(double, double);                                                                 \
    case TP_C64: EACH ((float *)to)[2 * i] = REAL, ((float *)to)[2 * i + 1] = parts == 2 ? IMAGINARY : 0; break; \
    default: EACH ((double *)to)[2 * i] = REAL, ((double *)to)[2 * i + 1] = parts == 2 ? IMAGINARY : 0;   \
    }
#define REAL given[i * width]
#define IMAGINARY given[i * width + width - 1]
#define FROM(From, parts, Short) { const From *given = from; enum { width = parts }; CONVERT_FROM(parts, Short) break; }
#define WIDEN(From, To, parts) for (Py_ssize_t i = 0; i < parts * count; ++i) ((To *)to)[i] = ((From *)from)[i]; break

/* To the 64-bit dtype of the same kind, which it returns. */
__attribute__((optimize("O3"))) static int tp_widen_all(const void *from, int code, void *restrict to, Py_ssize_t count) {
    switch (code) {
    case TP_BOOL: EACH ((int64_t *)to)[i] = ((uint8_t *)from)[i] != 0; break;
    case TP_I8: WIDEN(int8_t, int64_t, 1);
    case TP_I16: WIDEN(int16_t, int64_t, 1);
    case TP_I32: WIDEN(int32_t, int64_t, 1);
    case TP_U8: WIDEN(uint8_t, int64_t, 1);
    case TP_U16: WIDEN(uint16_t, int64_t, 1);
    case TP_U32: WIDEN(uint32_t, int64_t, 1);
    case TP_F16: EACH ((double *)to)[i] = tp_f16_to_f32(((f16 *)from)[i]); break;
    case TP_F32: WIDEN(float, double, 1);
    case TP_C64: WIDEN(float, double, 2);
    }
    return code < TP_F16 ? TP_I64 : code < TP_C64 ? TP_F64 : TP_C128;
}

__attribute__((optimize("O3"))) static void tp_narrow_all(const void *from, int wide, void *restrict to, int code, Py_ssize_t count) {
    switch (wide) {
    case TP_I64: FROM(int64_t, 1, int64_t)
    case TP_U64: FROM(uint64_t, 1, uint64_t)
    case TP_F64: FROM(double, 1, int32_t)
    default: FROM(double, 2, int32_t)
    }
}

/* The values as another dtype. `room` and `spare` each have space for `count` of any dtype. */
static tp_values tp_converted(tp_values values, int code, Py_ssize_t count, char *room, char *spare) {
    if (values.code == code) return values;
    const Py_ssize_t step = values.step ? tp_sizes[code] : 0;
    const int is_wide = values.code == TP_I64 || values.code == TP_U64 || values.code == TP_F64 || values.code == TP_C128;
    const int wide = is_wide ? values.code : tp_widen_all(0, values.code, 0, 0);
    char *const widened = wide == code ? room : spare;
    count = step ? count : 1;
    if (step && values.step != tp_sizes[values.code]) {
        const tp_values gathered = {is_wide || wide == code ? spare : room, tp_sizes[values.code], values.code};
        tp_copy(gathered, values, count), values = gathered;
    }
    if (!is_wide) tp_widen_all(values.data, values.code, widened, count), values.data = widened;
    if (wide != code) tp_narrow_all(values.data, wide, room, code, count);
    return (tp_values){room, step, code};
}

/* Whether all are from 0 up to the limit. It has no branch, so that it takes vectors. */
__attribute__((optimize("O3"))) static int tp_are_below(const int64_t *indexes, Py_ssize_t count, int64_t limit) {
    uint64_t signs = 0;
    EACH signs |= (uint64_t)indexes[i] | ((uint64_t)limit - 1 - indexes[i]);
    return !(signs >> 63);
}

/* One instruction that has inputs. On a fault it fills in the index and the extent, and returns true. */
static int tp_apply(const tp_instruction *work, tp_values *in, tp_values out, Py_ssize_t count, tp_fault *fault) {
    const tp_opcode *opcode = work->opcode;
    const int size = tp_sizes[out.code];
    switch (opcode->kind) {
    case TP_UFUNC: {
        char *data[] = {in[0].data, in[1].data, 0};
        npy_intp steps[] = {in[0].step, in[1].step, 0};
        data[opcode->inputs] = out.data, steps[opcode->inputs] = out.step;
        ((PyUFuncGenericFunction)opcode->loop)(data, &count, steps, opcode->data);
        break;
    }
    case TP_CAST: tp_copy(out, in[0], count); break;
    case TP_WHERE: tp_choose(out, in, count); break;
    case TP_COMPLEX:
        tp_copy(out, in[0], count);
        out.data += size / 2;
        tp_copy(out, in[1], count);
        break;
    case TP_LOAD: {
        const tp_values offsets = in[0];
        const char *flat = (char *)work->operand;
        if (out.step == size && offsets.step == 8) BY_SIZE(size, EACH ((T *)out.data)[i] = ((T *)flat)[((int64_t *)offsets.data)[i]])
        else BY_SIZE(size, EACH AT(T, out) = ((T *)flat)[AT(int64_t, offsets)])
        break;
    }
    case TP_CHECKED: {
        const tp_values indexes = in[0];
        const int64_t extent = *(int64_t *)in[1].data;
        if (indexes.step == 8 && tp_are_below((int64_t *)indexes.data, count, extent)) return tp_copy(out, indexes, count), 0;
        EACH {
            const int64_t index = AT(int64_t, indexes), wrapped = index + (index < 0 ? extent : 0);
            if ((uint64_t)wrapped >= (uint64_t)extent) return *fault = (tp_fault){work->operand, index, extent}, 1;
            AT(int64_t, out) = wrapped;
        }
        break;
    }
    case TP_NATURAL:
        EACH if ((&AT(int8_t, in[0]))[size - 1] < 0) return *fault = (tp_fault){work->operand, 0, 0}, 1;
        tp_copy(out, in[0], count);
    }
    return 0;
}

/* An instruction on single numbers. */
static void tp_apply_to_numbers(const tp_opcode *opcode, char **numbers, const int *codes, tp_number *result) {
    const tp_instruction work = {opcode};
    tp_number converted[3], spare;
    tp_values in[3] = {0};
    for (int at = 0; at < opcode->inputs; ++at)
        in[at] = tp_converted((tp_values){numbers[at], 0, codes[at]}, opcode->input_codes[at], 1, (char *)&converted[at], (char *)&spare);
    tp_apply(&work, in, (tp_values){(char *)result, tp_sizes[opcode->code], opcode->code}, 1, 0);
}

typedef struct {
    const tp_program *program;
    const tp_instruction *code;
    const Py_ssize_t *stores;
    Py_ssize_t piece;
    tp_values *operands, *slots;
    char *rooms;  /* `piece` values for each of three inputs and a spare, then for each instruction's result */
    tp_number total;
    int has_total;  /* whether the totals that this row adds to have been started */
} tp_state;

static void tp_add_to_totals(tp_state *state, Py_ssize_t first, Py_ssize_t count) {
    const tp_program *program = state->program;
    const tp_opcode *fold = program->fold;
    tp_values terms = state->slots[program->folded_slot];
    terms = tp_converted(terms, fold->code, count, state->rooms, state->rooms + state->piece * WIDEST);
    tp_values totals = program->total ? (tp_values){(char *)&state->total} : state->operands[program->operands - 1];
    totals.data += first * totals.step;
    if (!state->has_total && (totals.step || !first)) {
        const tp_number zero = {0};
        const Py_ssize_t started = totals.step ? count : 1;
        tp_copy(totals, program->starts_at_zero ? (tp_values){(char *)&zero, 0, fold->code} : terms, started);
        if (!program->starts_at_zero) terms.data += started * terms.step, count -= started;
    }
    char *data[] = {totals.data, terms.data, totals.data};
    npy_intp steps[] = {totals.step, terms.step, totals.step};
    if (count) ((PyUFuncGenericFunction)fold->loop)(data, &count, steps, fold->data);
}

/* Works out `count` elements, from `first` on, of the row that the operands point to. */
static int tp_run_piece(tp_state *state, Py_ssize_t first, Py_ssize_t count, tp_fault *fault) {
    const tp_program *program = state->program;
    char *room = state->rooms + 4 * state->piece * WIDEST;
    const Py_ssize_t last_store = 2 * program->stores - 2;
    for (Py_ssize_t at = 0; at < program->instructions; ++at) {
        const tp_instruction *work = &state->code[at];
        const tp_opcode *opcode = work->opcode;
        tp_values out = {room, tp_sizes[opcode->code], opcode->code}, in[3] = {0};
        if (opcode->kind == TP_READ || opcode->kind == TP_RAMP) {
            tp_values operand = state->operands[work->operand];
            operand.data += first * operand.step, operand.code = opcode->code;
            if (IS_IN_PLACE(opcode)) out = operand;
            else if (opcode->kind == TP_READ) BY_SIZE(out.step, EACH AT(T, out) = (&AT(T, operand))[AT(int64_t, state->slots[work->slots[0]])])
            else EACH ((int64_t *)room)[i] = (int64_t)operand.data + i * operand.step;
            state->slots[at] = out;
        } else {
            int varies = 0;
            for (int input = 0; input < opcode->inputs; ++input) {
                const int slot = work->slots[input], code = opcode->input_codes[input];
                in[input] = slot < 0 ? (tp_values){(char *)&work->numbers[input], 0, code}
                                     : tp_converted(state->slots[slot], code, count, state->rooms + input * state->piece * WIDEST,
                                                    state->rooms + 3 * state->piece * WIDEST);
                varies |= in[input].step != 0;
            }
            /* The last instruction writes straight to its place, as nothing reads the operands after it. */
            if (varies && at == program->instructions - 1 && last_store >= 0 && state->stores[last_store] == at && opcode->kind != TP_COMPLEX) {
                const tp_values place = state->operands[state->stores[last_store + 1]];
                if (place.step) out.data = place.data + first * place.step, out.step = place.step;
            }
            if (tp_apply(work, in, out, varies ? count : 1, fault)) return 1;
            state->slots[at] = (tp_values){out.data, varies ? out.step : 0, out.code};
        }
        if (!IS_IN_PLACE(opcode)) room += state->piece * tp_sizes[opcode->code];
    }
    if (program->fold) tp_add_to_totals(state, first, count);
    for (Py_ssize_t at = 0; at <= last_store; at += 2) {
        const tp_values values = state->slots[state->stores[at]];
        tp_values place = state->operands[state->stores[at + 1]];
        place.data += first * place.step;
        if (place.data != values.data || place.step != values.step) tp_copy(place, values, count);
    }
    return 0;
}

/* Whether its instructions, unlike ramps and shifted reads, do not depend on where an operand's elements lie. */
static int tp_can_join_rows(const tp_state *state) {
    for (Py_ssize_t at = 0; at < state->program->instructions; ++at) {
        const tp_opcode *opcode = state->code[at].opcode;
        if (opcode->kind == TP_RAMP || (opcode->kind == TP_READ && opcode->inputs)) return 0;
    }
    return !state->program->fold;
}

/* Works out several short rows as one piece, on packed copies of their operands, since an instruction takes as long to
   start as to go through such a row. `row_steps` leads from one row to the next, and has a gap between operands. */
static int tp_run_rows(tp_state *state, const Py_ssize_t *row_steps, Py_ssize_t rows, Py_ssize_t length, char *room, tp_fault *fault) {
    const tp_program *program = state->program;
    const Py_ssize_t gap = 1 + program->loops, size = JOINED * WIDEST + 64;
    tp_values *const given = state->operands, *const packed = (tp_values *)(room + program->operands * size);
    memcpy(packed, given, program->operands * sizeof *given);
#define MOVE_ROWS(at, dtype, copy)                                                               \
    if (row_steps[at * gap] != length * given[at].step) {                                        \
        tp_values far = given[at], near = packed[at] = (tp_values){room + at * size, tp_sizes[dtype], dtype}; \
        far.code = dtype;                                                                        \
        for (Py_ssize_t row = 0; row < rows; ++row, far.data += row_steps[at * gap], near.data += length * near.step) copy; \
    }
    for (Py_ssize_t at = 0; at < 2 * program->stores; at += 2)
        MOVE_ROWS(state->stores[at + 1], state->code[state->stores[at]].opcode->code, break)
    for (const tp_instruction *work = state->code; work < state->code + program->instructions; ++work)
        if (work->opcode->kind == TP_READ) MOVE_ROWS(work->operand, work->opcode->code, tp_copy(near, far, length))
    state->operands = packed;
    const int has_failed = tp_run_piece(state, 0, rows * length, fault);
    state->operands = given;
    for (Py_ssize_t at = 0; at < 2 * program->stores && !has_failed; at += 2)
        MOVE_ROWS(state->stores[at + 1], state->code[state->stores[at]].opcode->code, tp_copy(far, near, length))
    return has_failed;
}

/* `scratch` has TP_SCRATCH_BYTES. Returns true on a fault. It needs no GIL. */
static int tp_interpret(const tp_program *program, char *scratch, tp_fault *fault) {
    const Py_ssize_t loops = program->loops, *lengths = (Py_ssize_t *)(program + 1), *operands = lengths + loops;
    tp_state state = {program, .stores = operands + program->operands * (1 + loops)};
    state.code = (tp_instruction *)(state.stores + 2 * program->stores);
    state.operands = (tp_values *)scratch;
    state.slots = state.operands + program->operands;
    state.rooms = (char *)(((uintptr_t)(state.slots + program->instructions) + 63) & -64);

    Py_ssize_t inner = loops - 1, counters[64], bytes = 4 * WIDEST;
    for (Py_ssize_t loop = 0; loop < loops; ++loop) {
        counters[loop] = 0;
        if (lengths[loops - 1] < SHORT_ROW && lengths[loop] > lengths[inner]) inner = loop;
    }
    for (Py_ssize_t at = 0; at < program->instructions; ++at)
        if (!IS_IN_PLACE(state.code[at].opcode)) bytes += tp_sizes[state.code[at].opcode->code];
    /* NumPy's sum is more exact over a long piece, and a plain copy is quicker. */
    Py_ssize_t piece = program->fold || bytes == 4 * WIDEST ? lengths[inner] : Py_MIN(lengths[inner], PIECE);
    piece = (piece + 15) & -16;
    if (piece * bytes > scratch + TP_SCRATCH_BYTES - state.rooms && (program->fold || bytes > 4 * WIDEST))
        piece = (scratch + TP_SCRATCH_BYTES - state.rooms) / bytes & -16;
    state.piece = program->fold || bytes > 4 * WIDEST ? piece : 0;
    const Py_ssize_t outer = loops - 1 - (inner == loops - 1);
    const int joins = outer >= 0 && lengths[inner] <= JOINED_ROW && lengths[outer] > 2 && state.piece && tp_can_join_rows(&state) &&
                      JOINED * (bytes + 2 * WIDEST * program->operands) < scratch + TP_SCRATCH_BYTES - state.rooms;
    if (joins) state.piece = JOINED;

    for (Py_ssize_t at = 0; at < program->operands; ++at)
        state.operands[at] = (tp_values){(char *)operands[at * (1 + loops)], operands[at * (1 + loops) + 1 + inner]};
    for (Py_ssize_t loop = 0; loop >= 0;) {
        state.has_total = 0;
        for (loop = 0; program->fold && loop < loops; ++loop)
            state.has_total |= counters[loop] && (program->total || !state.stores[loop - loops]);  /* the last operand's steps */
        const Py_ssize_t rows = joins ? Py_MIN(JOINED / lengths[inner], lengths[outer] - counters[outer]) : 1;
        if (joins && tp_run_rows(&state, operands + 1 + outer, rows, lengths[inner], state.rooms + JOINED * bytes, fault)) return 1;
        for (Py_ssize_t first = 0; first < lengths[inner] && !joins; first += piece)
            if (tp_run_piece(&state, first, Py_MIN(piece, lengths[inner] - first), fault)) return 1;
        for (loop = loops - 1; loop >= 0; --loop) {
            if (loop == inner) continue;
            const Py_ssize_t done = loop == outer ? rows : 1;
            const int has_ended = (counters[loop] += done) == lengths[loop];
            for (Py_ssize_t at = 0; at < program->operands; ++at)
                state.operands[at].data += operands[at * (1 + loops) + 1 + loop] * (has_ended ? done - lengths[loop] : done);
            if (!has_ended) break;
            counters[loop] = 0;
        }
    }
    if (program->fold && program->total) {
        tp_number result, spare;
        const tp_values total = {(char *)&state.total, 0, program->fold->code};
        memcpy(program->total, tp_converted(total, program->total_code, 1, (char *)&result, (char *)&spare).data, tp_sizes[program->total_code]);
    }
    return 0;
}
