/* Decodes Zstandard's Huffman streams (RFC 8878, section 4.2).
 *
 * A symbol cannot be looked up before the length of the one before it is known. So the speed comes
 * from working on many streams at once, which is possible where they share a code. */
#ifndef COMMON_CODEC_HUFFMAN_H
#define COMMON_CODEC_HUFFMAN_H

#include "common/simd/huffman_lanes.h"

enum { HUFFMAN_LONGEST_TREE = 129 };

/* The description of a code, as a private copy. */
typedef struct huffman_tree {
    size_t size;
    uint8_t bytes[HUFFMAN_LONGEST_TREE];
} huffman_tree;

bool huffman_take_tree(stretch *from, huffman_tree *tree);

/* False if the description is malformed. */
bool huffman_build(const huffman_tree *tree, huffman_code *code);

/* Fills in a stream that is to give `count` symbols. False if it has no end mark. */
bool huffman_open(stretch bytes, uint8_t *to, size_t count, huffman_stream *stream);

/* Decodes the streams, and uses them up. They lie in one buffer, at least BITS_MARGIN bytes after
 * `base`. Returns false if one of them is not as long as its symbols. */
bool huffman_decode(huffman_code *code, const uint8_t *base, huffman_stream *streams, size_t count,
                    read_ahead *ahead);

#endif
