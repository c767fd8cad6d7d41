/* Puts: checking them, and cutting them into slabs. */
#include "client/writer/internal.h"

enum { GPU_SLAB_BYTES = 256 << 20, HOST_SLAB_BYTES = 16 << 20 };

static gstage_status describe(const char *name, const gstage_array *array,
                              const gstage_placement *placement, slab_info *info,
                              gstage_error *error) {
    const gstage_placement *where = placement ? placement : &(gstage_placement){0};
    int ndim = array->ndim;
    size_t size = (size_t)ndim * sizeof(uint64_t);
    *info = (slab_info){.type = array->type,
                        .ndim = (uint32_t)ndim,
                        .layout = where->joined ? LAYOUT_JOINED : LAYOUT_GLOBAL,
                        .is_static = where->is_static};
    memcpy(info->name, name, strlen(name));
    memcpy(info->block.count, array->count, size);
    memcpy(info->shape, where->shape ? where->shape : array->count, size);
    if (where->start)
        memcpy(info->block.start, where->start, size);
    memcpy(info->slab.count, array->count, size);
    if (where->joined && (where->shape || where->start || !ndim))
        return FAIL(error, GSTAGE_INVALID,
                    "%s: a joined block has at least one dimension, and no shape or start",
                    text_quote(name).text);
    if (box_volume(ndim, info->shape) == UINT64_MAX)
        return FAIL(error, GSTAGE_TOO_LARGE, "%s: shape %s is past the limit of 2^58 elements",
                    text_quote(name).text, text_tuple(ndim, info->shape).text);
    return GSTAGE_OK;
}

gstage_status writer_excuse(gstage_writer *w, gstage_status status) {
    bool is_excused = status == GSTAGE_TIMEOUT || status == GSTAGE_DAEMON_LOST ||
                      status == GSTAGE_TOO_LARGE || status == GSTAGE_REFUSED ||
                      status == GSTAGE_GPU_ERROR || status == GSTAGE_SYSTEM_ERROR;
    if (!w->identity.best_effort || !is_excused)
        return status;
    w->c->stalled |= status == GSTAGE_TIMEOUT && !w->skipping;
    w->skipping |= w->state == IN_STEP;
    return GSTAGE_OK;
}

gstage_status check_more(gstage_writer *w, gstage_error *error) {
    if (w->state == CLOSING)
        return FAIL(error, GSTAGE_BAD_STATE, "the writer is being closed");
    if (w->skipping || (!w->c->welcomed && !w->c->lost.status))
        return FAIL(error, GSTAGE_REFUSED, "the step is being skipped");
    if (w->c->lost.status)
        return connection_poll(w, error);
    if (w->step_slabs + w->spans.count + w->c->unissued >= MAX_STEP_SLABS)
        return FAIL(error, GSTAGE_TOO_LARGE, "a rank's step is limited to %u puts", MAX_STEP_SLABS);
    return GSTAGE_OK;
}

gstage_status check_step(gstage_writer *w, const slab_info *info, gstage_error *error) {
    if (w->state != IN_STEP)
        return FAIL(error, GSTAGE_BAD_STATE, "%s: no step is open; call gstage_begin_step first",
                    text_quote(info->name).text);
    TRY(variables_check(&w->variables, info, error));
    return check_more(w, error);
}

static gstage_status check_bounds(const gstage_writer *w, slab_info *info, gstage_error *error) {
    int ndim = (int)info->ndim;
    if (!box_volume(ndim, info->block.count) && info->layout == LAYOUT_GLOBAL) {
        memset(info->block.start, 0, sizeof info->block.start); /* nothing fits anywhere */
        for (int axis = 0; axis < ndim; axis++)
            info->slab.count[axis] = info->block.count[axis] =
                min_u64(info->block.count[axis], info->shape[axis]);
    }
    if (box_fits(ndim, &info->block, info->shape))
        return GSTAGE_OK;
    return FAIL(
        error, GSTAGE_OUT_OF_BOUNDS, "%s, rank %u: a block of %s at %s is outside the shape %s",
        text_quote(info->name).text, w->identity.rank, text_tuple(ndim, info->block.count).text,
        text_tuple(ndim, info->block.start).text, text_tuple(ndim, info->shape).text);
}

gstage_status find_room(gstage_writer *w, const slab *s, need *n, deadline *p, segment **found,
                        gstage_error *error) {
    if (s->access.api)
        w->c->gpu = s->access.api;
    TRY(arena_find(w, n, p, found, error));
    return slab_prepare(w->c, s, *found, error);
}

