#include "client/reader/index/missing.h"

#include "common/error.h"

#include <math.h>

/* Whether a tile can hold the value, or one that was rounded to it by up to `margin`. */
static bool can_hold(gstage_type type, const gstage_range *range, gstage_value value,
                     double margin) {
    if (!range->known)
        return false;
    if (type >= GSTAGE_COMPLEX64) /* the range is that of the modulus */
        return fabs(value.f) <= range->max.f + margin;
    if (margin > 0)
        return range->min.f - margin <= value.f && value.f <= range->max.f + margin;
    return !value_is_below(type, value, range->min) && !value_is_below(type, range->max, value);
}

static bool slab_can_hold(const slab *s, gstage_value value) {
    for (uint64_t number = 0; number < slab_tile_count(s); number++) {
        tile_row row = slab_row(s, number);
        gstage_range range = tile_row_range(s->type, &row);
        if (can_hold(s->type, &range, value, s->error_bound))
            return true;
    }
    return false;
}

/* The first `attributed` of the variable's missing values are those of its attributes. */
static gstage_status check_slab(const variable *v, const slab *s, size_t attributed,
                                gstage_error *error) {
    for (size_t i = 0; i < v->missing.count; i++) {
        gstage_value value = v->missing.values[i];
        if (missing_contains(&s->meaning.missing, value) ||
            (i < attributed && s->error_bound <= 0) || !slab_can_hold(s, value))
            continue;
        double number = gstage_value_as_double(s->type, value);
        if (i < attributed)
            return FAIL(error, GSTAGE_CONFLICT,
                        "%s: a block of rank %u was rounded to an error bound before that rank had "
                        "declared the missing value %g; put the attribute on every rank, before "
                        "the variable",
                        text_quote(s->name).text, s->rank, number);
        return FAIL(error, GSTAGE_CONFLICT,
                    "%s: %g marks missing data in one block, but may be a true value in a block of "
                    "rank %u; give all ranks the same _FillValue",
                    text_quote(s->name).text, number, s->rank);
    }
    return GSTAGE_OK;
}

gstage_status missing_gather(const persistent_set *attributes, variable *v, gstage_error *error) {
    static const char *const names[] = {FILL_VALUE_ATTRIBUTE, MISSING_VALUE_ATTRIBUTE};
    bool fits = true;
    for (size_t i = 0; i < LENGTH(names); i++) {
        const gstage_attribute *found =
            persistent_find_attribute(attributes, v->about.name, names[i]);
        if (!found)
            continue;
        missing_declaration declared = missing_declare(found->type, found->values, found->count);
        fits &= missing_add_declared(&v->missing, v->about.type, &declared);
    }
    size_t attributed = v->missing.count;
    for (const slab *s = v->slabs; s < v->slabs + v->slab_count; s++)
        for (size_t i = 0; i < s->meaning.missing.count; i++)
            fits &= missing_add(&v->missing, s->meaning.missing.values[i]);
    if (!fits)
        return FAIL(error, GSTAGE_CONFLICT, "%s: its ranks declare over %d missing values",
                    text_quote(v->about.name).text, MAX_MISSING);
    for (const slab *s = v->slabs; s < v->slabs + v->slab_count; s++)
        TRY(check_slab(v, s, attributed, error));
    v->about.missing = v->missing.values;
    v->about.missing_count = v->missing.count;
    if (v->missing.count)
        v->fill_element[0] = element_bits(element_real_type(v->about.type), v->missing.values[0]);
    return GSTAGE_OK;
}

/* Whether the range may count a missing value that the backend has not left out; with `at_an_end`,
 * as one of its ends. */
static bool may_count(const variable *v, const slab *s, const gstage_range *range, bool at_an_end) {
    bool skipped_first = missing_count_encoded(&s->meaning.missing, s->type);
    for (size_t i = 0; i < v->missing.count && range->known; i++) {
        gstage_value value = v->missing.values[i];
        if (skipped_first && value.u == s->meaning.missing.values[0].u)
            continue;
        if (at_an_end && s->type < GSTAGE_COMPLEX64
                ? value.u == range->min.u || value.u == range->max.u
                : can_hold(s->type, range, value, 0))
            return true;
    }
    return false;
}

bool missing_may_be_counted(const variable *v, const slab *s, uint64_t tile) {
    tile_row row = slab_row(s, tile);
    gstage_range range = tile_row_range(s->type, &row);
    return may_count(v, s, &range, false);
}

bool missing_may_be_an_end(const variable *v, const slab *s, const gstage_range *range) {
    return may_count(v, s, range, true);
}
