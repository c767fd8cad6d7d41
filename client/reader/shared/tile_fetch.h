/* A read as plain data: the caller's arrays, and the tiles that fill them. The index lists the
 * tiles, a transport brings them, and the decoder places them. */
#ifndef READER_SHARED_TILE_FETCH_H
#define READER_SHARED_TILE_FETCH_H

#include "client/reader/shared/slab.h"
#include "common/os/gpu.h"
#include "common/wire/protocol.h"

/* One checked request: a selection of a variable, and the array that receives it. */
typedef struct read_target {
    gstage_type type;
    int ndim;
    uint64_t start[GSTAGE_MAX_DIMS], stride[GSTAGE_MAX_DIMS], count[GSTAGE_MAX_DIMS];
    char *data;
    int64_t strides[GSTAGE_MAX_DIMS]; /* of `data`, in bytes */
    gpu_access access;
    bool past_cache; /* the read is so large that its stores should bypass the CPU's cache */
} read_target;

/* A tile of which a target wants at least one element. */
typedef struct tile_fetch {
    const read_target *target;
    const slab *slab;
    uint64_t tile;
    const void *asked_on; /* the connection on which a transport has requested it, or NULL */
    uint32_t cost;        /* what it takes of the decoder's budget until it is decoded */
    bool has_arrived;
    bool must_refetch; /* it could not be copied out of the daemon's memory */
} tile_fetch;

typedef VECTOR(tile_fetch) tile_fetch_list;

/* Finds the destination's indices whose elements lie in a box of the variable. False if none do. */
bool read_target_select(const read_target *t, const box *place, box *result);

/* The box of the variable that a box of the destination spans. */
box read_target_span(const read_target *t, const box *selected);

/* A copy into a box of the destination. It has no source yet. */
strided_copy read_target_copy(const read_target *t, const box *wanted);

/* The part of its tile that a fetch wants, where its target has no strides. True if that is all. */
bool tile_fetch_part(const tile_fetch *fetch, gstage_region *part);

/* The request for a tile. `*wanted` becomes the box of the destination that the tile fills. */
fetch_request tile_fetch_request(const tile_fetch *fetch, box *wanted);

static inline size_t tile_fetch_chunk_size(const tile_fetch *fetch) {
    return slab_row(fetch->slab, fetch->tile).chunk_size;
}

#endif
