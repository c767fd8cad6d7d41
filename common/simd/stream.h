/* Copies whose results are not read soon, and so had better go past the cache: a line that is
 * written in this way is not first read from memory.
 *
 * Only whole lines can be written so, but an unaligned row shares its first and last lines with its
 * neighbours. Its tail is therefore kept back, in the hope that the row which goes on from there
 * comes soon: either next, or at the same place in the next tile. */
#ifndef COMMON_SIMD_STREAM_H
#define COMMON_SIMD_STREAM_H

#include "common/simd.h"

#include <stddef.h>
#include <stdint.h>

enum { STREAM_LINE = 64, STREAM_SHORTEST_ROW = 2 * STREAM_LINE };

/* The part of a line before `end` has yet to be written, from the end of `bytes`. */
typedef struct stream_tail {
    char *end; /* or NULL */
    char bytes[STREAM_LINE];
} stream_tail;

/* Rows take the `capacity` places in turn. The first `used` of them have been taken before. */
typedef struct stream_tails {
    stream_tail *places;
    size_t capacity, used, next;
} stream_tails;

/* `count` rows of `size` bytes. The pitches are in bytes. */
typedef struct stream_copy {
    char *to;
    const char *from;
    int64_t to_pitch, from_pitch;
    size_t size, count;
} stream_copy;

/* The result is complete only after stream_write_tails and copy_fence. */
typedef void stream_rows_function(const stream_copy *rows, stream_tails *tails);
SIMD_DECLARE(stream_rows);

typedef void stream_write_tails_function(stream_tails *tails);
SIMD_DECLARE(stream_write_tails);

#endif
