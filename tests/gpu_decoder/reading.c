#include "tests/gpu_decoder/reading.h"

#include "common/codec/codec.h"
#include "common/error.h"

gstage_status reading_open(reading *r, rig *source, size_t offset, char *store,
                           const gstage_array *array, const gstage_tile *like,
                           gstage_error *error) {
    static char name[] = "u";
    bool is_bounded = like->codec == GSTAGE_CODEC_BOUNDED;
    *r = (reading){.source = source,
                   .store = {store, source->setup.store_size, 1},
                   .slab = {.name = name,
                            .type = array->type,
                            .ndim = (uint32_t)array->ndim,
                            .codec = is_bounded ? CODEC_ID_BOUNDED : CODEC_ID_BLOSC2,
                            .carried = 1 /* so that no tile is taken for a cut */},
                   .target = {.type = array->type, .ndim = array->ndim}};
    source->tiles.count = 0;
    rig_add_array(source, offset, array, like, r->slab.tile);
    TRY(rig_encode(source, 16 * MIB, 16 * GIB, &(double){0}, error));
    if (!(r->rows = calloc(source->tiles.count, sizeof *r->rows)))
        return FAIL_MEMORY(error);
    for (size_t i = 0; i < source->tiles.count; i++) {
        gstage_tile *tile = &source->tiles.items[i];
        r->rows[i].chunk_size = tile->chunk_size;
        tile->chunk =
            memcpy(store + (tile->chunk - source->setup.store), tile->chunk, tile->chunk_size);
    }
    r->slab.rows = (span){(const char *)r->rows, source->tiles.count * sizeof *r->rows};
    for (int axis = 0; axis < array->ndim; axis++) {
        r->slab.place.count[axis] = r->target.count[axis] = array->count[axis];
        r->target.stride[axis] = 1;
    }
    box_dense_strides(array->ndim, array->count, gstage_type_size(array->type), r->target.strides);
    return GSTAGE_OK;
}

void reading_close(reading *r) {
    free(r->rows);
    free(r->fetches.items);
}

void reading_plan(reading *r) {
    r->fetches.count = 0;
    for (uint64_t i = 0; i < slab_tile_count(&r->slab); i++) {
        box place = slab_tile_box(&r->slab, i);
        if (read_target_select(&r->target, &place, &(box){0}) &&
            !VECTOR_PUSH(&r->fetches,
                         (tile_fetch){.target = &r->target, .slab = &r->slab, .tile = i}))
            abort();
    }
}

arrival reading_arrival(const reading *r, tile_fetch *fetch, bool is_mapped) {
    const gstage_tile *tile = &r->source->tiles.items[fetch->tile];
    return (arrival){.fetch = fetch,
                     .checksum = is_mapped ? 0 : chunk_checksum(tile->chunk, tile->chunk_size),
                     .chunk = {(const char *)tile->chunk, tile->chunk_size},
                     .is_mapped = is_mapped,
                     .mapping = r->store};
}

gstage_status reading_copy(const gpu_access *access, void *to, const void *from, size_t size,
                           gstage_error *error) {
    strided_copy copy = {to, from, 1, 1, {size}, {1}, {1}, false};
    TRY(access->api->copy(access->gpu, NULL, &copy, error));
    return access->api->wait(access->gpu, NULL, error);
}
