/* The module's procedures that look into a step's index. gstage.f90 declares them. What they
 * return after a failure is zero, blank or empty. */
#include "client/fortran/arguments.h"

#include "common/util.h"

typedef struct fortran_range {
    bool known;
    double min, max;
    int64_t integer_min, integer_max;
    uint64_t nan_count;
} fortran_range;

typedef struct fortran_variable {
    int type, ndim;
    uint64_t shape[GSTAGE_MAX_DIMS];
    fortran_range range;
    bool is_static, joined, local, overlaps;
    uint64_t block_count, bytes, stored_bytes;
    double error_bound;
} fortran_variable;

typedef struct fortran_region {
    uint64_t start[GSTAGE_MAX_DIMS], count[GSTAGE_MAX_DIMS];
    fortran_range range;
    int rank, block;
} fortran_region;

typedef struct fortran_attribute {
    int type, count, length;
} fortran_attribute;

static fortran_range range_to(gstage_type type, gstage_range range) {
    bool exact = type <= GSTAGE_UINT64;
    return (fortran_range){.known = range.known,
                           .min = gstage_value_as_double(type, range.min),
                           .max = gstage_value_as_double(type, range.max),
                           .integer_min = exact ? range.min.i : 0,
                           .integer_max = exact ? range.max.i : 0,
                           .nan_count = range.nan_count};
}

static gstage_status find(gstage_reader *const *r, argument name, gstage_variable *v, outcome *o) {
    string own;
    TRY(reader_begin(r, o));
    return in_c_order(gstage_find_variable(*r, string_from(name, &own), v, &o->error), &o->error);
}

GSTAGE_API void gstage_fortran_find_variable(gstage_reader *const *r, argument name,
                                             fortran_variable *result, outcome *o) {
    gstage_variable v;
    *result = (fortran_variable){0};
    MUST(o, find(r, name, &v, o));
    *result = (fortran_variable){.type = (int)v.type,
                                 .ndim = v.ndim,
                                 .range = range_to(v.type, v.range),
                                 .is_static = v.is_static,
                                 .joined = v.joined,
                                 .local = v.local,
                                 .overlaps = v.overlaps,
                                 .block_count = v.block_count,
                                 .bytes = v.bytes,
                                 .stored_bytes = v.stored_bytes,
                                 .error_bound = v.error_bound};
    axes_to(v.ndim, v.shape, 0, result->shape);
}

static gstage_status regions_resize(CFI_cdesc_t *regions, size_t count, gstage_error *error) {
    if (regions->base_addr)
        CFI_deallocate(regions);
    if (CFI_allocate(regions, &(CFI_index_t){1}, &(CFI_index_t){(CFI_index_t)count}, 0))
        return FAIL_MEMORY(error);
    return GSTAGE_OK;
}

static void region_set(CFI_cdesc_t *regions, size_t index, const gstage_variable *v,
                       const gstage_region *region) {
    fortran_region *result = (fortran_region *)regions->base_addr + index;
    *result = (fortran_region){.range = range_to(v->type, region->range),
                               .rank = region->rank,
                               .block = (int)region->block + 1};
    axes_to(v->ndim, region->start, 1, result->start);
    axes_to(v->ndim, region->count, 0, result->count);
}

GSTAGE_API void gstage_fortran_find_blocks(gstage_reader *const *r, argument name,
                                           CFI_cdesc_t *blocks, outcome *o) {
    gstage_variable v;
    regions_resize(blocks, 0, NULL);
    MUST(o, find(r, name, &v, o));
    MUST(o, regions_resize(blocks, v.block_count, &o->error));
    for (size_t i = 0; i < v.block_count; i++) {
        gstage_region block;
        MUST(o, gstage_block_at(*r, v.name, i, &block, &o->error));
        region_set(blocks, i, &v, &block);
    }
}

GSTAGE_API void gstage_fortran_find_tiles(gstage_reader *const *r, argument name, double low,
                                          double high, CFI_cdesc_t *tiles, outcome *o) {
    gstage_variable v;
    size_t count;
    regions_resize(tiles, 0, NULL);
    MUST(o, find(r, name, &v, o));
    MUST(o, gstage_find_tiles(*r, v.name, low, high, NULL, 0, &count, &o->error));
    gstage_region *found = calloc(count + 1, sizeof *found);
    MUST(o, found ? GSTAGE_OK : FAIL_MEMORY(&o->error));
    gstage_status status =
        gstage_find_tiles(*r, v.name, low, high, found, count, &count, &o->error);
    o->error.status = status ? status : regions_resize(tiles, count, &o->error);
    for (size_t i = 0; !o->error.status && i < count; i++)
        region_set(tiles, i, &v, &found[i]);
    free(found);
}

