/* Copies a tile's elements into a strided array as they are decoded, a stretch at a time. */
#ifndef COMMON_ARRAY_SCATTER_H
#define COMMON_ARRAY_SCATTER_H

#include "common/array/copy.h"
#include "common/simd/stream.h"

/* All zero but for `tails.places` and `tails.capacity` is the start. The other fields are private.
 */
typedef struct scatter {
    stream_tails tails;
    strided_copy whole;
    bool streams;
    /* Where the next element goes, while it streams. */
    size_t done, row_bytes, in_row;
    uint64_t index[GSTAGE_MAX_DIMS];
    char *row;
} scatter;

/* Starts a tile, of which `whole` has all but the source. A tile is cheapest right after the one
 * before it along the last axis. Returns the size of stretch that is best, or 0 for a large one. */
size_t scatter_begin(scatter *s, const strided_copy *whole);

/* Takes the tile's next elements. `context` is the scatter, so this can be a chunk_sink's. */
void scatter_take(void *context, const void *values, size_t first, size_t count);

/* The tiles so far are complete, and other threads can see them, only after this. */
void scatter_finish(scatter *s);

#endif
