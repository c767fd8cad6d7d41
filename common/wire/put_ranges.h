/* The ranges and moments that a GPU finds while it copies a put, so that the daemon need run no
 * kernel for a slab that stays uncompressed. They leave out only NaN.
 *
 * Such a slab's tiles are stretches of its elements. Each tile has the same number of pieces, some
 * of which may be empty, and each piece has a row in a ring that the daemon sees. */
#ifndef COMMON_WIRE_PUT_RANGES_H
#define COMMON_WIRE_PUT_RANGES_H

#include <gstage/backend.h>

#define PUT_RANGE_ROWS 65536u
#define PUT_PIECE_BYTES 65536u

typedef struct put_pieces {
    uint32_t tile_bytes;
    uint32_t period_bytes; /* after this many, a tile is cut short and the next one begins */
    uint32_t tiles_in_period, pieces_in_tile;
    uint32_t count; /* of all pieces */
} put_pieces;

/* `tile` is a contiguous tiling of a slab with these counts. */
put_pieces put_pieces_of(gstage_type type, int ndim, const uint64_t *count, const uint64_t *tile);

/* A row fills a cache line, so that it crosses the bus in a single write. */
typedef struct __attribute__((aligned(64))) put_range_row {
    gstage_range range;
    gstage_moments moments;
} put_range_row;

/* What a GPU is to find. Piece n goes to rows[(first + n) % PUT_RANGE_ROWS], in pinned memory. */
typedef struct put_range_request {
    gstage_type type;
    put_pieces pieces;
    put_range_row *rows;
    uint32_t first;
} put_range_request;

/* Those of a tile, once the copy is done. */
put_range_row put_ranges_find(const put_range_request *done, uint64_t tile);

#endif
