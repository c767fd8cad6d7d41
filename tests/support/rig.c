#include "tests/support/rig.h"

#include "common/codec/chunk_header.h"
#include "common/error.h"
#include "common/os/plugin.h"
#include "common/os/shared_memory.h"

#include <sys/mman.h>

gstage_status rig_open(rig *r, const char *backend, size_t arena_size, gstage_error *error) {
    char name[64];
    snprintf(name, sizeof name, "backend_%s", backend);
    *r = (rig){.arena = {.size = round_up(arena_size, GSTAGE_ARENA_GRAIN)}};
    TRY(plugin_load(name, "gstage_backend", GSTAGE_BACKEND_VERSION, (const void **)&r->api, error));
    r->setup.store_size = 2 * r->arena.size;
    r->setup.store = shared_memory_map(-1, r->setup.store_size, PROT_READ | PROT_WRITE);
    if (!r->setup.store)
        return FAIL_MEMORY(error);
    int count = 0;
    TRY(r->api->open(&r->setup, &r->state, r->devices, &count, error));
    if (!r->api->create_arena) {
        r->device = -1;
        r->arena.data = aligned_alloc(4096, r->arena.size);
        return r->arena.data ? GSTAGE_OK : FAIL_MEMORY(error);
    }
    if (!count || r->devices[0].unusable[0])
        return FAIL(error, GSTAGE_NOT_FOUND, "no usable GPU: %s", r->devices[0].unusable);
    TRY(r->api->create_arena(r->state, 0, &r->arena, error));
    return gpu_for_stream(NULL, NULL, &r->access, error);
}

void rig_close(rig *r) {
    if (r->scratch.size)
        r->api->destroy_arena(r->state, 0, &r->scratch);
    if (r->access.api)
        r->api->destroy_arena(r->state, 0, &r->arena);
    else
        free(r->arena.data);
    r->api->close(r->state);
    munmap(r->setup.store, r->setup.store_size);
    free(r->tiles.items);
}

gstage_status rig_upload(rig *r, size_t offset, const void *data, size_t size,
                         gstage_error *error) {
    strided_copy copy = {(char *)r->arena.data + offset, data, 1, 1, {size}, {1}, {1}, false};
    if (!r->access.api) {
        copy_run(&copy);
        return GSTAGE_OK;
    }
    TRY(r->access.api->copy(0, NULL, &copy, error));
    return r->access.api->wait(0, NULL, error);
}

void rig_add_array(rig *r, size_t offset, const gstage_array *array, const gstage_tile *like,
                   uint64_t *tile) {
    tiling_choose(array->ndim, array->count, gstage_type_size(array->type),
                  offset + box_volume(array->ndim, array->count) * gstage_type_size(array->type),
                  gstage_tile_codec(like) == GSTAGE_CODEC_NONE &&
                      like->operation != GSTAGE_OP_FINITE_RANGE,
                  tile);
    for (uint64_t i = 0; i < tiling_count(array->ndim, array->count, tile); i++) {
        gstage_tile next = tiling_tile((char *)r->arena.data + offset, array->type, array->ndim,
                                       array->count, tile, i);
        next.operation = like->operation;
        next.codec = like->codec;
        next.error_bound = like->error_bound;
        next.relative_bound = like->relative_bound;
        next.block = offset;
        next.has_fill = like->has_fill;
        next.fill = like->fill;
        if (!VECTOR_PUSH(&r->tiles, next))
            abort();
    }
}

static gstage_status grow_scratch(rig *r, size_t size, gstage_error *error) {
    if (size <= r->scratch.size)
        return GSTAGE_OK;
    if (r->scratch.size)
        r->api->destroy_arena(r->state, 0, &r->scratch);
    gstage_arena larger = {.size = round_up(size, GSTAGE_ARENA_GRAIN)};
    r->scratch.size = 0;
    TRY(r->api->create_arena(r->state, 0, &larger, error));
    r->scratch = larger;
    return GSTAGE_OK;
}

/* Brings a chunk from the GPU into its sink. */
static gstage_status fetch_tile(rig *r, gstage_tile *tile, gstage_error *error) {
    const void *body = tile->chunk + sizeof tile->header;
    if (gstage_tile_codec(tile) == GSTAGE_CODEC_NONE) {
        chunk_header header = chunk_header_stored((uint32_t)gstage_tile_bytes(tile),
                                                  (uint32_t)gstage_type_size(tile->type));
        memcpy(tile->header, &header, sizeof header);
        tile->chunk_size = header.chunk_size;
        body = tile->data;
    }
    tile->chunk =
        memcpy(gstage_sink_take(tile->sink, tile->chunk_size), tile->header, sizeof tile->header);
    gstage_transfer transfer = {.to = tile->chunk + sizeof tile->header,
                                .from = body,
                                .size = tile->chunk_size - sizeof tile->header};
    return r->api->fetch(r->state, 0, &transfer, 1, error);
}

/* Encodes and fetches as many of the job's tiles as the scratch memory holds, and at least one. */
static gstage_status encode_on_gpu(rig *r, gstage_job *job, size_t scratch_limit,
                                   gstage_error *error) {
    static gstage_operation operations[GSTAGE_JOB_TILES];
    size_t count = 0;
    size_t needed = 0;
    for (; count < min_u64(job->tile_count, GSTAGE_JOB_TILES) && needed < scratch_limit; count++) {
        gstage_tile *tile = &job->tiles[count];
        operations[count] = tile->operation;
        if (gstage_tile_makes_chunk(tile) && gstage_tile_codec(tile) == GSTAGE_CODEC_NONE)
            tile->operation = GSTAGE_OP_RANGE;
        needed += r->api->scratch_needed(tile);
    }
    job->margin = count < job->tile_count ? gstage_chunk_bound(GSTAGE_TILE_BYTES) : 0;
    job->tile_count = count;
    TRY(grow_scratch(r, job->margin + needed, error));
    job->scratch = r->scratch.data;
    TRY(r->api->encode(r->state, job, error));
    for (size_t i = 0; i < count; i++) {
        job->tiles[i].operation = operations[i];
        if (gstage_tile_makes_chunk(&job->tiles[i]))
            TRY(fetch_tile(r, &job->tiles[i], error));
    }
    return GSTAGE_OK;
}

gstage_status rig_encode(rig *r, size_t extent_size, size_t scratch_limit, double *device_seconds,
                         gstage_error *error) {
    if (!r->tiles.items)
        return FAIL(error, GSTAGE_INVALID, "there are no tiles to encode");
    gstage_extent *extents = calloc(r->tiles.count + 1, sizeof *extents);
    if (!extents)
        return FAIL_MEMORY(error);
    gstage_sink sink = {extents, 0};
    gstage_extent *last = extents;
    last->data = r->setup.store;
    VECTOR_EACH (tile, &r->tiles) {
        size_t bound = gstage_chunk_bound(gstage_tile_bytes(tile));
        if (last->size && last->size + bound > extent_size) {
            last[1].data = last->data + last->size;
            last++;
        }
        last->size += bound;
        tile->sink = &sink;
    }
    gstage_status status = GSTAGE_OK;
    *device_seconds = 0;
    for (size_t done = 0; done < r->tiles.count && !status;) {
        gstage_job job = {.device = r->device,
                          .tiles = r->tiles.items + done,
                          .tile_count = r->tiles.count - done};
        status = r->api->fetch ? encode_on_gpu(r, &job, scratch_limit, error)
                               : r->api->encode(r->state, &job, error);
        *device_seconds += job.device_seconds;
        done += job.tile_count;
    }
    free(extents);
    return status;
}
