/* Questions that the open step's index answers. */
#include "client/reader/handle.h"
#include "client/reader/index/pieces.h"
#include "client/reader/index/ranges.h"
#include "client/reader/read.h"

#include <float.h>
#include <math.h>

static gstage_status check_result(const gstage_reader *r, const void *result, gstage_error *error) {
    TRY(reader_check_step(r, error));
    return result ? GSTAGE_OK : FAIL(error, GSTAGE_INVALID, "the place for the result is NULL");
}

static gstage_status check_index(const char *what, size_t index, size_t count,
                                 gstage_error *error) {
    if (index < count)
        return GSTAGE_OK;
    return FAIL(error, GSTAGE_NOT_FOUND, "there is no %s %zu, since there are %zu", what, index,
                count);
}

static gstage_status read_tile(void *reader, const gstage_request *request, gstage_error *error) {
    return gstage_read_many(reader, request, 1, error);
}

static gstage_status find_with_ranges(gstage_reader *r, const char *name, variable **result,
                                      gstage_error *error) {
    TRY(reader_find_variable(r, name, result, error));
    return ranges_correct(*result, read_tile, r, error);
}

static gstage_status describe(gstage_reader *r, const char *name, variable **found,
                              gstage_variable *result, gstage_error *error) {
    TRY(check_result(r, result, error));
    TRY(find_with_ranges(r, name, found, error));
    *result = (*found)->about;
    if (variable_has_strings(*found))
        result->type = GSTAGE_STRING;
    return GSTAGE_OK;
}

gstage_status gstage_peek_variable(gstage_reader *r, const char *name, gstage_variable *result,
                                   gstage_error *error) {
    variable *found;
    return describe(r, name, &found, result, error);
}

gstage_status gstage_find_variable(gstage_reader *r, const char *name, gstage_variable *result,
                                   gstage_error *error) {
    variable *found;
    TRY(describe(r, name, &found, result, error));
    return ranges_of_global_array(found, read_tile, r, &result->range, error);
}

gstage_status gstage_name_at(gstage_reader *r, size_t index, const char **name,
                             gstage_error *error) {
    TRY(check_result(r, (const void *)name, error));
    TRY(check_index("variable", index, catalog_describe(r->catalog).variable_count, error));
    return catalog_name_at(r->catalog, index, name, error);
}

gstage_status gstage_variable_at(gstage_reader *r, size_t index, gstage_variable *result,
                                 gstage_error *error) {
    const char *name;
    TRY(check_result(r, result, error));
    TRY(gstage_name_at(r, index, &name, error));
    *result = (gstage_variable){.name = name};
    return gstage_find_variable(r, name, result, error);
}

gstage_status gstage_block_at(gstage_reader *r, const char *name, size_t index,
                              gstage_region *block, gstage_error *error) {
    variable *found;
    TRY(check_result(r, block, error));
    TRY(find_with_ranges(r, name, &found, error));
    TRY(check_index("block", index, found->about.block_count, error));
    *block = found->blocks[index].region;
    return GSTAGE_OK;
}

gstage_status gstage_interior_at(gstage_reader *r, const char *name, size_t index,
                                 gstage_region *interior, gstage_error *error) {
    variable *found;
    TRY(gstage_block_at(r, name, index, interior, error));
    TRY(reader_find_variable(r, name, &found, error));
    box place = pieces_interior(found, index);
    *interior = region_cut(*interior, &place);
    return GSTAGE_OK;
}

gstage_status gstage_piece_at(gstage_reader *r, const char *name, size_t index,
                              gstage_region *piece, gstage_error *error) {
    variable *found;
    TRY(check_result(r, piece, error));
    TRY(find_with_ranges(r, name, &found, error));
    TRY(pieces_check(found, error));
    TRY(check_index("piece", index, found->about.piece_count, error));
    *piece = pieces_at(found, index);
    return GSTAGE_OK;
}

/* NumPy rounds a bound to the variable's type before it compares, and C does not. Of the two
 * bounds, this is the one further in the direction of `sign`. */
static double widen_bound(gstage_type type, double limit, double sign) {
    gstage_type real = element_real_type(type);
    if (real < GSTAGE_FLOAT16 || !isfinite(limit))
        return limit;
    double rounded =
        element_value(real, &(uint64_t){element_bits(real, (gstage_value){.f = limit})}).f;
    return sign * fmax(sign * limit, sign * rounded);
}

