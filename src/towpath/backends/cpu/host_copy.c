/* Copies a column-major matrix with stores that bypass the cache, so the destination is not read first. */

#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <immintrin.h>
#endif

typedef long long i64;
typedef void (*share)(void (*)(void *, i64), void *, i64);

enum { LINE = 64, CHUNK = 1 << 18, AHEAD = 2048 };
enum { UPPER, LOWER, WHOLE };

/* In bytes, but for the number of columns. */
typedef struct { char *into; const char *from; i64 into_pitch, from_pitch, height, columns, element, part; } matrix;

static void copy_line(char *into, const char *from) {
#if defined(__AVX512F__)
    _mm512_stream_si512((void *)into, _mm512_loadu_si512(from));
#elif defined(__SSE2__)
    for (int at = 0; at < LINE; at += 16) _mm_stream_si128((void *)(into + at), _mm_loadu_si128((void *)(from + at)));
#else
    memcpy(into, from, LINE);
#endif
}

static void copy_bytes(char *into, const char *from, i64 count) {
    i64 at = -(uintptr_t)into % LINE;
    if (at > count) at = count;
    memcpy(into, from, at);
    for (; at + LINE <= count; at += LINE) {
        __builtin_prefetch(from + at + AHEAD, 0, 2);
        copy_line(into + at, from + at);
    }
    memcpy(into + at, from + at, count - at);
}

/* Chunks count bytes as if the columns were packed, so that a few long ones are shared too. */
static void copy_chunk(void *shared, i64 chunk) {
    const matrix *m = shared;
    i64 first = chunk * CHUNK;
    for (i64 column = first / m->height; column < m->columns && column * m->height < first + CHUNK; ++column) {
        i64 start = first - column * m->height, stop = start + CHUNK;
        i64 top = m->part == LOWER ? column * m->element : 0;
        i64 bottom = m->part == UPPER ? (column + 1) * m->element : m->height;
        if (start < top) start = top;
        if (stop > bottom) stop = bottom;
        if (start < stop)
            copy_bytes(m->into + column * m->into_pitch + start, m->from + column * m->from_pitch + start, stop - start);
    }
#ifdef __SSE2__
    _mm_sfence();
#endif
}

void tp_copy(share among_threads, matrix *m) {
    among_threads(copy_chunk, m, (m->height * m->columns + CHUNK - 1) / CHUNK);
}
