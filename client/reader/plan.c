/* From requests to errands: bounds, holes, and which tiles hold the selected elements. */
#include "client/reader/plan.h"

/* The destination's indices whose elements lie in `place`. False if there are none. */
static bool selected_in(const target *t, const box *place, box *result) {
    for (int axis = 0; axis < t->variable->about.ndim; axis++) {
        uint64_t start = t->start[axis];
        uint64_t end = place->start[axis] + place->count[axis];
        uint64_t first = divide_up(max_u64(place->start[axis], start) - start, t->stride[axis]);
        uint64_t last =
            min_u64(divide_up(max_u64(end, start) - start, t->stride[axis]), t->count[axis]);
        if (first >= last)
            return false;
        result->start[axis] = first;
        result->count[axis] = last - first;
    }
    return true;
}

/* The box of the variable that a box of the destination spans. */
static box spanned_by(const target *t, const box *selected) {
    box place = {{0}, {0}};
    for (int axis = 0; axis < t->variable->about.ndim; axis++) {
        place.start[axis] = t->start[axis] + selected->start[axis] * t->stride[axis];
        place.count[axis] = (selected->count[axis] - 1) * t->stride[axis] + 1;
    }
    return place;
}

static box tile_place(const slab *s, uint64_t number) {
    box place = tiling_box((int)s->ndim, s->place.count, s->tile, number);
    for (uint32_t axis = 0; axis < s->ndim; axis++)
        place.start[axis] += s->place.start[axis];
    return place;
}

fetch_request errand_request(const errand *e, box *wanted) {
    const slab *s = e->slab;
    int ndim = (int)s->ndim;
    box tile = tile_place(s, e->tile);
    selected_in(e->target, &tile, wanted);
    fetch_request request = {.part = s->part, .tile = s->first_tile + e->tile};
    box spanned = spanned_by(e->target, wanted);
    for (int axis = 0; axis < ndim; axis++) {
        request.shape[axis] = tile.count[axis];
        request.cut.start[axis] = spanned.start[axis] - tile.start[axis];
        request.cut.count[axis] = wanted->count[axis];
        request.stride[axis] = wanted->count[axis] > 1 ? e->target->stride[axis] : 1;
    }
    /* Cutting costs the daemon a decode, which is worth it if the tile is well over what is wanted.
     */
    uint64_t bytes = box_volume(ndim, wanted->count) * gstage_type_size(s->type);
    bool is_cut =
        (!s->carried || s->located) && slab_row(s, e->tile).chunk_size > bytes + bytes / 2 + 64;
    request.ndim = is_cut ? s->ndim : 0;
    return request;
}

static bool list_tiles(const target *t, const slab *s, const box *selected, errand_list *errands) {
    int ndim = (int)s->ndim;
    box spanned = spanned_by(t, selected);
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
        box tile = tile_place(s, number);
        if (selected_in(t, &tile, &(box){0}) &&
            !VECTOR_PUSH(errands, (errand){.target = t, .slab = s, .tile = number}))
            return false;
    }
    return true;
}

/* Blocks do not overlap, so counting is enough. */
static bool is_covered(const target *t, const box *selected) {
    int ndim = t->variable->about.ndim;
    box spanned = spanned_by(t, selected);
    uint64_t covered = 0;
    size_t cursor = 0;
    for (const slab *s; (s = variable_next_slab(t->variable, &spanned, &cursor));) {
        box shared = spanned;
        for (int axis = 0; axis < ndim; axis++) {
            uint64_t end = min_u64(spanned.start[axis] + spanned.count[axis],
                                   s->place.start[axis] + s->place.count[axis]);
            shared.start[axis] = max_u64(spanned.start[axis], s->place.start[axis]);
            shared.count[axis] = end - shared.start[axis];
        }
        box part;
        covered += selected_in(t, &shared, &part) ? box_volume(ndim, part.count) : 0;
    }
    return covered == box_volume(ndim, selected->count);
}

/* Narrows down to the first element that nobody wrote. */
static gstage_status fail_hole(const target *t, box selected, gstage_error *error) {
    int ndim = t->variable->about.ndim;
    for (int axis = 0; axis < ndim; axis++) {
        while (selected.count[axis] > 1) {
            uint64_t count = selected.count[axis];
            selected.count[axis] = count / 2;
            if (is_covered(t, &selected)) {
                selected.start[axis] += count / 2;
                selected.count[axis] = count - count / 2;
            }
        }
    }
    box place = spanned_by(t, &selected);
    return FAIL(error, GSTAGE_HOLE,
                "%s has a hole: no rank wrote index %s; a fill value allows that",
                text_quote(t->variable->about.name).text, text_tuple(ndim, place.start).text);
}

