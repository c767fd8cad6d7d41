/* The format of the bounded codec, and the arithmetic that every decoder shares. This header
 * compiles as C and inside kernels. docs/encoding.md describes the bytes. */
#ifndef COMMON_CODEC_BOUNDED_H
#define COMMON_CODEC_BOUNDED_H

#include "common/codec/chunk_header.h"

#include <gstage/types.h>
#include <string.h>

enum {
    BOUNDED_GROUP = 8, /* numbers that share a class */
    BOUNDED_MOST_COMPONENTS = 8,
    BOUNDED_PIECE = 16384, /* bytes of a stream in one Zstandard block */
    BOUNDED_MOST_PIECES = 80,
    BOUNDED_HEADER_AT = 49, /* where a chunk has its bounded_header, uncompressed */
};

/* The room that each residual of a group takes. */
enum { BOUNDED_ZERO, BOUNDED_NIBBLE, BOUNDED_BYTE, BOUNDED_WIDE };

/* The streams of the payload, in their order. */
enum {
    BOUNDED_STREAM_HEADER,
    BOUNDED_STREAM_CLASSES,
    BOUNDED_STREAM_NIBBLES,
    BOUNDED_STREAM_BYTES,
    BOUNDED_STREAM_WIDE, /* the first of eight byte planes */
    BOUNDED_STREAM_POSITIONS = BOUNDED_STREAM_WIDE + 8,
    BOUNDED_STREAM_VALUES,
    BOUNDED_STREAMS,
};

/* A number is a real element, or one part of a complex one. A tile's numbers form an array of the
 * shape (any, depth, rows, row, components). */
typedef struct bounded_header {
    double step;
    int64_t base;  /* is added to the sums of the residuals */
    int64_t hole;  /* the integer that stands for `mark`; the others step over it */
    uint64_t mark; /* the bits of a number, as is the next field */
    uint64_t fill; /* no integer but the hole turns into this */
    uint32_t depth, rows, row;
    uint32_t groups[3];  /* how many have the classes NIBBLE, BYTE and WIDE */
    uint32_t exceptions; /* numbers that are kept as they are, with their positions */
    uint8_t orders[3];   /* of the differences along depth (up to 1), rows and row (up to 2) */
    uint8_t components;
    uint8_t wide_planes;
    uint8_t type; /* the gstage_type of a number */
    uint8_t zeros[6];
} bounded_header;

/* Other chunks of a bounded slab are plain ones, whose elements have two bytes at least. */
CODEC_FUNCTION bool chunk_is_bounded(const chunk_header *header) {
    return header->element_size == 1;
}

/* Sets the shape for a box of elements, each of `parts` numbers. Axes of length 1 are left out, and
 * short last axes count as components, as that of N x 3 does. */
static inline void bounded_set_shape(bounded_header *header, int ndim, const uint32_t *count,
                                     uint32_t parts) {
    uint32_t components = parts;
    uint32_t lengths[3] = {1, 1, 1};
    for (int axis = ndim - 1, found = 0; axis >= 0 && found < 3; axis--) {
        if (!found && components * count[axis] <= BOUNDED_MOST_COMPONENTS)
            components *= count[axis];
        else if (count[axis] > 1)
            lengths[found++] = count[axis];
    }
    header->depth = lengths[2];
    header->rows = lengths[1];
    header->row = lengths[0];
    header->components = (uint8_t)components;
}

/* Returns 0 for a type that is not that of a number. */
CODEC_FUNCTION uint32_t bounded_number_size(uint32_t type) {
    if (type == GSTAGE_FLOAT16 || type == GSTAGE_BFLOAT16)
        return 2;
    return type == GSTAGE_FLOAT32 ? 4 : type == GSTAGE_FLOAT64 ? 8 : 0;
}

CODEC_FUNCTION uint32_t bounded_group_count(uint32_t numbers) {
    return (numbers + BOUNDED_GROUP - 1) / BOUNDED_GROUP;
}

CODEC_FUNCTION uint32_t bounded_most_exceptions(uint32_t numbers) {
    return numbers / 8;
}

/* The classes are padded to an odd size, and all other sizes are even. So a reader that does not
 * know this codec cannot mistake a payload for an array of floats. */
CODEC_FUNCTION uint32_t bounded_stream_size(const bounded_header *header, uint32_t numbers,
                                            int stream) {
    switch (stream) {
    case BOUNDED_STREAM_HEADER:
        return sizeof *header;
    case BOUNDED_STREAM_CLASSES:
        return (bounded_group_count(numbers) + 3) / 4 | 1;
    case BOUNDED_STREAM_NIBBLES:
        return header->groups[0] * (BOUNDED_GROUP / 2);
    case BOUNDED_STREAM_BYTES:
        return header->groups[1] * BOUNDED_GROUP;
    case BOUNDED_STREAM_POSITIONS:
        return header->exceptions * 4;
    case BOUNDED_STREAM_VALUES:
        return header->exceptions * bounded_number_size(header->type);
    default:
        return stream - BOUNDED_STREAM_WIDE < header->wide_planes
                   ? header->groups[2] * BOUNDED_GROUP
                   : 0;
    }
}

/* With BOUNDED_STREAMS, this is the size of the payload. */
CODEC_FUNCTION uint32_t bounded_stream_start(const bounded_header *header, uint32_t numbers,
                                             int stream) {
    uint32_t start = 0;
    for (int earlier = 0; earlier < stream; earlier++)
        start += bounded_stream_size(header, numbers, earlier);
    return start;
}

