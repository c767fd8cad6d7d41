#include "tests/support/rig.h"

#include "common/error.h"
#include "common/os/plugin.h"

#include <sys/mman.h>

gstage_status rig_open(rig *r, const char *backend, size_t arena_size, gstage_error *error) {
    char name[64];
    snprintf(name, sizeof name, "backend_%s", backend);
    *r = (rig){.arena = {.size = round_up(arena_size, GSTAGE_ARENA_GRAIN)}};
    TRY(plugin_load(name, "gstage_backend", GSTAGE_BACKEND_VERSION, (const void **)&r->api, error));
    r->setup.store_size = 2 * r->arena.size;
    r->setup.store =
        mmap(NULL, r->setup.store_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (r->setup.store == MAP_FAILED)
        return FAIL_MEMORY(error);
    madvise(r->setup.store, r->setup.store_size, MADV_HUGEPAGE);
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
                  gstage_tile_codec(like) == GSTAGE_CODEC_NONE, tile);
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

gstage_status rig_encode(rig *r, size_t extent_size, size_t scratch_limit, double *device_seconds,
                         gstage_error *error) {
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
    gstage_job job = {r->device, r->tiles.items, r->tiles.count, scratch_limit, 0};
    gstage_status status = r->api->encode(r->state, &job, error);
    *device_seconds = job.device_seconds;
    free(extents);
    return status;
}