static gstage_status check_selection(const gstage_request *request, target *t,
                                     gstage_error *error) {
    const gstage_variable *about = &t->variable->about;
    const gstage_array *to = &request->destination;
    if (to->type != about->type || to->ndim != about->ndim)
        return FAIL(error, GSTAGE_INVALID,
                    "%s is %s in %d dimensions, but the destination is %s in %d",
                    text_quote(about->name).text, gstage_type_name(about->type), about->ndim,
                    gstage_type_name(to->type), to->ndim);
    for (int axis = 0; axis < to->ndim; axis++) {
        uint64_t start = t->start[axis] = request->selection.start[axis];
        uint64_t count = t->count[axis] = to->count[axis];
        uint64_t size = about->shape[axis];
        t->stride[axis] = count > 1 ? max_u64(request->selection.stride[axis], 1) : 1;
        if (count ? start >= size || count - 1 > (size - 1 - start) / t->stride[axis]
                  : start > size)
            return FAIL(
                error, GSTAGE_OUT_OF_BOUNDS,
                "%s: %llu elements from %llu in strides of %llu are out of bounds on axis %d "
                "of shape %s",
                text_quote(about->name).text, (unsigned long long)count, (unsigned long long)start,
                (unsigned long long)t->stride[axis], axis,
                text_tuple(about->ndim, about->shape).text);
    }
    return GSTAGE_OK;
}

static gstage_status plan(gstage_reader *r, const gstage_request *request, target *t,
                          errand_list *errands, gstage_error *error) {
    const gstage_array *to = &request->destination;
    variable *found;
    TRY(reader_find(r, request->name, &found, error));
    *t = (target){.variable = found, .data = (char *)to->data};
    TRY(array_check(request->name, to, true, t->strides, error));
    TRY(check_selection(request, t, error));
    if (!box_volume(to->ndim, to->count))
        return GSTAGE_OK;
    TRY(gpu_examine_destination(request->name, to, &t->access, error));
    box all = {{0}, {0}};
    memcpy(all.count, t->count, sizeof all.count);
    if (!is_covered(t, &all))
        TRY(request->selection.fill ? target_fill(t, request->selection.fill, error)
                                    : fail_hole(t, all, error));
    box spanned = spanned_by(t, &all);
    size_t cursor = 0;
    for (const slab *s; (s = variable_next_slab(found, &spanned, &cursor));) {
        box selected;
        if (selected_in(t, &s->place, &selected) && !list_tiles(t, s, &selected, errands))
            return FAIL_MEMORY(error);
    }
    return GSTAGE_OK;
}

static void count_whole_tiles(gstage_reader *r, const errand_list *errands) {
    VECTOR_EACH (each, errands) {
        box wanted = {{0}, {0}};
        fetch_request request = errand_request(each, &wanted);
        int ndim = (int)each->slab->ndim;
        r->whole_tiles += 2 * box_volume(ndim, wanted.count) > box_volume(ndim, request.shape);
    }
}

gstage_status gstage_read_many(gstage_reader *r, const gstage_request *requests, size_t count,
                               gstage_error *error) {
    TRY(reader_check_step(r, error));
    if (count && !requests)
        return FAIL(error, GSTAGE_INVALID, "the requests are NULL");
    target *targets = calloc(count + 1, sizeof *targets);
    errand_list errands = {0};
    gstage_status status = targets ? GSTAGE_OK : FAIL_MEMORY(error);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count && !status; i++) {
        const gstage_array *to = &requests[i].destination;
        if (!(status = plan(r, &requests[i], &targets[i], &errands, error)))
            bytes += box_volume(to->ndim, to->count) * gstage_type_size(to->type);
    }
    for (size_t i = 0; i < count && !status; i++)
        targets[i].past_cache = bytes >= COPY_PAST_CACHE_BYTES;
    count_whole_tiles(r, &errands);
    if (!status && errands.count)
        status = errands_run(r, &errands, error);
    free(errands.items);
    free(targets);
    r->has_failed = status;
    return status;
}

gstage_status gstage_read(gstage_reader *r, const char *name, const gstage_selection *selection,
                          const gstage_array *destination, gstage_error *error) {
    variable *found;
    TRY(reader_check(r, error));
    r->has_failed = true; /* until the read is done */
    TRY(reader_find(r, name, &found, error));
    if (!destination)
        return FAIL(error, GSTAGE_INVALID, "%s: the destination is NULL", text_quote(name).text);
    const gstage_variable *about = &found->about;
    if (!selection && destination->ndim == about->ndim &&
        memcmp(destination->count, about->shape, (size_t)about->ndim * sizeof(uint64_t)) != 0)
        return FAIL(error, GSTAGE_INVALID, "%s has shape %.200s, but the destination has %.200s",
                    text_quote(name).text, text_tuple(about->ndim, about->shape).text,
                    text_tuple(about->ndim, destination->count).text);
    gstage_request request = {name, selection ? *selection : (gstage_selection){.fill = NULL},
                              *destination};
    return gstage_read_many(r, &request, 1, error);
}