/* Whether a header may be that of a tile of this size, which is 1 MiB at most. An encoder makes a
 * plain chunk if it may not. A decoder has still to check that the classes add up to `groups`, and
 * that each exception lies in the tile. */
CODEC_FUNCTION bool bounded_header_is_valid(const bounded_header *header, uint32_t tile_bytes) {
    uint32_t size = bounded_number_size(header->type);
    if (!size || tile_bytes % size)
        return false;
    uint32_t numbers = tile_bytes / size;
    uint64_t plane = (uint64_t)header->rows * header->row;
    uint64_t volume = plane * header->depth * header->components;
    uint64_t stored = (uint64_t)header->groups[0] + header->groups[1] + header->groups[2];
    return plane <= numbers && header->components <= BOUNDED_MOST_COMPONENTS && volume &&
           volume <= numbers && numbers % (uint32_t)volume == 0 && header->orders[0] <= 1 &&
           header->orders[1] <= 2 && header->orders[2] <= 2 &&
           stored <= bounded_group_count(numbers) && header->wide_planes <= (size == 8 ? 8 : 4) &&
           header->exceptions <= bounded_most_exceptions(numbers) &&
           bounded_stream_start(header, numbers, BOUNDED_STREAMS) < tile_bytes;
}

/* What an integer turns into if it would become the fill value: the next number away from zero,
 * or for a fill value of zero the smallest normal number. */
CODEC_FUNCTION uint64_t bounded_stand_in(uint32_t type, uint64_t fill) {
    int fraction_bits = type == GSTAGE_FLOAT16    ? 10
                        : type == GSTAGE_BFLOAT16 ? 7
                        : type == GSTAGE_FLOAT32  ? 23
                                                  : 52;
    return fill ? fill + 1 : (uint64_t)1 << fraction_bits;
}

/* The bits of a number, from those of the float or double that it was computed as. A 16-bit type
 * holds the value exactly, as zero or a normal number, because its step is a power of two. */
CODEC_FUNCTION uint32_t bounded_narrow32(uint32_t bits, uint32_t type) {
    if (type == GSTAGE_FLOAT16)
        return (bits >> 16 & 0x8000) | (bits ? ((bits >> 13) - (112 << 10)) & 0x7fff : 0);
    return type == GSTAGE_BFLOAT16 ? bits >> 16 : bits;
}

CODEC_FUNCTION uint64_t bounded_narrow64(uint64_t bits, uint32_t type) {
    (void)type;
    return bits;
}

/* The sum of one of these and a small integer has that integer in its low bits. */
#define BOUNDED_MAGIC32 0x4B400000U         /* 1.5 * 2^23 */
#define BOUNDED_MAGIC64 0x4338000000000000U /* 1.5 * 2^52 */

/* Defines these for 32 and 64 bits, with the width at the end of each name:
 *
 *   bounded_zigzag     maps the residuals 0, -1, 1, -2 ... to 0, 1, 2, 3 ...
 *   bounded_unzigzag   maps them back.
 *   bounded_grid       holds a header's constants in the types that bounded_restore computes in.
 *   bounded_restore    gives the bits of a number, from the sum of its residuals. Its `type` is the
 *                      header's, and should be a constant. Only the multiplication rounds, and no
 *                      compiler can fuse it with anything, so all processors give the same bits. */
#define BOUNDED_DEFINE(W, Real)                                                                    \
    CODEC_FUNCTION uint##W##_t bounded_zigzag##W(uint##W##_t residual) {                           \
        return residual << 1 ^ (0 - (residual >> ((W) - 1)));                                      \
    }                                                                                              \
    CODEC_FUNCTION uint##W##_t bounded_unzigzag##W(uint##W##_t code) {                             \
        return code >> 1 ^ (0 - (code & 1));                                                       \
    }                                                                                              \
    typedef struct bounded_grid##W {                                                               \
        Real step;                                                                                 \
        uint##W##_t base, hole, mark, fill, stand_in;                                              \
    } bounded_grid##W;                                                                             \
    CODEC_FUNCTION bounded_grid##W bounded_grid_of##W(const bounded_header *header) {              \
        bounded_grid##W grid = {                                                                   \
            (Real)header->step,        (uint##W##_t)header->base,                                  \
            (uint##W##_t)header->hole, (uint##W##_t)header->mark,                                  \
            (uint##W##_t)header->fill, (uint##W##_t)bounded_stand_in(header->type, header->fill)}; \
        return grid;                                                                               \
    }                                                                                              \
    CODEC_FUNCTION uint##W##_t bounded_restore##W(bounded_grid##W grid, uint##W##_t sum,           \
                                                  uint32_t type) {                                 \
        uint##W##_t integer = sum + grid.base;                                                     \
        uint##W##_t magic_bits = BOUNDED_MAGIC##W;                                                 \
        uint##W##_t bits = magic_bits + integer - ((int##W##_t)integer > (int##W##_t)grid.hole);   \
        Real magic;                                                                                \
        Real value;                                                                                \
        memcpy(&magic, &magic_bits, sizeof magic);                                                 \
        memcpy(&value, &bits, sizeof value);                                                       \
        value = (value - magic) * grid.step;                                                       \
        memcpy(&bits, &value, sizeof bits);                                                        \
        bits = bounded_narrow##W(bits, type);                                                      \
        bits = bits == grid.fill ? grid.stand_in : bits;                                           \
        return integer == grid.hole ? grid.mark : bits;                                            \
    }

BOUNDED_DEFINE(32, float)
BOUNDED_DEFINE(64, double)

#endif
