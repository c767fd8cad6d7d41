/* A job that its GPU could not encode is copied out tile by tile, and encoded on the host. That
 * works unless the error has ruined the daemon's context, and with it the way to the arena. */
#include "daemon/encode/encoder.h"

#include "common/array/pitched.h"

static gstage_status transfer(void *gpu, const gstage_transfer *rows, gstage_error *error) {
    const engine *on = gpu;
    return on->api->transfer(on->state, on->device, rows, error);
}

/* `room` holds any tile. */
static gstage_status rescue_tile(engine *gpu, const engine *host, gstage_tile *tile, char *room,
                                 gstage_error *error) {
    strided_copy copy = {.to = room,
                         .from = tile->data,
                         .element_size = gstage_type_size(tile->type),
                         .ndim = tile->ndim};
    gstage_tile dense = *tile;
    dense.data = room;
    uint64_t elements = 1;
    for (int axis = tile->ndim - 1; axis >= 0; elements *= tile->count[axis--]) {
        dense.pitch[axis] = elements;
        copy.count[axis] = tile->count[axis];
        copy.to_strides[axis] = (int64_t)(elements * copy.element_size);
        copy.from_strides[axis] = (int64_t)(tile->pitch[axis] * copy.element_size);
    }
    TRY(copy_by_pitches(copy, &(pitched_copier){transfer, NULL, gpu}, error));
    TRY(host->api->encode(host->state,
                          &(gstage_job){.device = -1, .tiles = &dense, .tile_count = 1}, error));
    tile->range = dense.range;
    tile->chunk = dense.chunk;
    tile->chunk_size = dense.chunk_size;
    return GSTAGE_OK;
}

/* A job's sink is its own, so all that it holds is what the GPU took before it failed. */
static void sink_empty(gstage_sink *sink) {
    for (; sink->current; sink->current--)
        sink->extents[sink->current].used = 0;
    sink->extents[0].used = 0;
}

gstage_status job_rescue(encode_job *job, gstage_error *error) {
    gstage_tile *tiles = job->work.tiles;
    for (size_t i = 0; i < job->work.tile_count; i++)
        if (tiles[i].sink)
            sink_empty(tiles[i].sink);
    char *room = must_allocate(GSTAGE_TILE_BYTES);
    gstage_status status = GSTAGE_OK;
    for (size_t i = 0; i < job->work.tile_count && !status; i++)
        status = rescue_tile(job->engine, &job->owner->engines[0], &tiles[i], room, error);
    free(room);
    return status;
}
