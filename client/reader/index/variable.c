#include "client/reader/index/variable.h"

#include "common/error.h"

#include <assert.h>
#include <math.h>

static bool same_block(const slab *a, const slab *b) {
    return a->rank == b->rank && a->block_id == b->block_id;
}

static phrase describe(const slab *s) {
    static const char *const layouts[] = {"", "joined ", "local ", "a string of ",
                                          "joined strings of "};
    phrase text;
    span dtype = s->meaning.dtype;
    snprintf(text.text, sizeof text.text, "rank %u puts %s%.*s %.200s", s->rank, layouts[s->layout],
             dtype.size ? (int)min_u64(dtype.size, 100) : 100,
             dtype.size ? dtype.data : gstage_type_name(s->type),
             text_tuple((int)s->ndim, s->shape).text);
    return text;
}

/* A global array may grow from one put of a rank to the next. All ranks end with one shape. */
static gstage_status check_consistency(const variable *v, gstage_error *error) {
    const slab *last = &v->slabs[v->slab_count - 1];
    for (const slab *s = v->slabs; s < last; s++) {
        bool may_grow = s->layout == LAYOUT_GLOBAL && s[1].rank == s->rank;
        const slab *other = may_grow ? s + 1 : last;
        bool agrees = s->type == other->type && s->ndim == other->ndim &&
                      s->layout == other->layout &&
                      span_equals(s->meaning.dtype, other->meaning.dtype);
        uint32_t shared_axes = s->layout <= LAYOUT_JOINED ? s->ndim : 0;
        for (uint32_t axis = s->layout == LAYOUT_JOINED; agrees && axis < shared_axes; axis++)
            agrees = s->shape[axis] == other->shape[axis] ||
                     (may_grow && s->shape[axis] < other->shape[axis]);
        if (!agrees)
            return FAIL(error, GSTAGE_CONFLICT, "%s: %.280s, but %.280s", text_quote(s->name).text,
                        describe(s).text, describe(other).text);
    }
    return GSTAGE_OK;
}

gstage_region variable_tile(const variable *v, const slab *s, uint64_t number) {
    gstage_region tile = slab_tile(s, number);
    if (v->ranges_are_corrected)
        tile.range = v->tile_ranges.items[s->tile_index + number];
    return tile;
}

gstage_request variable_request(const variable *v, const gstage_region *part, void *elements) {
    const gstage_variable *about = &v->about;
    gstage_request request = {
        .name = about->name,
        .selection = {.in_block = true, .block = part->block},
        .destination = {elements, about->type, about->ndim, .memory = GSTAGE_MEMORY_HOST}};
    for (int axis = 0; axis < about->ndim; axis++) {
        request.selection.start[axis] =
            part->start[axis] - v->blocks[part->block].region.start[axis];
        request.destination.count[axis] = part->count[axis];
    }
    return request;
}

void variable_merge_ranges(variable *v) {
    v->about.range = (gstage_range){0};
    for (size_t i = 0; i < v->about.block_count; i++)
        v->blocks[i].region.range = (gstage_range){0};
    for (const slab *s = v->slabs; s < v->slabs + v->slab_count && !variable_has_strings(v); s++) {
        for (uint64_t number = 0; number < slab_tile_count(s); number++) {
            tile_row row = slab_row(s, number);
            gstage_range range = v->ranges_are_corrected
                                     ? v->tile_ranges.items[s->tile_index + number]
                                     : tile_row_range(s->type, &row);
            range_merge(s->type, &v->blocks[s->block_index].region.range, &range);
            range_merge(s->type, &v->about.range, &range);
        }
    }
}

/* A joined block goes behind the others, and the shape grows to take it in. */
static variable_block *add_block(variable *v, const slab *first) {
    gstage_variable *about = &v->about;
    gstage_region region = {.rank = (int)first->rank, .block = about->block_count};
    region = region_cut(region, &first->block);
    region.is_block = true;
    if (about->joined) {
        region.start[0] = about->block_count ? about->shape[0] : 0;
        about->shape[0] = region.start[0] + region.count[0];
        for (int axis = 1; axis < about->ndim; axis++)
            about->shape[axis] = max_u64(about->shape[axis], region.count[axis]);
    }
    v->blocks[about->block_count] = (variable_block){.region = region, .slabs = first};
    return &v->blocks[about->block_count++];
}

static gstage_status list_blocks(variable *v, gstage_error *error) {
    gstage_variable *about = &v->about;
    if (!(v->blocks = calloc(v->slab_count, sizeof *v->blocks)))
        return FAIL_MEMORY(error);
    variable_block *block = NULL;
    size_t tiles = 0;
    for (slab *s = v->slabs; s < v->slabs + v->slab_count; s++) {
        if (!block || !same_block(s - 1, s))
            block = add_block(v, s);
        if (box_volume(about->ndim, about->shape) == UINT64_MAX)
            return FAIL(error, GSTAGE_TOO_LARGE, "%s is past the limit of 2^58 elements",
                        text_quote(about->name).text);
        block->slab_count++;
        block->elements += box_volume(about->ndim, s->place.count);
        s->block_index = block->region.block;
        s->tile_index = tiles;
        tiles += slab_tile_count(s);
        s->place.start[0] += about->joined ? block->region.start[0] : 0;
        about->is_static &= s->is_static;
        about->error_bound = fmax(about->error_bound, s->error_bound);
        about->bytes += box_volume(about->ndim, s->place.count) * gstage_type_size(about->type);
        for (uint64_t number = 0; number < slab_tile_count(s); number++)
            about->stored_bytes += slab_row(s, number).chunk_size;
    }
    variable_merge_ranges(v);
    return GSTAGE_OK;
}

gstage_status variable_examine(variable *v, gstage_error *error) {
    assert(v->slab_count && !v->blocks);
    const slab *first = v->slabs;
    v->about = (gstage_variable){.name = first->name,
                                 .type = first->type,
                                 .ndim = (int)first->ndim,
                                 .is_static = true,
                                 .joined = first->layout != LAYOUT_GLOBAL &&
                                           first->layout != LAYOUT_STRING,
                                 .local = first->layout == LAYOUT_LOCAL};
    const slab *largest = first->layout == LAYOUT_GLOBAL ? &first[v->slab_count - 1] : first;
    memcpy(v->about.shape, largest->shape, sizeof largest->shape);
    for (const slab *s = first; s < first + v->slab_count; s++)
        if (s->is_lost)
            return FAIL(error, GSTAGE_STEP_GONE,
                        "the static variable %s was lost with a daemon or a step, and rank %u has "
                        "not put it again",
                        text_quote(s->name).text, s->rank);
    TRY(check_consistency(v, error));
    /* Every rank may put a string; the lowest one's is the value, as with an attribute. */
    while (first->layout == LAYOUT_STRING && !same_block(first, &first[v->slab_count - 1]))
        v->slab_count--;
    TRY(list_blocks(v, error));
    span dtype = first->meaning.dtype;
    if (dtype.size && !(v->about.dtype = strndup(dtype.data, dtype.size)))
        return FAIL_MEMORY(error);
    return GSTAGE_OK;
}

void variable_free(variable *v) {
    free(v->failure);
    free(v->blocks);
    free(v->pieces.items);
    box_tree_free(&v->tree);
    free(v->tile_ranges.items);
    free((void *)v->about.dtype);
}
