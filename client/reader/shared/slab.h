/* A slab as the index describes it to a reader. All layers use this plain data. */
#ifndef READER_SHARED_SLAB_H
#define READER_SHARED_SLAB_H

#include "common/wire/index.h"

#include <gstage/reader.h>

/* Its spans point into the records that it was read from. */
typedef struct slab {
    char *name;
    uint32_t type, ndim, layout, rank;
    uint32_t codec; /* a codec_id, or the id of a codec from a later release */
    bool is_static;
    bool is_lost;  /* it only stands for a static variable that its daemon lacks */
    size_t daemon; /* the number that the step's index has for the daemon that holds it */
    uint64_t part, block_id, first_tile;
    uint64_t shape[GSTAGE_MAX_DIMS], tile[GSTAGE_MAX_DIMS];
    box block;
    size_t block_index; /* among the variable's blocks */
    size_t tile_index;  /* of its first tile, among the variable's tiles */
    box place;          /* in the variable */
    double error_bound;
    span records; /* its own, and those after it that describe it */
    span rows;
    span moments; /* a moment_row for each tile, or empty */
    slab_meaning meaning;
    span
        chunks; /* in a recording, a blob_ref for each tile; `part` is then the log that has them */
    size_t carried; /* 1 + the place of its first tile among those that came with the index; or 0 */
    bool located;   /* the index has brought the addresses of those tiles, and not their chunks */
} slab;

static inline uint64_t slab_tile_count(const slab *s) {
    return s->rows.size / sizeof(tile_row);
}

static inline box region_box(const gstage_region *region) {
    box place;
    memcpy(place.start, region->start, sizeof place.start);
    memcpy(place.count, region->count, sizeof place.count);
    return place;
}

/* A part of a block or tile. It keeps the range of the whole. */
static inline gstage_region region_cut(gstage_region whole, const box *part) {
    memcpy(whole.start, part->start, sizeof whole.start);
    memcpy(whole.count, part->count, sizeof whole.count);
    whole.is_block = false;
    return whole;
}

/* Each takes the number of a tile within the slab. Boxes are in the variable's coordinates. */
tile_row slab_row(const slab *s, uint64_t number);
box slab_tile_box(const slab *s, uint64_t number);
gstage_region slab_tile(const slab *s, uint64_t number);

/* The moments of the values that the tile's row counts. False if the index lacks them. */
bool slab_moments(const slab *s, uint64_t number, gstage_moments *result);

#endif
