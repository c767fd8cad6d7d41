/* What the kernels of huffman_lanes.c have in common. Each lane of a kernel works on one stream. In
 * a round, every lane loads 57 bits, and makes LOOKUPS look-ups with them. The number of rounds
 * that are safe is worked out beforehand, so a kernel checks nothing. */
#ifndef COMMON_SIMD_HUFFMAN_ROUNDS_H
#define COMMON_SIMD_HUFFMAN_ROUNDS_H

#include "common/simd/huffman_lanes.h"

enum { LOOKUPS = 5, ROUND_BITS = LOOKUPS * HUFFMAN_BITS, MOST_LANES = 64, CACHE_LINE = 64 };

typedef struct lanes {
    const uint8_t *origin;    /* BITS_MARGIN bytes after the buffer's start */
    int64_t next[MOST_LANES]; /* the number of the lane's next bit, counted from the origin */
    uint8_t *to[MOST_LANES];
    const uint8_t *prefetch; /* moves on by `prefetch_step` in each round */
    size_t prefetch_step;
} lanes;

typedef struct lanes_kernel {
    /* Runs a multiple of `round_grain` rounds, and no more than `most_rounds`. */
    void (*run)(const huffman_code *code, lanes *l, size_t rounds);
    size_t round_grain, most_rounds;
    size_t width, fewest_busy; /* it has this many lanes, and pays while so many have work */
    size_t prefetch_bytes;     /* in each round */
    bool is_multiple;          /* a look-up may give several symbols */
} lanes_kernel;

ALWAYS_INLINE void lanes_prefetch(lanes *l, size_t bytes) {
#pragma GCC unroll 8
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        __builtin_prefetch(l->prefetch + at, 0, 2);
    l->prefetch += l->prefetch_step;
}

#ifdef __AVX512VBMI2__
/* These have one and two vectors of 32 lanes. */
extern const lanes_kernel huffman_one_vector, huffman_two_vectors;
#endif

#endif
