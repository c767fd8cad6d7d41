#include "client/reader/index/plan.h"

#include "client/reader/index/pieces.h"
#include "common/array/copy.h"
#include "common/codec/codec.h"
#include "common/error.h"

static bool list_tiles(const read_target *t, const slab *s, const box *selected,
                       tile_fetch_list *fetches) {
    int ndim = (int)s->ndim;
    if (box_volume(ndim, selected->count) == box_volume(ndim, s->place.count)) {
        for (uint64_t number = 0; number < slab_tile_count(s); number++)
            if (!VECTOR_PUSH(fetches, (tile_fetch){.target = t, .slab = s, .tile = number}))
                return false;
        return true;
    }
    box spanned = read_target_span(t, selected);
    uint64_t first[GSTAGE_MAX_DIMS];
    uint64_t across[GSTAGE_MAX_DIMS];
    for (int axis = 0; axis < ndim; axis++) {
        uint64_t start = spanned.start[axis] - s->place.start[axis];
        first[axis] = start / s->tile[axis];
        across[axis] = (start + spanned.count[axis] - 1) / s->tile[axis] - first[axis] + 1;
    }
    for (uint64_t i = 0, count = box_volume(ndim, across); i < count; i++) {
        uint64_t number = 0;
        uint64_t pitch = 1;
        uint64_t rest = i;
        for (int axis = ndim - 1; axis >= 0; rest /= across[axis--]) {
            number += (first[axis] + rest % across[axis]) * pitch;
            pitch *= divide_up(s->place.count[axis], s->tile[axis]);
        }
        box tile = slab_tile_box(s, number);
        if (read_target_select(t, &tile, &(box){0}) &&
            !VECTOR_PUSH(fetches, (tile_fetch){.target = t, .slab = s, .tile = number}))
            return false;
    }
    return true;
}

/* Whether every selected element was written. Pieces do not overlap, so counting is enough. */
static bool is_covered(const variable *v, const read_target *t, const box *selected) {
    int ndim = t->ndim;
    box spanned = read_target_span(t, selected);
    uint64_t covered = 0;
    size_t cursor = 0;
    for (const box_entry *each; (each = box_tree_next(&v->tree, &spanned, &cursor));) {
        box shared;
        box_intersect(ndim, &spanned, &each->place, &shared);
        box part;
        covered += read_target_select(t, &shared, &part) ? box_volume(ndim, part.count) : 0;
    }
    return covered == box_volume(ndim, selected->count);
}

/* Names the first element that no rank wrote, which it finds by halving the selection. */
static gstage_status fail_hole(const variable *v, const read_target *t, box selected,
                               gstage_error *error) {
    int ndim = t->ndim;
    for (int axis = 0; axis < ndim; axis++) {
        while (selected.count[axis] > 1) {
            uint64_t count = selected.count[axis];
            selected.count[axis] = count / 2;
            if (is_covered(v, t, &selected)) {
                selected.start[axis] += count / 2;
                selected.count[axis] = count - count / 2;
            }
        }
    }
    box place = read_target_span(t, &selected);
    return FAIL(error, GSTAGE_HOLE,
                "%s has a hole: no rank wrote index %s%s; a fill value allows that",
                text_quote(v->about.name).text, text_tuple(ndim, place.start).text,
                v->about.local    ? ", since its local blocks differ in shape"
                : v->ghosts.count ? ", unless as a ghost cell"
                                  : "");
}

static gstage_status check_selection(const variable *v, const gstage_request *request,
                                     read_target *t, gstage_error *error) {
    const gstage_variable *about = &v->about;
    const gstage_array *to = &request->destination;
    const gstage_selection *selection = &request->selection;
    gstage_type type = variable_has_strings(v) ? GSTAGE_STRING : about->type;
    if (!selection->in_block)
        TRY(pieces_check(v, error));
    else if (selection->block >= about->block_count)
        return FAIL(error, GSTAGE_NOT_FOUND, "%s has no block %zu, since it has %zu",
                    text_quote(about->name).text, selection->block, about->block_count);
    const gstage_region *block = selection->in_block ? &v->blocks[selection->block].region : NULL;
    const uint64_t *shape = block ? block->count : about->shape;
    if (to->type != type || to->ndim != about->ndim)
        return FAIL(error, GSTAGE_INVALID,
                    "%s is %s in %d dimensions, but the destination is %s in %d",
                    text_quote(about->name).text, gstage_type_name(type), about->ndim,
                    gstage_type_name(to->type), to->ndim);
    for (int axis = 0; axis < to->ndim; axis++) {
        uint64_t start = selection->start[axis];
        uint64_t count = t->count[axis] = to->count[axis];
        uint64_t size = shape[axis];
        t->start[axis] = start + (block ? block->start[axis] : 0);
        t->stride[axis] = count > 1 ? max_u64(selection->stride[axis], 1) : 1;
        if (count ? start >= size || count - 1 > (size - 1 - start) / t->stride[axis]
                  : start > size)
            return FAIL(
                error, GSTAGE_OUT_OF_BOUNDS,
                "%s: %llu elements from %llu in strides of %llu are out of bounds on axis %d "
                "of %sshape %s",
                text_quote(about->name).text, (unsigned long long)count, (unsigned long long)start,
                (unsigned long long)t->stride[axis], axis, block ? "a block of " : "",
                text_tuple(about->ndim, shape).text);
    }
    return GSTAGE_OK;
}

