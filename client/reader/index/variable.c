#include "client/reader/index/variable.h"

#include "common/error.h"

#include <assert.h>

static bool same_block(const slab *a, const slab *b) {
    return a->rank == b->rank && a->block_id == b->block_id;
}

static phrase describe(const slab *s) {
    phrase text;
    span dtype = s->meaning.dtype;
    snprintf(text.text, sizeof text.text, "rank %u puts %s%.*s %.200s", s->rank,
             s->layout == LAYOUT_JOINED ? "joined " : "",
             dtype.size ? (int)min_u64(dtype.size, 100) : 100,
             dtype.size ? dtype.data : gstage_type_name(s->type),
             text_tuple((int)s->ndim, s->shape).text);
    return text;
}

static gstage_status check_consistency(const variable *v, gstage_error *error) {
    const slab *first = v->slabs;
    for (const slab *s = first; s < first + v->slab_count; s++) {
        bool agrees = s->type == first->type && s->ndim == first->ndim &&
                      s->layout == first->layout &&
                      span_equals(s->meaning.dtype, first->meaning.dtype);
        for (uint32_t axis = s->layout == LAYOUT_JOINED; agrees && axis < s->ndim; axis++)
            agrees = s->shape[axis] == first->shape[axis];
        if (!agrees)
            return FAIL(error, GSTAGE_CONFLICT, "%s: %.280s, but %.280s", text_quote(s->name).text,
                        describe(first).text, describe(s).text);
    }
    return GSTAGE_OK;
}

void variable_merge_ranges(variable *v) {
    size_t blocks = 0;
    size_t tiles = 0;
    v->about.range = (gstage_range){0};
    for (const slab *s = v->slabs; s < v->slabs + v->slab_count; s++) {
        if (s == v->slabs || !same_block(s - 1, s))
            v->blocks[blocks++].range = (gstage_range){0};
        for (uint64_t number = 0; number < slab_tile_count(s); number++, tiles++) {
            tile_row row = slab_row(s, number);
            gstage_range range = v->ranges_are_corrected ? v->tile_ranges.items[tiles]
                                                         : tile_row_range(s->type, &row);
            range_merge(s->type, &v->blocks[blocks - 1].range, &range);
            range_merge(s->type, &v->about.range, &range);
        }
    }
}

static gstage_status list_blocks(variable *v, gstage_error *error) {
    gstage_variable *about = &v->about;
    if (!(v->blocks = calloc(v->slab_count, sizeof *v->blocks)))
        return FAIL_MEMORY(error);
    uint64_t joined = 0;
    gstage_region *block = v->blocks;
    for (slab *s = v->slabs; s < v->slabs + v->slab_count; s++) {
        if (s == v->slabs || !same_block(s - 1, s)) {
            block = &v->blocks[about->block_count++];
            memcpy(block->start, s->block.start, sizeof block->start);
            memcpy(block->count, s->block.count, sizeof block->count);
            block->rank = (int)s->rank;
            block->start[0] += joined;
            joined += about->joined ? s->shape[0] : 0;
        }
        about->shape[0] = about->joined ? joined : about->shape[0];
        if (box_volume(about->ndim, about->shape) == UINT64_MAX)
            return FAIL(error, GSTAGE_TOO_LARGE, "%s is past the limit of 2^58 elements",
                        text_quote(about->name).text);
        s->place.start[0] += about->joined ? block->start[0] : 0;
        about->is_static &= s->is_static;
        about->error_bound =
            s->error_bound > about->error_bound ? s->error_bound : about->error_bound;
        about->bytes += box_volume(about->ndim, s->place.count) * gstage_type_size(about->type);
        for (uint64_t number = 0; number < slab_tile_count(s); number++)
            about->stored_bytes += slab_row(s, number).chunk_size;
    }
    variable_merge_ranges(v);
    return GSTAGE_OK;
}

/* Moves the slabs that start at `pivot` or before to the front, and counts them. */
static size_t partition(const slab **slabs, size_t count, int axis, uint64_t pivot) {
    size_t front = 0;
    for (size_t i = 0; i < count; i++) {
        const slab *s = slabs[i];
        if (s->place.start[axis] <= pivot) {
            slabs[i] = slabs[front];
            slabs[front++] = s;
        }
    }
    return front;
}

/* Each node halves the range of starts on the axis that has the most slabs across. */
static void build_subtree(variable *v, const slab **slabs, size_t count) {
    assert(count && v->tree.count < v->tree.capacity);
    size_t index = v->tree.count++;
    slab_node node = {.place = slabs[0]->place, .leaf = count == 1 ? slabs[0] : NULL};
    uint64_t last_start[GSTAGE_MAX_DIMS] = {0};
    uint64_t end[GSTAGE_MAX_DIMS] = {0};
    double lengths[GSTAGE_MAX_DIMS] = {0};
    for (size_t i = 0; i < count; i++) {
        const box *place = &slabs[i]->place;
        for (int axis = 0; axis < v->about.ndim; axis++) {
            node.place.start[axis] = min_u64(node.place.start[axis], place->start[axis]);
            last_start[axis] = max_u64(last_start[axis], place->start[axis]);
            end[axis] = max_u64(end[axis], place->start[axis] + place->count[axis]);
            lengths[axis] += (double)place->count[axis];
        }
    }
    int widest = 0;
    double most = 0;
    for (int axis = 0; axis < v->about.ndim; axis++) {
        double across = (double)(last_start[axis] - node.place.start[axis]) / lengths[axis];
        node.place.count[axis] = end[axis] - node.place.start[axis];
        widest = across > most ? axis : widest;
        most = across > most ? across : most;
    }
    if (count > 1) {
        uint64_t pivot = (node.place.start[widest] + last_start[widest]) / 2;
        size_t half = most > 0 ? partition(slabs, count, widest, pivot) : count / 2;
        build_subtree(v, slabs, half);
        build_subtree(v, slabs + half, count - half);
    }
    node.after = v->tree.count;
    v->tree.items[index] = node;
}

