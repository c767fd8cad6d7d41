#include "client/reader/decode/place.h"

#include "client/reader/decode/bounce.h"
#include "common/array/scatter.h"
#include "common/codec/cut.h"
#include "common/error.h"

#include <assert.h>

static gstage_status deliver(const read_target *t, strided_copy *copy, gstage_error *error) {
    const gpu_access *access = &t->access;
    if (!access->api) {
        copy_run(copy);
        return GSTAGE_OK;
    }
    copy_simplify(copy);
    /* Each decoder has a stream of its own, so that they do not wait for each other. */
    TRY(access->api->copy(access->gpu, GPU_THREAD_STREAM, copy, error));
    return access->api->wait(access->gpu, GPU_THREAD_STREAM, error);
}

/* Moves the source of a copy to `room`, densely. */
static void pack_source(strided_copy *copy, char *room) {
    strided_copy packing = *copy;
    packing.to = room;
    packing.past_cache = false;
    box_dense_strides(copy->ndim, copy->count, copy->element_size, packing.to_strides);
    memcpy(copy->from_strides, packing.to_strides, sizeof copy->from_strides);
    copy->from = room;
    copy_run(&packing);
}

/* It copies decoded elements into the target while they are still in the cache. */
static _Thread_local scatter scattered;

static gstage_status decode_scattered(const chunk_codec *codec, const chunk_claim *claim,
                                      char *room, const strided_copy *whole, gstage_error *error) {
    if (!(scattered.tails.places = (stream_tail *)chunk_thread_buffer(2)))
        return FAIL_MEMORY(error);
    scattered.tails.capacity = GSTAGE_TILE_BYTES / sizeof(stream_tail);
    chunk_sink sink = {scatter_take, &scattered, scatter_begin(&scattered, whole)};
    return codec->decode(claim, room, &sink, error);
}

void place_finish(void) {
    scatter_finish(&scattered);
}

bool place_shares_lines(const arrival *tile) {
    const read_target *t = tile->fetch->target;
    const slab *s = tile->fetch->slab;
    if (!t->past_cache || t->access.api || t->ndim < 2)
        return false;
    int last = t->ndim - 1;
    bool is_aligned = ((uintptr_t)t->data | (uint64_t)t->strides[last - 1]) % STREAM_LINE == 0;
    return !is_aligned && (tile->fetch->tile + 1) % divide_up(s->place.count[last], s->tile[last]);
}

fetch_request place_request(const arrival *tile, box *wanted) {
    fetch_request request = tile_fetch_request(tile->fetch, wanted);
    if (!request.ndim || arrival_is_shared(tile))
        return request;
    memcpy(request.shape, wanted->count, sizeof request.shape);
    for (uint32_t axis = 0; axis < request.ndim; axis++) {
        request.cut.start[axis] = 0;
        request.stride[axis] = 1;
    }
    return request;
}

gpu_tile place_on_gpu(const arrival *tile, const fetch_request *request, const box *wanted) {
    gpu_tile result = {.form = GPU_TILE_PLANES,
                       .size = (uint32_t)tile->chunk.size,
                       .has_checksum = !arrival_is_shared(tile),
                       .checksum = tile->checksum,
                       .wanted = read_target_copy(tile->fetch->target, wanted),
                       .may_be_bounded = tile->fetch->slab->codec == CODEC_ID_BOUNDED};
    for (int axis = 0; axis < result.wanted.ndim; axis++) {
        result.shape[axis] = (uint32_t)request->shape[axis];
        result.start[axis] = (uint32_t)request->cut.start[axis];
        result.stride[axis] = (uint32_t)request->stride[axis];
    }
    return result;
}

void place_select(const fetch_request *request, const void *values, strided_copy *copy) {
    box_dense_strides(copy->ndim, request->shape, copy->element_size, copy->from_strides);
    copy->from =
        (const char *)values + box_offset(copy->ndim, request->cut.start, copy->from_strides);
    for (int axis = 0; axis < copy->ndim; axis++)
        copy->from_strides[axis] *= (int64_t)request->stride[axis];
}

static gstage_status place_from_gpu(const arrival *tile, const fetch_request *request,
                                    strided_copy *copy, gstage_error *error) {
    assert(tile->fetch->target->access.api);
    if (tile->chunk.size != box_volume(copy->ndim, request->shape) * copy->element_size)
        return FAIL(error, GSTAGE_CORRUPT, "%s: a tile on the GPU has the wrong size",
                    text_quote(tile->fetch->slab->name).text);
    place_select(request, tile->chunk.data, copy);
    return deliver(tile->fetch->target, copy, error);
}

gstage_status place_tile(const arrival *tile, gstage_error *error) {
    const tile_fetch *fetch = tile->fetch;
    const read_target *t = fetch->target;
    int ndim = t->ndim;
    box wanted = {{0}, {0}};
    fetch_request request = place_request(tile, &wanted);
    strided_copy copy = read_target_copy(t, &wanted);
    if (tile->on_gpu)
        return place_from_gpu(tile, &request, &copy, error);
    const chunk_codec *codec = codec_find(fetch->slab->codec);
    assert(codec); /* the plan has refused unknown ones */
    chunk_claim claim = {.data = tile->chunk.data,
                         .size = tile->chunk.size,
                         .checksum = tile->checksum,
                         .is_mapped = tile->is_mapped,
                         .elements = box_volume(ndim, request.shape),
                         .element_size = copy.element_size};
    bool scatters = !t->access.api && claim.elements == box_volume(ndim, wanted.count);
    char *room = chunk_thread_buffer(0);
    if (t->access.api)
        TRY(bounce_get(&t->access, &room, error));
    gstage_error cause;
    if (!room)
        return FAIL_MEMORY(error);
    if (scatters ? decode_scattered(codec, &claim, room, &copy, &cause)
                 : cut_decode(codec, &request, claim, room, &copy, &cause)) {
        gstage_region place = slab_tile(fetch->slab, fetch->tile);
        return FAIL(error, cause.status, "%s: the tile at %.200s cannot be used: %.200s",
                    text_quote(fetch->slab->name).text, text_tuple(ndim, place.start).text,
                    cause.text);
    }
    if (t->access.api && (uintptr_t)copy.from - (uintptr_t)room >= GSTAGE_TILE_BYTES)
        pack_source(&copy, room); /* the values are still in the mapping */
    return scatters ? GSTAGE_OK : deliver(t, &copy, error);
}

gstage_status place_fill_value(const read_target *t, const void *value, gstage_error *error) {
    if (t->access.api) {
        char *pinned;
        TRY(bounce_get(&t->access, &pinned, error));
        value = memcpy(pinned, value, gstage_type_size(t->type));
    }
    uint64_t total = box_volume(t->ndim, t->count);
    for (uint64_t done = 0; done < total;) {
        box piece = box_next_slab(t->ndim, t->count, done, 16 * MIB);
        strided_copy copy = read_target_copy(t, &piece);
        copy.from = value;
        done += box_volume(t->ndim, piece.count);
        TRY(deliver(t, &copy, error));
    }
    return GSTAGE_OK;
}