/* A complex tile's range is of moduli in double precision. Computed in the type's own precision,
 * they can come out a few units in the last place apart. */
static double widen_modulus(gstage_type type, double limit, double sign) {
    if (type < GSTAGE_COMPLEX64 || !isfinite(limit))
        return limit;
    double unit = type == GSTAGE_COMPLEX64 ? FLT_EPSILON : DBL_EPSILON;
    double least = type == GSTAGE_COMPLEX64 ? FLT_MIN : DBL_MIN;
    return limit + sign * 4 * unit * fmax(fabs(limit), least);
}

/* Rounding an integer to a double keeps its order, so no tile that matches is left out. */
static bool range_meets(gstage_type type, const gstage_range *range, double low, double high) {
    return isnan(low) || (range->known && gstage_value_as_double(type, range->max) >= low &&
                          gstage_value_as_double(type, range->min) <= high);
}

typedef struct tile_query {
    double low, high;
    gstage_region *tiles;
    size_t capacity, count;
} tile_query;

static void match_tile(void *context, const slab *s, const gstage_region *tile, bool is_whole) {
    (void)is_whole;
    tile_query *query = context;
    if (range_meets(s->type, &tile->range, query->low - s->error_bound,
                    query->high + s->error_bound) &&
        query->count++ < query->capacity)
        query->tiles[query->count - 1] = *tile;
}

gstage_status gstage_find_tiles(gstage_reader *r, const char *name, double low, double high,
                                gstage_region *tiles, size_t capacity, size_t *count,
                                gstage_error *error) {
    variable *found;
    TRY(check_result(r, capacity && !tiles ? NULL : count, error));
    TRY(find_with_ranges(r, name, &found, error));
    TRY(pieces_check(found, error));
    if (!(low <= high) && !(isnan(low) && isnan(high)))
        return FAIL(error, GSTAGE_INVALID, "%g to %g is not a range", low, high);
    gstage_type type = found->about.type;
    tile_query query = {.low = widen_modulus(type, widen_bound(type, low, -1), -1),
                        .high = widen_modulus(type, widen_bound(type, high, 1), 1),
                        .tiles = tiles,
                        .capacity = capacity};
    ranges_visit_tiles(found, match_tile, &query);
    *count = query.count;
    return GSTAGE_OK;
}

/* Makes up a _FillValue for a variable whose missing value came from the configuration, a mask or
 * `missing_value`. */
static bool find_implied_fill(gstage_reader *r, const char *owner, gstage_attribute *result) {
    variable *v;
    if (catalog_find(r->catalog, owner, &v, NULL) || !v || !v->missing.count)
        return false;
    *result = (gstage_attribute){v->about.name,
                                 FILL_VALUE_ATTRIBUTE,
                                 element_real_type(v->about.type),
                                 1,
                                 v->fill_element,
                                 {0}};
    return true;
}

gstage_status gstage_find_attribute(gstage_reader *r, const char *owner, const char *name,
                                    gstage_attribute *result, gstage_error *error) {
    TRY(check_result(r, result, error));
    TRY(name_check("attribute", name, error));
    const gstage_attribute *found = catalog_find_attribute(r->catalog, owner, name);
    if (!found && owner && !strcmp(name, FILL_VALUE_ATTRIBUTE) &&
        find_implied_fill(r, owner, result))
        return GSTAGE_OK;
    if (!found)
        return FAIL(error, GSTAGE_NOT_FOUND, "%s has no attribute %s",
                    owner ? text_quote(owner).text : "the stream", text_quote(name).text);
    *result = *found;
    return GSTAGE_OK;
}

gstage_status gstage_attribute_at(gstage_reader *r, size_t index, gstage_attribute *result,
                                  gstage_error *error) {
    TRY(check_result(r, result, error));
    TRY(check_index("attribute", index, catalog_describe(r->catalog).attribute_count, error));
    *result = *catalog_attribute_at(r->catalog, index);
    return GSTAGE_OK;
}

gstage_status gstage_attributes_of(gstage_reader *r, const char *owner, size_t *first,
                                   size_t *count, gstage_error *error) {
    TRY(check_result(r, first ? count : NULL, error));
    catalog_attributes_of(r->catalog, owner, first, count);
    return GSTAGE_OK;
}
