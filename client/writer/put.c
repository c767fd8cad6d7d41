#include "client/writer/put.h"

enum { GPU_SLAB_BYTES = 256 << 20, HOST_SLAB_BYTES = 16 << 20 };

static uint32_t layout_of(gstage_type type, const gstage_placement *where) {
    if (type == GSTAGE_STRING)
        return where->joined || where->local ? LAYOUT_STRINGS : LAYOUT_STRING;
    if (where->local)
        return LAYOUT_LOCAL;
    return where->joined ? LAYOUT_JOINED : LAYOUT_GLOBAL;
}

static gstage_status describe(const char *name, const gstage_array *array,
                              const gstage_placement *placement, slab_info *info,
                              gstage_error *error) {
    const gstage_placement *where = placement ? placement : &(gstage_placement){0};
    int ndim = array->ndim;
    size_t size = (size_t)ndim * sizeof(uint64_t);
    *info = (slab_info){.type = array->type == GSTAGE_STRING ? GSTAGE_UINT8 : array->type,
                        .ndim = (uint32_t)ndim,
                        .layout = layout_of(array->type, where),
                        .is_static = where->is_static};
    memcpy(info->name, name, strlen(name));
    memcpy(info->block.count, array->count, size);
    memcpy(info->shape, where->shape ? where->shape : array->count, size);
    if (where->start)
        memcpy(info->block.start, where->start, size);
    memcpy(info->slab.count, array->count, size);
    if (info->layout >= LAYOUT_STRING && (where->shape || where->start))
        return FAIL(error, GSTAGE_INVALID, "%s: a string has no shape or start",
                    text_quote(name).text);
    if (info->layout != LAYOUT_GLOBAL && (where->shape || where->start || !ndim))
        return FAIL(error, GSTAGE_INVALID,
                    "%s: a %s block has at least one dimension, and no shape or start",
                    text_quote(name).text, where->local ? "local" : "joined");
    if (box_volume(ndim, info->shape) == UINT64_MAX)
        return FAIL(error, GSTAGE_TOO_LARGE, "%s: shape %s is past the limit of 2^58 elements",
                    text_quote(name).text, text_tuple(ndim, info->shape).text);
    return GSTAGE_OK;
}

static gstage_status check_bounds(slab_info *info, uint32_t rank, gstage_error *error) {
    int ndim = (int)info->ndim;
    /* An empty block is accepted wherever it is said to be, and is moved into the shape. */
    if (!box_volume(ndim, info->block.count) && info->layout == LAYOUT_GLOBAL) {
        memset(info->block.start, 0, sizeof info->block.start);
        for (int axis = 0; axis < ndim; axis++)
            info->slab.count[axis] = info->block.count[axis] =
                min_u64(info->block.count[axis], info->shape[axis]);
    }
    if (box_fits(ndim, &info->block, info->shape))
        return GSTAGE_OK;
    return FAIL(error, GSTAGE_OUT_OF_BOUNDS,
                "%s, rank %u: a block of %s at %s is outside the shape %s",
                text_quote(info->name).text, rank, text_tuple(ndim, info->block.count).text,
                text_tuple(ndim, info->block.start).text, text_tuple(ndim, info->shape).text);
}

gstage_status put_check_arguments(const char *name, const gstage_array *array, bool has_data,
                                  const gstage_placement *placement, uint32_t rank,
                                  checked_put *put, gstage_error *error) {
    slab *s = &put->slab;
    *put = (checked_put){.array = array};
    TRY(name_check("variable", name, error));
    TRY(array_check(name, array, has_data, put->strides, error));
    s->stream = array->stream;
    TRY(describe(name, array, placement, &s->info, error));
    TRY(check_bounds(&s->info, rank, error));
    return has_data && slab_bytes(s) ? gpu_examine(name, array, &s->access, error) : GSTAGE_OK;
}