/* Pads the text with blanks. A string that is too short for it is an error. */
static gstage_status string_to(argument list, size_t index, const char *text, gstage_error *error) {
    size_t length = strlen(text);
    if (length > list->elem_len)
        return FAIL(error, GSTAGE_INVALID, "%s has %zu characters, but there is room for %zu",
                    text_quote(text).text, length, list->elem_len);
    if (list->elem_len)
        memset(mempcpy(list_item(list, index), text, length), ' ', list->elem_len - length);
    return GSTAGE_OK;
}

GSTAGE_API void gstage_fortran_lost_static(gstage_writer *const *w, int index, argument name,
                                           outcome *o) {
    string_to(name, 0, "", NULL);
    MUST(o, outcome_begin(o, *w, true, "writer"));
    const char *found = gstage_lost_static(*w, (size_t)index - 1);
    MUST(o, string_to(name, 0, found ? found : "", &o->error));
}

/* The C API's own message would give indices that count from 0. */
static gstage_status at_index(gstage_status status, const char *what, int index,
                              gstage_error *error) {
    if (status != GSTAGE_NOT_FOUND)
        return status;
    return FAIL(error, status, "the step has no %s %d; they count from 1", what, index);
}

GSTAGE_API void gstage_fortran_variable_name(gstage_reader *const *r, int index, argument name,
                                             outcome *o) {
    const char *found = NULL;
    string_to(name, 0, "", NULL);
    MUST(o, reader_begin(r, o));
    gstage_status status = gstage_name_at(*r, (size_t)index - 1, &found, &o->error);
    MUST(o, at_index(status, "variable", index, &o->error));
    MUST(o, string_to(name, 0, found, &o->error));
}

GSTAGE_API void gstage_fortran_attribute_name(gstage_reader *const *r, int index, argument name,
                                              argument variable, outcome *o) {
    gstage_attribute a;
    string_to(name, 0, "", NULL);
    string_to(variable, 0, "", NULL);
    MUST(o, reader_begin(r, o));
    gstage_status status = gstage_attribute_at(*r, (size_t)index - 1, &a, &o->error);
    MUST(o, at_index(status, "attribute", index, &o->error));
    MUST(o, string_to(name, 0, a.name, &o->error));
    MUST(o, string_to(variable, 0, a.variable ? a.variable : "", &o->error));
}

static gstage_status find_attribute(gstage_reader *const *r, argument name, argument variable,
                                    gstage_attribute *a, fortran_attribute *about, outcome *o) {
    string own, owner;
    *about = (fortran_attribute){0};
    TRY(reader_begin(r, o));
    TRY(gstage_find_attribute(*r, string_or_null(variable, &owner), string_from(name, &own), a,
                              &o->error));
    about->type = (int)a->type;
    about->count = a->type == GSTAGE_STRING ? 0 : (int)a->count;
    for (size_t at = 0; a->type == GSTAGE_STRING && at <= a->count; about->count++) {
        size_t length = strlen((const char *)a->values + at);
        about->length = (int)max_u64((uint64_t)about->length, length);
        at += length + 1;
    }
    return GSTAGE_OK;
}

GSTAGE_API void gstage_fortran_find_attribute(gstage_reader *const *r, argument name,
                                              fortran_attribute *about, outcome *o,
                                              argument variable) {
    o->error.status = find_attribute(r, name, variable, &(gstage_attribute){0}, about, o);
}

GSTAGE_API void gstage_fortran_get_attribute(gstage_reader *const *r, argument name,
                                             argument values, outcome *o, argument variable,
                                             const int *wanted) {
    gstage_attribute a;
    fortran_attribute about;
    gstage_type type;
    size_t count;
    MUST(o, find_attribute(r, name, variable, &a, &about, o));
    MUST(o, type_from(values, a.name, wanted, &type, &o->error));
    MUST(o, list_length(values, a.name, &count, &o->error));
    if (type != a.type || count != (size_t)about.count)
        MUST(o, FAIL(&o->error, GSTAGE_INVALID, "attribute %s holds %d of %s, not %zu of %s",
                     text_quote(a.name).text, about.count, gstage_type_name(a.type), count,
                     gstage_type_name(type)));
    const char *next = a.values;
    for (size_t i = 0; i < count; i++) {
        if (type == GSTAGE_STRING)
            MUST(o, string_to(values, i, next, &o->error));
        else
            memcpy(list_item(values, i), next, values->elem_len);
        next += type == GSTAGE_STRING ? strlen(next) + 1 : values->elem_len;
    }
}
