#include "common/index.h"

#include <gstage/backend.h>
#include <math.h>

static void wire_box(wire *w, uint32_t ndim, box *value) {
    wire_tuple(w, ndim, value->start);
    wire_tuple(w, ndim, value->count);
}

void wire_slab_info(wire *w, slab_info *info) {
    wire_text(w, info->name, sizeof info->name);
    wire_u32(w, &info->type, GSTAGE_COMPLEX128);
    wire_u32(w, &info->ndim, GSTAGE_MAX_DIMS);
    wire_u32(w, &info->layout, LAYOUT_JOINED);
    wire_bool(w, &info->is_static);
    wire_u64(w, &info->block_id);
    wire_tuple(w, info->ndim, info->shape);
    wire_box(w, info->ndim, &info->block);
    wire_box(w, info->ndim, &info->slab);
    int ndim = (int)info->ndim;
    wire_require(w, info->name[0] && info->type && box_volume(ndim, info->shape) != UINT64_MAX &&
                        box_fits(ndim, &info->block, info->shape) &&
                        box_fits(ndim, &info->slab, info->block.count));
    if (info->layout == LAYOUT_JOINED)
        wire_require(w, ndim > 0 && !memcmp(info->shape, info->block.count,
                                            (size_t)ndim * sizeof *info->shape));
}

void wire_slab_record(wire *w, slab_record *record) {
    const slab_info *info = &record->info;
    wire_slab_info(w, &record->info);
    wire_tuple(w, info->ndim, record->tile);
    wire_u64(w, &record->first_tile);
    wire_bytes(w, &record->rows);
    if (w->failed)
        return;
    uint64_t elements = box_volume((int)info->ndim, record->tile);
    wire_require(w, elements && elements <= GSTAGE_TILE_BYTES / gstage_type_size(info->type) &&
                        record->rows.size ==
                            tiling_count((int)info->ndim, info->slab.count, record->tile) *
                                sizeof(tile_row));
}

void wire_bound(wire *w, double *error_bound) {
    wire_fixed(w, error_bound, sizeof *error_bound);
    wire_require(w, *error_bound > 0 && isfinite(*error_bound));
}

void wire_attribute(wire *w, attribute_record *record) {
    wire_text(w, record->variable, sizeof record->variable);
    wire_text(w, record->name, sizeof record->name);
    wire_u32(w, &record->type, GSTAGE_STRING);
    wire_bytes(w, &record->values);
    size_t size = gstage_type_size(record->type);
    wire_require(w, record->name[0] && size && record->values.size % size == 0 &&
                        record->values.size <= MAX_ATTRIBUTE_BYTES);
}

static bool value_is_below(gstage_type type, gstage_value a, gstage_value b) {
    if (type <= GSTAGE_INT64)
        return a.i < b.i;
    if (type <= GSTAGE_UINT64)
        return a.u < b.u;
    return a.f < b.f || (a.f == b.f && signbit(a.f) && !signbit(b.f));
}

tile_row tile_row_make(const gstage_range *range, uint32_t chunk_size) {
    gstage_value one = {.f = 1}; /* above 0 as an integer too */
    return (tile_row){range->known ? range->min : one,
                      range->known ? range->max : (gstage_value){0}, (uint32_t)range->nan_count,
                      chunk_size};
}

gstage_range tile_row_range(gstage_type type, const tile_row *row) {
    if (value_is_below(type, row->max, row->min))
        return (gstage_range){.nan_count = row->nan_count};
    return (gstage_range){true, row->min, row->max, row->nan_count};
}

void range_merge(gstage_type type, gstage_range *range, const gstage_range *other) {
    range->nan_count += other->nan_count;
    if (!other->known)
        return;
    if (!range->known || value_is_below(type, other->min, range->min))
        range->min = other->min;
    if (!range->known || value_is_below(type, range->max, other->max))
        range->max = other->max;
    range->known = true;
}
