#include "daemon/encode/host_fallback.h"

#include "common/array/pitched.h"
#include "daemon/base.h"

typedef struct source {
    const backend *gpus;
    int device;
} source;

static gstage_status transfer(void *context, const gstage_transfer *rows, gstage_error *error) {
    const source *from = context;
    return from->gpus->api->transfer(from->gpus->state, from->device, rows, error);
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
    TRY(backend_encode_tile(host, &dense, error));
    tile->range = dense.range;
    tile->has_checksum = false;
    tile->chunk = dense.chunk;
    tile->chunk_size = dense.chunk_size;
    return GSTAGE_OK;
}

/* Gives back the room that the GPU took before it failed. */
static void sink_empty(gstage_sink *sink) {
    for (; sink->current; sink->current--)
        sink->extents[sink->current].used = 0;
    sink->extents[0].used = 0;
}

gstage_status host_fallback_encode(const backend *gpus, const backend *host, gstage_job *job,
                                   gstage_error *error) {
    gstage_tile *tiles = job->tiles;
    for (size_t i = 0; i < job->tile_count; i++)
        if (tiles[i].sink)
            sink_empty(tiles[i].sink);
    char *staging = must_allocate(GSTAGE_TILE_BYTES);
    gstage_status status = GSTAGE_OK;
    for (size_t i = 0; i < job->tile_count && !status; i++)
        status = encode_tile(&(source){gpus, job->device}, host, &tiles[i], staging, error);
    free(staging);
    return status;
}
