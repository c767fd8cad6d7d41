#include "common/wire/index.h"

#include <assert.h>
#include <gstage/backend.h>
#include <math.h>

enum record_kind wire_next_record(wire *w) {
    assert(!w->out);
    while (wire_has_more(w)) {
        uint32_t kind = RECORD_END;
        wire_u32(w, &kind, UINT32_MAX);
        wire_require(w, kind != RECORD_END);
        if (kind < RECORD_KIND_COUNT)
            return (enum record_kind)kind;
        wire_bytes(w, &(span){0});
    }
    return RECORD_END;
}

static void wire_box(wire *w, uint32_t ndim, box *value) {
    wire_tuple(w, ndim, value->start);
    wire_tuple(w, ndim, value->count);
}

void wire_slab_info(wire *w, slab_info *info) {
    wire_text(w, info->name, sizeof info->name);
    wire_u32(w, &info->type, GSTAGE_COMPLEX128);
    wire_u32(w, &info->ndim, GSTAGE_MAX_DIMS);
    wire_u32(w, &info->layout, LAYOUT_STRINGS);
    wire_bool(w, &info->is_static);
    wire_u64(w, &info->block_id);
    wire_tuple(w, info->ndim, info->shape);
    wire_box(w, info->ndim, &info->block);
    wire_box(w, info->ndim, &info->slab);
    int ndim = (int)info->ndim;
    wire_require(w, info->name[0] && info->type && box_volume(ndim, info->shape) != UINT64_MAX &&
                        box_fits(ndim, &info->block, info->shape) &&
                        box_fits(ndim, &info->slab, info->block.count));
    wire_require(w, info->layout < LAYOUT_STRING || (info->type == GSTAGE_UINT8 && ndim == 1));
    if (info->layout != LAYOUT_GLOBAL)
        wire_require(w, ndim > 0 && !memcmp(info->shape, info->block.count,
                                            (size_t)ndim * sizeof *info->shape));
}

/* A record can end in fields that are left out where they would say nothing. The first of them is
 * binary, whereas the next record starts with an integer. */
static bool has_tail(const wire *w, bool is_needed) {
    enum { BIN_8 = 0xc4, BIN_32 = 0xc6 };
    if (w->out)
        return is_needed;
    return wire_has_more(w) && (uint8_t)*w->in.data >= BIN_8 && (uint8_t)*w->in.data <= BIN_32;
}

size_t wire_words(wire *w, void *words, size_t count, size_t most) {
    span bytes = {words, count * sizeof(uint64_t)};
    wire_bytes(w, &bytes);
    wire_require(w, bytes.size % sizeof(uint64_t) == 0 && bytes.size <= most * sizeof(uint64_t));
    if (w->failed)
        return 0;
    if (!w->out)
        memcpy(words, bytes.data, bytes.size);
    return bytes.size / sizeof(uint64_t);
}

void wire_missing(wire *w, uint32_t type, missing_set *missing) {
    missing->count = wire_words(w, missing->values, missing->count, MAX_MISSING);
    for (size_t i = 0; i < missing->count && type >= GSTAGE_FLOAT16; i++)
        wire_require(w, isfinite(missing->values[i].f));
}

static void wire_meaning(wire *w, uint32_t type, slab_meaning *meaning) {
    bool has_scalar = meaning->scalar[0] || meaning->scalar[1];
    missing_set *missing = &meaning->missing;
    if (!has_tail(w, meaning->dtype.size || missing->count || has_scalar))
        return;
    if (!meaning->dtype.data)
        meaning->dtype.data = "";
    wire_bytes(w, &meaning->dtype);
    wire_missing(w, type, missing);
    wire_words(w, meaning->scalar, has_scalar ? 2 : 0, 2);
}

void wire_slab_record(wire *w, slab_record *record) {
    const slab_info *info = &record->info;
    wire_slab_info(w, &record->info);
    wire_tuple(w, info->ndim, record->tile);
    wire_u64(w, &record->first_tile);
    wire_bytes(w, &record->rows);
    wire_meaning(w, info->type, &record->meaning);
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

/* Bytes after the id are for the parameters of later codecs. */
void wire_codec(wire *w, uint32_t *id) {
    span bytes = {(const char *)id, sizeof *id};
    wire_bytes(w, &bytes);
    wire_require(w, bytes.size >= sizeof *id);
    if (!w->out && !w->failed)
        memcpy(id, bytes.data, sizeof *id);
}

void wire_moments(wire *w, uint64_t tile_count, span *rows) {
    wire_bytes(w, rows);
    wire_require(w, rows->size == tile_count * sizeof(moment_row));
}

bool attribute_form_fits(const attribute_record *record) {
    const gstage_form *form = &record->form;
    size_t length = strnlen(form->dtype, sizeof form->dtype);
    if (length == sizeof form->dtype || !text_is_utf8(form->dtype, length) || form->ndim < 0 ||
        form->ndim > GSTAGE_MAX_DIMS)
        return false;
    if (!form->ndim)
        return true;
    uint64_t count = box_volume(form->ndim, form->shape);
    if (record->type != GSTAGE_STRING || !count)
        return count == record->values.size / gstage_type_size(record->type);
    uint64_t strings = 1;
    for (size_t i = 0; i < record->values.size; i++)
        strings += !record->values.data[i];
    return count == strings;
}

static void wire_form(wire *w, gstage_form *form) {
    if (!has_tail(w, form->ndim || form->dtype[0]))
        return;
    form->ndim = (int)wire_words(w, form->shape, (size_t)form->ndim, GSTAGE_MAX_DIMS);
    wire_text(w, form->dtype, sizeof form->dtype);
}

void wire_attribute(wire *w, attribute_record *record) {
    wire_text(w, record->variable, sizeof record->variable);
    wire_text(w, record->name, sizeof record->name);
    wire_u32(w, &record->type, GSTAGE_STRING);
    wire_bytes(w, &record->values);
    wire_form(w, &record->form);
    size_t size = gstage_type_size(record->type);
    wire_require(w, record->name[0] && size && record->values.size % size == 0 &&
                        record->values.size <= MAX_ATTRIBUTE_BYTES && attribute_form_fits(record));
}

void wire_lost(wire *w, lost_record *record) {
    wire_text(w, record->variable, sizeof record->variable);
    wire_text(w, record->attribute, sizeof record->attribute);
    wire_require(w, record->variable[0] || record->attribute[0]);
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
    range_include(type, range, other->min);
    range_include(type, range, other->max);
}
