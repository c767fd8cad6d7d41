#include "client/reader/shared/tile_fetch.h"

#include "client/reader/shared/tuning.h"
#include "common/codec/codec.h"

bool read_target_select(const read_target *t, const box *place, box *result) {
    for (int axis = 0; axis < t->ndim; axis++) {
        uint64_t start = t->start[axis];
        uint64_t end = place->start[axis] + place->count[axis];
        uint64_t first = divide_up(max_u64(place->start[axis], start) - start, t->stride[axis]);
        uint64_t last =
            min_u64(divide_up(max_u64(end, start) - start, t->stride[axis]), t->count[axis]);
        if (first >= last)
            return false;
        result->start[axis] = first;
        result->count[axis] = last - first;
    }
    return true;
}

box read_target_span(const read_target *t, const box *selected) {
    box place = {{0}, {0}};
    for (int axis = 0; axis < t->ndim; axis++) {
        place.start[axis] = t->start[axis] + selected->start[axis] * t->stride[axis];
        place.count[axis] = (selected->count[axis] - 1) * t->stride[axis] + 1;
    }
    return place;
}

strided_copy read_target_copy(const read_target *t, const box *wanted) {
    strided_copy copy = {.to = t->data + box_offset(t->ndim, wanted->start, t->strides),
                         .element_size = gstage_type_size(t->type),
                         .ndim = t->ndim,
                         .past_cache = t->past_cache};
    memcpy(copy.count, wanted->count, sizeof copy.count);
    memcpy(copy.to_strides, t->strides, sizeof copy.to_strides);
    return copy;
}

bool tile_fetch_part(const tile_fetch *fetch, gstage_region *part) {
    gstage_region tile = slab_tile(fetch->slab, fetch->tile);
    box place = region_box(&tile);
    box selected = {{0}, {0}};
    read_target_select(fetch->target, &place, &selected);
    place = read_target_span(fetch->target, &selected);
    *part = region_cut(tile, &place);
    return box_volume(fetch->target->ndim, part->count) ==
           box_volume(fetch->target->ndim, tile.count);
}

/* The size to expect of a cut's chunk. The cut of a bounded tile shrinks almost as the tile does,
 * which makes up for the daemon's work if it is a small part of the tile. */
static uint64_t expected_cut_size(const slab *s, const box *tile, const box *wanted) {
    uint64_t elements = box_volume((int)s->ndim, wanted->count);
    uint64_t bytes = elements * gstage_type_size(s->type);
    if (s->codec != CODEC_ID_BOUNDED || 4 * elements > box_volume((int)s->ndim, tile->count))
        return bytes;
    return min_u64(bytes, 128 + bytes / 24);
}

fetch_request tile_fetch_request(const tile_fetch *fetch, box *wanted) {
    const slab *s = fetch->slab;
    int ndim = (int)s->ndim;
    box tile = slab_tile_box(s, fetch->tile);
    read_target_select(fetch->target, &tile, wanted);
    fetch_request request = {.part = s->part, .tile = s->first_tile + fetch->tile};
    box spanned = read_target_span(fetch->target, wanted);
    for (int axis = 0; axis < ndim; axis++) {
        request.shape[axis] = tile.count[axis];
        request.cut.start[axis] = spanned.start[axis] - tile.start[axis];
        request.cut.count[axis] = wanted->count[axis];
        request.stride[axis] = wanted->count[axis] > 1 ? fetch->target->stride[axis] : 1;
    }
    uint64_t bytes = expected_cut_size(s, &tile, wanted);
    bool is_cut = (!s->carried || s->located) && !s->chunks.size &&
                  tuning_prefers_cut(tile_fetch_chunk_size(fetch), bytes);
    request.ndim = is_cut ? s->ndim : 0;
    return request;
}
