/* Updates of an element that iterations share, for every dtype. compiler/ir/atomic_updates.py chooses among these.
   T is the element's type, W the operand's, U the unsigned type of T's size, and SPACE where the element is.
   Those of integers return the old value.

   Each language adds TP_UPDATE_BY_RETRYING, TP_UPDATE_BY_LOCKING, TP_ADD_FLOATS and TP_LOCAL_SUM. With that, many sums into a
   small array are first made in a copy of it, of 2^BITS numbers of type S. `span` is how many of those its elements reach over. */

enum { TP_LOCKS = 1024 };  /* for complex numbers, which are too wide to swap */
#define TP_LOCK_OF(place) ((u64)(place) / 16 % TP_LOCKS)
#define TP_WITH_LOCKS(function, place, operand) function(place, operand)

/* Of 32 or 64 bits. */
#define TP_ADD_INTEGERS(name, SPACE, T, W, U)                                           \
    TP_FUNCTION T tp_atomic_##name(SPACE T *place, W operand) { return (T)TP_ADD((SPACE U *)place, (U)operand); }

#define TP_ADD_PARTS(name, SPACE, T, W)                                                 \
    TP_FUNCTION T tp_atomic_##name(SPACE T *place, W operand) {                         \
        return tp_complex_##T(tp_atomic_part_##name(&place->real, operand.real), tp_atomic_part_##name(&place->imag, operand.imag)); \
    }
