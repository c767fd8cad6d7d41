/* The tables and the inner loops of common/codec/huffman.h. */
#ifndef COMMON_SIMD_HUFFMAN_LANES_H
#define COMMON_SIMD_HUFFMAN_LANES_H

#include "common/codec/bits.h"
#include "common/simd.h"

/* The tables are indexed by the next HUFFMAN_BITS bits of a stream. */
enum { HUFFMAN_BITS = 11, HUFFMAN_ENTRIES = 1 << HUFFMAN_BITS };

/* Streams are prefetched this far before their place. */
enum { CACHE_LINE = 64, HUFFMAN_AHEAD_BYTES = 3 * CACHE_LINE };

/* How many bits some symbols take, and how many symbols they are. */
typedef struct huffman_extent {
    uint8_t bits, count;
} huffman_extent;

typedef struct huffman_code {
    /* The symbols in the order of their codes, which has the longest first, and their number for
     * each length. */
    uint8_t sorted[256];
    uint16_t of_length[HUFFMAN_BITS + 1];
    uint8_t lengths[256];
    uint16_t next[HUFFMAN_ENTRIES]; /* the symbol in the high byte, and its length in the low one */
    /* All the symbols that the bits hold in full, or the first 8. These tables are made when they
     * are first needed. The table for n bits starts at entry 1 << n. */
    int most_in_entry; /* 0 until then */
    uint64_t symbols[2 * HUFFMAN_ENTRIES];
    huffman_extent extents[2 * HUFFMAN_ENTRIES];
} huffman_code;

typedef struct huffman_stream {
    bit_stream bits;
    uint8_t *to, *end;
} huffman_stream;

/* Memory that the caller will read next. Decoding keeps the processor busy but not its memory, so
 * it prefetches these stretches meanwhile, and uses them up. */
typedef struct read_ahead {
    stretch *next, *end;
} read_ahead;

/* Decodes all but the last few symbols of each stream, and leaves the rest in the stream. */
typedef void huffman_lanes_function(huffman_code *code, const uint8_t *base,
                                    huffman_stream *streams, size_t count, read_ahead *ahead);
SIMD_DECLARE(huffman_lanes);

#endif
