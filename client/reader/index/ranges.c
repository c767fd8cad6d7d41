#include "client/reader/index/ranges.h"

#include "client/reader/index/missing.h"
#include "common/error.h"

#include <math.h>

typedef struct measuring {
    variable *v;
    tile_reader *read_tile;
    void *context;
} measuring;

static gstage_range range_without_missing(const variable *v, const char *elements, size_t count) {
    gstage_type real = element_real_type(v->about.type);
    size_t size = gstage_type_size(v->about.type);
    gstage_range range = {0};
    for (const char *element = elements; element < elements + count * size; element += size) {
        gstage_value value = element_value(real, element);
        if (missing_contains(&v->missing, value))
            continue;
        if (real != v->about.type) {
            double imaginary = element_value(real, element + size / 2).f;
            value.f = isnan(value.f) || isnan(imaginary) ? NAN : hypot(value.f, imaginary);
        }
        if (real >= GSTAGE_FLOAT16 && isnan(value.f))
            range.nan_count++;
        else
            range_include(real, &range, value);
    }
    return range;
}

static gstage_status measure(const measuring *m, gstage_region *part, gstage_error *error) {
    char *elements = malloc(GSTAGE_TILE_BYTES);
    if (!elements)
        return FAIL_MEMORY(error);
    gstage_request request = variable_request(m->v, part, elements);
    gstage_status status = m->read_tile(m->context, &request, error);
    if (!status)
        part->range =
            range_without_missing(m->v, elements, box_volume(m->v->about.ndim, part->count));
    free(elements);
    return status;
}

static gstage_status leave_out_missing(const measuring *m, gstage_error *error) {
    variable *v = m->v;
    /* After a timeout, this goes on from the first tile that has no entry. */
    for (const slab *s = v->slabs; s < v->slabs + v->slab_count; s++) {
        for (uint64_t number = 0; number < slab_tile_count(s); number++) {
            if (s->tile_index + number < v->tile_ranges.count)
                continue;
            gstage_region tile = slab_tile(s, number);
            if (missing_may_be_an_end(v, s, &tile.range))
                TRY(measure(m, &tile, error));
            if (!VECTOR_PUSH(&v->tile_ranges, tile.range))
                return FAIL_MEMORY(error);
        }
    }
    v->ranges_are_corrected = true;
    variable_merge_ranges(v);
    return GSTAGE_OK;
}

void ranges_visit_tiles(const variable *v, tile_visitor *visit, void *context) {
    int ndim = v->about.ndim;
    for (const slab *s = v->slabs; s < v->slabs + v->slab_count; s++) {
        for (uint64_t number = 0; number < slab_tile_count(s); number++) {
            gstage_region tile = variable_tile(v, s, number);
            if (!v->about.overlaps) {
                visit(context, s, &tile, true);
                continue;
            }
            box place = region_box(&tile);
            size_t cursor = 0;
            for (const box_entry *each; (each = box_tree_next(&v->tree, &place, &cursor));) {
                if (&v->slabs[each->item] != s)
                    continue;
                box shared;
                box_intersect(ndim, &place, &each->place, &shared);
                gstage_region part = region_cut(tile, &shared);
                visit(context, s, &part,
                      box_volume(ndim, shared.count) == box_volume(ndim, place.count));
            }
        }
    }
}

/* The range of the global array, while it is being worked out. */
typedef struct range_search {
    gstage_type type;
    gstage_range reached;       /* by the elements that are known to count */
    VECTOR(gstage_region) cuts; /* parts of tiles, each with its tile's range until it is read */
    bool lacks_memory;
} range_search;

static void sort_tile(void *context, const slab *s, const gstage_region *tile, bool is_whole) {
    range_search *search = context;
    if (is_whole)
        range_merge(s->type, &search->reached, &tile->range);
    else if (!VECTOR_PUSH(&search->cuts, *tile))
        search->lacks_memory = true;
}

/* Whether a value lies beyond another: towards the maximum if `upwards`, or else the minimum. */
static bool is_beyond(gstage_type type, bool upwards, const gstage_range *a,
                      const gstage_range *b) {
    if (!a->known || !b->known)
        return a->known;
    return upwards ? value_is_below(type, b->max, a->max) : value_is_below(type, a->min, b->min);
}

typedef struct cut_order {
    gstage_type type;
    bool upwards;
} cut_order;

static int compare_cuts(const void *left, const void *right, void *context) {
    const cut_order *order = context;
    const gstage_range *a = &((const gstage_region *)left)->range;
    const gstage_range *b = &((const gstage_region *)right)->range;
    return is_beyond(order->type, order->upwards, b, a) -
           is_beyond(order->type, order->upwards, a, b);
}

/* Reads the cuts that may push one end further, the most promising first, and those with a NaN. */
static gstage_status search_end(const measuring *m, range_search *search, bool upwards,
                                gstage_error *error) {
    if (search->cuts.count)
        qsort_r(search->cuts.items, search->cuts.count, sizeof *search->cuts.items, compare_cuts,
                &(cut_order){search->type, upwards});
    VECTOR_EACH (each, &search->cuts) {
        if (!each->range.nan_count &&
            !is_beyond(search->type, upwards, &each->range, &search->reached))
            continue;
        TRY(measure(m, each, error));
        range_merge(search->type, &search->reached, &each->range);
        each->range = (gstage_range){0};
    }
    return GSTAGE_OK;
}

static gstage_status leave_out_overlaps(const measuring *m, gstage_error *error) {
    range_search search = {.type = m->v->about.type};
    ranges_visit_tiles(m->v, sort_tile, &search);
    gstage_status status = search.lacks_memory ? FAIL_MEMORY(error) : GSTAGE_OK;
    if (!status && !(status = search_end(m, &search, false, error)))
        status = search_end(m, &search, true, error);
    free(search.cuts.items);
    m->v->global_range = search.reached;
    m->v->has_global_range = !status;
    return status;
}

gstage_status ranges_correct(variable *v, tile_reader *read_tile, void *context,
                             gstage_error *error) {
    if (!v->missing.count || v->ranges_are_corrected || variable_has_strings(v))
        return GSTAGE_OK;
    return leave_out_missing(&(measuring){v, read_tile, context}, error);
}

gstage_status ranges_of_global_array(variable *v, tile_reader *read_tile, void *context,
                                     gstage_range *range, gstage_error *error) {
    if (v->about.overlaps && !v->conflict && !v->has_global_range)
        TRY(leave_out_overlaps(&(measuring){v, read_tile, context}, error));
    *range = v->has_global_range ? v->global_range : v->about.range;
    return GSTAGE_OK;
}