gstage_status await_ticket(gstage_writer *w, deadline *p, gstage_error *error) {
    while (!tickets_are_free(w->c))
        TRY(connection_wait(w, p, "the daemon to take earlier puts", error));
    return GSTAGE_OK;
}

static gstage_status fill(const slab *s, const gstage_array *array, const int64_t *strides,
                          gstage_error *error) {
    strided_copy copy = slab_copy(s, array, strides);
    if (s->access.api)
        return s->access.api->copy(s->access.gpu, s->stream, &copy, error);
    copy_run(&copy);
    return GSTAGE_OK;
}

gstage_status put_slabs(gstage_writer *w, slab *s, const gstage_array *array,
                        const int64_t *strides, uint64_t *done, gstage_error *error) {
    deadline p = deadline_start(w->deadline);
    size_t size = gstage_type_size(array->type);
    uint64_t total = box_volume(array->ndim, array->count);
    if (!total) {
        TRY(await_ticket(w, &p, error));
        return slabs_commit(w, s, 1, error);
    }
    need n = {.arena = slab_arena(w, s)};
    while (*done < total) {
        n.bytes = min_u64((total - *done) * size,
                          n.arena == HOST_ARENA ? HOST_SLAB_BYTES : GPU_SLAB_BYTES);
        segment *found;
        TRY(find_room(w, s, &n, &p, &found, error));
        s->info.slab = box_next_slab(array->ndim, array->count, *done, n.usable / size);
        s->place = arena_fill(found, slab_bytes(s));
        w->c->unissued++;
        pthread_mutex_unlock(&w->lock);
        gstage_status status = fill(s, array, strides, error);
        pthread_mutex_lock(&w->lock);
        w->c->unissued--;
        if (status)
            arena_release(w->c, found);
        TRY(status);
        TRY(slabs_commit(w, s, 1, error));
        *done += slab_bytes(s) / size;
    }
    return GSTAGE_OK;
}

void put_cancel(gstage_writer *w, slab_info *info) {
    ticket_issue(w->c);
    w->step_slabs++;
    wire message = channel_message(&w->c->link, CONTROL_CANCEL);
    wire_u64(&message, &info->block_id);
    wire_text(&message, info->is_static ? info->name : "", sizeof info->name);
    connection_check(w->c, &message);
}

gstage_status check_put(const gstage_writer *w, const char *name, const gstage_array *array,
                        bool has_data, const gstage_placement *placement, slab *s, int64_t *strides,
                        gstage_error *error) {
    TRY(name_check("variable", name, error));
    TRY(array_check(name, array, has_data, strides, error));
    *s = (slab){.stream = array->stream};
    TRY(describe(name, array, placement, &s->info, error));
    return check_bounds(w, &s->info, error);
}

gstage_status put_examine(const gstage_writer *w, const char *name, const gstage_array *array,
                          const gstage_placement *placement, slab *s, int64_t *strides,
                          gstage_error *error) {
    TRY(check_put(w, name, array, true, placement, s, strides, error));
    return slab_bytes(s) ? gpu_examine(name, array, &s->access, error) : GSTAGE_OK;
}

gstage_status put_examined(gstage_writer *w, slab *s, const gstage_array *array,
                           const int64_t *strides, gstage_error *error) {
    uint64_t done = 0;
    pthread_mutex_lock(&w->lock);
    s->info.block_id = w->blocks++;
    gstage_status status = check_step(w, &s->info, error);
    if (!status)
        status = put_slabs(w, s, array, strides, &done, error);
    if (status && done)
        put_cancel(w, &s->info);
    if (w->state == IN_STEP && status != GSTAGE_CONFLICT)
        variables_note(&w->variables, &s->info, status ? PUT_FAILED : PUT_COPIED);
    status = writer_excuse(w, status);
    pthread_mutex_unlock(&w->lock);
    if (!status && s->access.must_wait)
        return s->access.api->wait(s->access.gpu, s->stream, error);
    return status;
}

gstage_status gstage_put(gstage_writer *w, const char *name, const gstage_array *array,
                         const gstage_placement *placement, gstage_error *error) {
    slab s;
    int64_t strides[GSTAGE_MAX_DIMS] = {0};
    TRY(writer_check(w, error));
    TRY(put_examine(w, name, array, placement, &s, strides, error));
    return put_examined(w, &s, array, strides, error);
}
