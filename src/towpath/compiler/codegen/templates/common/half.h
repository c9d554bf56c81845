/* float16, for kernels and for the compiled core. It needs no support from the C compiler, and none of CUDA's headers.
   As in NumPy, arithmetic is done in float32 and rounded. A structure, so that C cannot take its bits for an integer. */

typedef struct { unsigned short bits; } f16;

TP_FUNCTION f16 tp_half(unsigned bits) {
    f16 number = {(unsigned short)bits};
    return number;
}

#ifdef __CUDACC__

TP_FUNCTION float tp_f16_to_f32(f16 a) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(a.bits));
    return wide;
}

TP_FUNCTION f16 tp_f32_to_f16(float a) {
    unsigned short bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(a));
    return tp_half(bits);
}

#else

/* Both work out every case and then choose, so that loops can use vectors. The exponents' biases differ by 112. */
TP_FUNCTION float tp_f16_to_f32(f16 a) {
    const int size = a.bits & 0x7fff;
    union { float number; unsigned bits; } wide = {size * 0x1p-24f};
    wide.bits = size < 0x400 ? wide.bits : (unsigned)(size + (size < 0x7c00 ? 112 << 10 : 224 << 10)) << 13;
    wide.bits |= (unsigned)(a.bits & 0x8000) << 16;
    return wide.number;
}

TP_FUNCTION f16 tp_f32_to_f16(float a) {
    union { float number; unsigned bits; } given = {a}, small;
    const int size = small.bits = given.bits & 0x7fffffff;
    small.number += 0.5f;  /* whose last place is that of a subnormal float16 */
    const int normal = (size - (112 << 23) + 0xfff + (size >> 13 & 1)) >> 13;  /* Ties go to even. */
    const int finite = size < 113 << 23 ? (int)small.bits - (126 << 23) : normal < 0x7c00 ? normal : 0x7c00;
    return tp_half((size > 0x7f800000 ? 0x7e00 : finite) | (given.bits >> 16 & 0x8000));
}

#endif

/* Gathers the bits that a float32 would drop into one that it keeps, so that the number is rounded only once. */
TP_FUNCTION f16 tp_f64_to_f16(double a) {
    union { double number; unsigned long bits; } given = {a};
    given.bits = (given.bits | ((given.bits & 0x1fffffff) + 0x1fffffff)) & ~0x1ffffffful;
    return tp_f32_to_f16((float)given.number);
}

/* Those that work on the bits. A GPU's conversions lose the sign of NaN. */
TP_FUNCTION f16 tp_negative_f16(f16 a) { return tp_half(a.bits ^ 0x8000); }
TP_FUNCTION f16 tp_copysign_f16(f16 a, f16 b) { return tp_half((a.bits & 0x7fff) | (b.bits & 0x8000)); }
TP_FUNCTION unsigned char tp_signbit_f16(f16 a) { return a.bits >> 15; }

TP_FUNCTION f16 tp_nextafter_f16(f16 a, f16 b) {
    const float from = tp_f16_to_f32(a), to = tp_f16_to_f32(b);
    if (!(from < to || from > to)) return from == to ? b : tp_half(0x7e00);
    return from == 0 ? tp_copysign_f16(tp_half(1), b) : tp_half(a.bits + ((from < to) == (from > 0) ? 1 : -1));
}

/* For float16 alone, NumPy's is the step upwards whatever the sign. */
TP_FUNCTION f16 tp_spacing_f16(f16 a) {
    const float step = tp_f16_to_f32(tp_nextafter_f16(a, tp_half(0x7c00))) - tp_f16_to_f32(a);
    return a.bits == 0xfc00 ? tp_half(0x7e00) : tp_f32_to_f16(step);
}