static gstage_status build_tree(variable *v, gstage_error *error) {
    const slab **filled = calloc(v->slab_count, sizeof(const slab *));
    size_t count = 0;
    /* Every rank may put a scalar; the first stands for them all. */
    for (size_t i = 0; filled && i < v->slab_count && (v->about.ndim || !count); i++)
        if (slab_tile_count(&v->slabs[i]))
            filled[count++] = &v->slabs[i];
    bool has_room = filled && VECTOR_RESERVE(&v->tree, 2 * count);
    if (has_room && count)
        build_subtree(v, filled, count);
    free((void *)filled);
    return has_room ? GSTAGE_OK : FAIL_MEMORY(error);
}

const slab *variable_next_slab(const variable *v, const box *place, size_t *cursor) {
    while (*cursor < v->tree.count) {
        const slab_node *node = &v->tree.items[*cursor];
        bool meets = box_meets(v->about.ndim, &node->place, place);
        *cursor = meets ? *cursor + 1 : node->after;
        if (meets && node->leaf)
            return node->leaf;
    }
    return NULL;
}

static gstage_status check_overlaps(const variable *v, gstage_error *error) {
    int ndim = v->about.ndim;
    for (const slab *s = v->slabs; s < v->slabs + v->slab_count; s++) {
        size_t cursor = 0;
        for (const slab *other; (other = variable_next_slab(v, &s->place, &cursor));) {
            if (other == s)
                continue;
            uint64_t corner[GSTAGE_MAX_DIMS];
            for (int axis = 0; axis < ndim; axis++)
                corner[axis] = max_u64(s->place.start[axis], other->place.start[axis]);
            return FAIL(error, GSTAGE_CONFLICT, "%s: blocks of rank %u and rank %u overlap at %s",
                        text_quote(s->name).text, s->rank, other->rank,
                        text_tuple(ndim, corner).text);
        }
    }
    return GSTAGE_OK;
}

/* Any two NaNs count as the same value, and so do any two missing values. */
static bool same_scalar(const slab *a, const slab *b) {
    gstage_range one = slab_tile(a, 0).range;
    gstage_range other = slab_tile(b, 0).range;
    if (!one.known || !other.known)
        return one.known == other.known && one.nan_count == other.nan_count;
    if (a->type >= GSTAGE_COMPLEX64)
        return !memcmp(a->meaning.scalar, b->meaning.scalar, sizeof a->meaning.scalar);
    return one.min.u == other.min.u;
}

static gstage_status check_scalars(const variable *v, gstage_error *error) {
    const slab *first = v->slabs;
    for (const slab *other = first + 1; other < first + v->slab_count; other++)
        if (!same_scalar(first, other))
            return FAIL(
                error, GSTAGE_CONFLICT,
                "%s: ranks %u and %u put different values of this scalar; for one value from "
                "each, put joined blocks of one element",
                text_quote(v->about.name).text, first->rank, other->rank);
    return GSTAGE_OK;
}

gstage_status variable_examine(variable *v, gstage_error *error) {
    assert(v->slab_count && !v->blocks);
    const slab *first = v->slabs;
    v->about = (gstage_variable){.name = first->name,
                                 .type = first->type,
                                 .ndim = (int)first->ndim,
                                 .is_static = true,
                                 .joined = first->layout == LAYOUT_JOINED};
    memcpy(v->about.shape, first->shape, sizeof first->shape);
    for (const slab *s = first; s < first + v->slab_count; s++)
        if (s->is_lost)
            return FAIL(error, GSTAGE_STEP_GONE,
                        "the static variable %s was lost with a daemon or a step, and rank %u has "
                        "not put it again",
                        text_quote(s->name).text, s->rank);
    TRY(check_consistency(v, error));
    TRY(list_blocks(v, error));
    TRY(build_tree(v, error));
    TRY(first->ndim ? check_overlaps(v, error) : check_scalars(v, error));
    span dtype = first->meaning.dtype;
    if (dtype.size && !(v->about.dtype = strndup(dtype.data, dtype.size)))
        return FAIL_MEMORY(error);
    return GSTAGE_OK;
}

void variable_free(variable *v) {
    free(v->failure);
    free(v->blocks);
    free(v->tree.items);
    free(v->tile_ranges.items);
    free((void *)v->about.dtype);
}
