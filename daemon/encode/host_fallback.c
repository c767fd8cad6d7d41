#include "daemon/encode/host_fallback.h"

#include "common/array/pitched.h"
#include "common/codec/relative_bound.h"
#include "daemon/base.h"

typedef struct source {
    const backend *gpus;
    int device;
} source;

static gstage_status transfer(void *context, const gstage_transfer *rows, gstage_error *error) {
    const source *from = context;
    return from->gpus->api->transfer(from->gpus->state, from->device, rows, error);
}

/* A tile's range is no wider than that of its block. */
static gstage_status find_bound(const backend *host, gstage_tile *tile, gstage_error *error) {
    gstage_tile scan = {.data = tile->data,
                        .type = tile->type,
                        .operation = GSTAGE_OP_FINITE_RANGE,
                        .ndim = 1,
                        .count = {(uint32_t)gstage_tile_elements(tile)},
                        .pitch = {1},
                        .has_fill = tile->has_fill,
                        .fill = tile->fill};
    TRY(backend_encode_tile(host, &scan, error));
    tile->error_bound = relative_bound_apply(tile->error_bound, tile->relative_bound, &scan.range);
    tile->relative_bound = 0;
    if (tile->error_bound <= 0)
        tile->codec = GSTAGE_CODEC_LOSSLESS;
    return GSTAGE_OK;
}

/* `staging` is large enough for any tile. */
static gstage_status encode_tile(source *gpu, const backend *host, gstage_tile *tile, char *staging,
                                 gstage_error *error) {
    strided_copy copy = {.to = staging,
                         .from = tile->data,
                         .element_size = gstage_type_size(tile->type),
                         .ndim = tile->ndim};
    gstage_tile dense = *tile;
    dense.data = staging;
    uint64_t elements = 1;
    for (int axis = tile->ndim - 1; axis >= 0; elements *= tile->count[axis--]) {
        dense.pitch[axis] = elements;
        copy.count[axis] = tile->count[axis];
        copy.to_strides[axis] = (int64_t)(elements * copy.element_size);
        copy.from_strides[axis] = (int64_t)(tile->pitch[axis] * copy.element_size);
    }
    TRY(copy_by_pitches(copy, &(pitched_copier){transfer, NULL, gpu}, error));
    if (dense.relative_bound > 0)
        TRY(find_bound(host, &dense, error));
    TRY(backend_encode_tile(host, &dense, error));
    tile->error_bound = dense.error_bound;
    tile->range = dense.range;
    tile->moments = dense.moments;
    tile->chunk = dense.chunk;
    tile->chunk_size = dense.chunk_size;
    return GSTAGE_OK;
}

gstage_status host_fallback_encode(const backend *gpus, const backend *host, gstage_job *job,
                                   gstage_error *error) {
    gstage_tile *tiles = job->tiles;
    char *staging = must_allocate(GSTAGE_TILE_BYTES);
    gstage_status status = GSTAGE_OK;
    for (size_t i = 0; i < job->tile_count && !status; i++)
        status = encode_tile(&(source){gpus, job->device}, host, &tiles[i], staging, error);
    free(staging);
    return status;
}
