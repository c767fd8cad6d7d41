/* What the kernels of huffman_lanes.c have in common. Each lane of a kernel works on one stream. In
 * a round, every lane loads 57 bits, and makes LOOKUPS look-ups with them. The number of rounds
 * that are safe is worked out beforehand, so a kernel checks nothing. */
#ifndef COMMON_SIMD_HUFFMAN_ROUNDS_H
#define COMMON_SIMD_HUFFMAN_ROUNDS_H

#include "common/simd/huffman_lanes.h"

enum { LOOKUPS = 5, ROUND_BITS = LOOKUPS * HUFFMAN_BITS, MOST_LANES = 64 };

typedef struct lanes {
    const uint8_t *origin;    /* BITS_MARGIN bytes after the buffer's start */
    int64_t next[MOST_LANES]; /* the number of the lane's next bit, counted from the origin */
    uint8_t *to[MOST_LANES];
    read_ahead ahead;
} lanes;

typedef struct lanes_kernel {
    /* Runs a multiple of `round_grain` rounds, and no more than `most_rounds`. */
    void (*run)(const huffman_code *code, lanes *l, size_t rounds);
    size_t round_grain, most_rounds;
    size_t width, fewest_busy; /* it has this many lanes, and pays while so many have work */
    bool is_multiple;          /* a look-up may give several symbols */
} lanes_kernel;

/* Prefetches some more of what the caller will read next. */
ALWAYS_INLINE void lanes_read_ahead(lanes *l, size_t bytes) {
    if (l->ahead.next == l->ahead.end)
        return;
    const uint8_t *from = l->ahead.next->data;
#pragma GCC unroll 16
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(from + at, 0, 2);
    if (!stretch_take(l->ahead.next, bytes))
        l->ahead.next++;
}

/* The hardware does not follow so many short streams, so a kernel prefetches its lanes in turn. */
ALWAYS_INLINE void lanes_prefetch(const lanes *l, int64_t next, size_t lines) {
#pragma GCC unroll 2
    for (size_t line = 0; line < lines; line++)
        __builtin_prefetch(l->origin + (next >> 3) - HUFFMAN_AHEAD_BYTES - line * CACHE_LINE);
}

#ifdef __AVX512VBMI2__
/* These have one and two vectors of 32 lanes. */
extern const lanes_kernel huffman_one_vector, huffman_two_vectors;
#endif

#endif