gstage_status put_check_capacity(connection *c, step_state *step, gstage_error *error) {
    const daemon_status *daemon = connection_status(c);
    if (step->phase == CLOSING)
        return FAIL(error, GSTAGE_BAD_STATE, "the writer is being closed");
    if (step->is_skipped || (!daemon->has_welcomed && !daemon->lost.status))
        return FAIL(error, GSTAGE_REFUSED, "the step is being skipped");
    if (daemon->lost.status)
        return connection_poll(c, error);
    if (step->messages + step->reserved.count + window_reserved(connection_window(c)) >=
        MAX_STEP_SLABS)
        return FAIL(error, GSTAGE_TOO_LARGE, "a rank's step is limited to %u puts", MAX_STEP_SLABS);
    return GSTAGE_OK;
}

gstage_status put_check_step(connection *c, step_state *step, const slab_info *info,
                             gstage_error *error) {
    if (step->phase != IN_STEP)
        return FAIL(error, GSTAGE_BAD_STATE, "%s: no step is open; call gstage_begin_step first",
                    text_quote(info->name).text);
    TRY(variables_check(step->variables, info, error));
    return put_check_capacity(c, step, error);
}

/* A plain copy may take long, so other threads get the writer meanwhile. */
static gstage_status fill_slab(connection *c, step_state *step, checked_put *put,
                               gstage_error *error) {
    slab *s = &put->slab;
    strided_copy copy = slab_copy(s, put->array, put->strides);
    if (slab_copy_with_ranges(c, step, s, &copy))
        return GSTAGE_OK;
    gstage_status status = GSTAGE_OK;
    window_reserve(connection_window(c), 1);
    pthread_mutex_unlock(&step->lock);
    if (s->access.api)
        status = s->access.api->copy(s->access.gpu, s->stream, &copy, error);
    else
        copy_run(&copy);
    pthread_mutex_lock(&step->lock);
    window_unreserve(connection_window(c), 1);
    return status;
}

gstage_status put_slabs(connection *c, step_state *step, checked_put *put, uint64_t *done,
                        gstage_error *error) {
    slab *s = &put->slab;
    const gstage_array *array = put->array;
    deadline d = deadline_start(step->timeout);
    size_t size = gstage_type_size(array->type);
    uint64_t total = box_volume(array->ndim, array->count);
    if (!total) {
        TRY(connection_await_window(c, &d, error));
        return slabs_commit(c, step, s, 1, error);
    }
    room_request request = {.arena = slab_choose_arena(step, s)};
    while (*done < total) {
        request.bytes = min_u64((total - *done) * size,
                                request.arena == HOST_ARENA ? HOST_SLAB_BYTES : GPU_SLAB_BYTES);
        TRY(slab_find_room(c, s, &request, &d, error));
        size_t bytes = total * size;
        if (request.usable < bytes) { /* Otherwise the slab is the whole block, as it was given. */
            s->info.slab = box_next_slab(array->ndim, array->count, *done, request.usable / size);
            bytes = slab_bytes(s);
        }
        arena_allocate(&s->room, bytes);
        gstage_status status = fill_slab(c, step, put, error);
        if (status)
            arena_release(connection_arenas(c), s->room.segment);
        TRY(status);
        TRY(slabs_commit(c, step, s, 1, error));
        *done += bytes / size;
    }
    return GSTAGE_OK;
}

void put_cancel(connection *c, step_state *step, slab_info *info) {
    window_push(connection_window(c), (window_entry){0});
    step->messages++;
    wire message = channel_message(connection_channel(c), CONTROL_CANCEL);
    wire_u64(&message, &info->block_id);
    wire_text(&message, info->is_static ? info->name : "", sizeof info->name);
    connection_check(c, &message);
}

gstage_status put_block(connection *c, step_state *step, checked_put *put, gstage_error *error) {
    slab_info *info = &put->slab.info;
    uint64_t done = 0;
    info->block_id = step->next_block_id++;
    gstage_status status = put_check_step(c, step, info, error);
    if (!status)
        status = put_slabs(c, step, put, &done, error);
    if (status && done)
        put_cancel(c, step, info);
    if (step->phase == IN_STEP && status != GSTAGE_CONFLICT)
        variables_note(step->variables, info, status ? PUT_FAILED : PUT_COPIED);
    return step_absorb_failure(step, status);
}