/* Adds a target that is a box of another. NULL if memory runs out. */
static const read_target *add_part(read_plan *plan, const read_target *t, const box *selected) {
    read_target *part = malloc(sizeof *part);
    if (!part || !VECTOR_PUSH(&plan->parts, part)) {
        free(part);
        return NULL;
    }
    *part = *t;
    memcpy(part->start, read_target_span(t, selected).start, sizeof part->start);
    memcpy(part->count, selected->count, sizeof part->count);
    if (t->data)
        part->data += box_offset(t->ndim, selected->start, t->strides);
    return part;
}

/* Lists the tiles that the target wants of a box within the slab. */
static gstage_status list_slab(const read_target *t, const slab *s, const box *place,
                               read_plan *plan, gstage_error *error) {
    box selected = {{0}, {0}};
    if (!read_target_select(t, place, &selected))
        return GSTAGE_OK;
    if (!codec_find(s->codec))
        return FAIL(error, GSTAGE_REFUSED,
                    "%s: rank %u's block uses codec %u, which needs a newer gstage library",
                    text_quote(s->name).text, s->rank, s->codec);
    if (box_volume(t->ndim, place->count) < box_volume(t->ndim, s->place.count)) {
        t = add_part(plan, t, &selected);
        memset(selected.start, 0, sizeof selected.start);
    }
    return t && list_tiles(t, s, &selected, &plan->fetches) ? GSTAGE_OK : FAIL_MEMORY(error);
}

static gstage_status list_selection(const variable *v, const gstage_selection *selection,
                                    const read_target *t, const box *all, read_plan *plan,
                                    gstage_error *error) {
    if (selection->in_block) {
        const variable_block *block = &v->blocks[selection->block];
        if (block->elements != box_volume(t->ndim, block->region.count))
            return FAIL(error, GSTAGE_CORRUPT, "%s: the index lacks a part of rank %d's block",
                        text_quote(v->about.name).text, block->region.rank);
        for (const slab *s = block->slabs; s < block->slabs + block->slab_count; s++)
            TRY(list_slab(t, s, &s->place, plan, error));
        return GSTAGE_OK;
    }
    box spanned = read_target_span(t, all);
    size_t cursor = 0;
    for (const box_entry *each; (each = box_tree_next(&v->tree, &spanned, &cursor));)
        TRY(list_slab(t, &v->slabs[each->item], &each->place, plan, error));
    return GSTAGE_OK;
}

gstage_status plan_request(const variable *v, const gstage_request *request, read_target *t,
                           read_plan *plan, bool *needs_fill, gstage_error *error) {
    const gstage_array *to = &request->destination;
    *needs_fill = false;
    *t = (read_target){.type = v->about.type, .ndim = v->about.ndim, .data = (char *)to->data};
    TRY(array_check(request->name, to, true, t->strides, error));
    TRY(check_selection(v, request, t, error));
    if (!box_volume(to->ndim, to->count))
        return GSTAGE_OK;
    TRY(gpu_examine_destination(request->name, to, &t->access, error));
    box all = {{0}, {0}};
    memcpy(all.count, t->count, sizeof all.count);
    *needs_fill = !request->selection.in_block && !is_covered(v, t, &all);
    if (*needs_fill && !request->selection.fill)
        return fail_hole(v, t, all, error);
    return list_selection(v, &request->selection, t, &all, plan, error);
}

/* A region that began as a block, and whose box the caller has changed, is a box like any other. */
static bool is_own_block(const variable *v, const gstage_region *region) {
    if (!region || !region->is_block || region->block >= v->about.block_count)
        return false;
    const gstage_region *block = &v->blocks[region->block].region;
    size_t size = (size_t)v->about.ndim * sizeof(uint64_t);
    return !memcmp(region->start, block->start, size) && !memcmp(region->count, block->count, size);
}

gstage_status plan_region(const variable *v, const gstage_region *region, read_target *t,
                          read_plan *plan, gstage_error *error) {
    const gstage_variable *about = &v->about;
    if (variable_has_strings(v))
        return FAIL(error, GSTAGE_INVALID, "%s is text, which has no statistics",
                    text_quote(about->name).text);
    gstage_request request = {.destination = {.type = about->type, .ndim = about->ndim}};
    box all = {{0}, {0}};
    memcpy(all.count, region ? region->count : about->shape, sizeof all.count);
    memcpy(request.destination.count, all.count, sizeof all.count);
    if (is_own_block(v, region))
        request.selection = (gstage_selection){.in_block = true, .block = region->block};
    else if (region)
        memcpy(request.selection.start, region->start, sizeof region->start);
    *t = (read_target){.type = about->type, .ndim = about->ndim};
    TRY(check_selection(v, &request, t, error));
    return box_volume(t->ndim, t->count)
               ? list_selection(v, &request.selection, t, &all, plan, error)
               : GSTAGE_OK;
}

void plan_free(read_plan *plan) {
    VECTOR_EACH (each, &plan->parts)
        free(*each);
    VECTOR_CLEAR(&plan->parts);
    VECTOR_CLEAR(&plan->fetches);
}
