/* An array beside the part of the field that it should hold. The CPU and the GPU share this. */
#ifndef BENCH_WINDOW_H
#define BENCH_WINDOW_H

#include "common/array/copy.h"

#include <math.h>

#ifdef __CUDACC__
#define WINDOW_FUNCTION static inline __host__ __device__
#else
#define WINDOW_FUNCTION static inline
#endif

/* Elements have 4 or 8 bytes. The field is repeated without end. */
typedef struct window {
    strided_copy copy; /* `to` is the array, and `from` the start of the field; it is simplified */
    uint64_t first;    /* the byte of the repeated field at which the array starts */
    uint64_t period;   /* the bytes of the field */
    double bound;      /* how far a floating-point value may be off; 0 asks for the same bits */
    double above;      /* a floating-point value below this need not have been read; NaN for none */
} window;

/* What fills a reader's array before a read. No field has this value, which is a NaN. */
enum { WINDOW_POISON = 0xff };

/* Finds an element, counted in row-major order, in the array and in the field. */
WINDOW_FUNCTION void window_locate(const window *w, uint64_t index, char **in_array,
                                   const char **in_field) {
    uint64_t offset = w->first;
    *in_array = w->copy.to;
    for (int axis = w->copy.ndim - 1; axis >= 0; axis--) {
        uint64_t place = axis ? index % w->copy.count[axis] : index;
        index = axis ? index / w->copy.count[axis] : 0;
        *in_array += place * (uint64_t)w->copy.to_strides[axis];
        offset += place * (uint64_t)w->copy.from_strides[axis];
    }
    *in_field = w->copy.from + offset % w->period;
}

WINDOW_FUNCTION uint64_t window_bits(const window *w, const char *element) {
    return w->copy.element_size == 4 ? *(const uint32_t *)element : *(const uint64_t *)element;
}

WINDOW_FUNCTION double window_real(const window *w, const char *element) {
    return w->copy.element_size == 4 ? *(const float *)element : *(const double *)element;
}

WINDOW_FUNCTION void window_store(const window *w, char *element, uint64_t bits) {
    if (w->copy.element_size == 4)
        *(uint32_t *)element = (uint32_t)bits;
    else
        *(uint64_t *)element = bits;
}

WINDOW_FUNCTION bool window_accepts(const window *w, const char *got, const char *wanted) {
    uint64_t bits = window_bits(w, got);
    if (bits == window_bits(w, wanted))
        return true;
    if (bits == UINT64_MAX >> (64 - 8 * w->copy.element_size))
        return window_real(w, wanted) < w->above;
    return w->bound > 0 && fabs(window_real(w, got) - window_real(w, wanted)) <= w->bound;
}

#endif
