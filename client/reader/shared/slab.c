#include "client/reader/shared/slab.h"

#include <assert.h>
#include <math.h>

tile_row slab_row(const slab *s, uint64_t number) {
    assert(number < slab_tile_count(s));
    tile_row row;
    memcpy(&row, s->rows.data + number * sizeof row, sizeof row);
    return row;
}

box slab_tile_box(const slab *s, uint64_t number) {
    box place = tiling_box((int)s->ndim, s->place.count, s->tile, number);
    for (uint32_t axis = 0; axis < s->ndim; axis++)
        place.start[axis] += s->place.start[axis];
    return place;
}

gstage_region slab_tile(const slab *s, uint64_t number) {
    box place = slab_tile_box(s, number);
    tile_row row = slab_row(s, number);
    gstage_region tile = {
        .range = tile_row_range(s->type, &row), .rank = (int)s->rank, .block = s->block_index};
    memcpy(tile.start, place.start, s->ndim * sizeof *tile.start);
    memcpy(tile.count, place.count, s->ndim * sizeof *tile.count);
    return tile;
}

bool slab_moments(const slab *s, uint64_t number, gstage_moments *result) {
    assert(number < slab_tile_count(s));
    if (s->moments.size) {
        const moment_row *row = (const moment_row *)s->moments.data + number;
        *result = (gstage_moments){row->count, row->mean, row->squares};
        return true;
    }
    gstage_range range = slab_tile(s, number).range;
    double only = gstage_value_as_double(s->type, range.min);
    *result = (gstage_moments){range.known, only, isinf(only) ? NAN : 0};
    return !range.known || box_volume((int)s->ndim, s->place.count) == 1;
}
