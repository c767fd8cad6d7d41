/* Reserved spans: room in the arena that the caller fills, and that the end of the step commits. */
#include "client/writer/hold.h"

/* `hold` is NULL unless the caller wants one. */
static gstage_status reserve(gstage_writer *w, slab *s, void **data, gstage_span_hold **hold,
                             gstage_error *error) {
    TRY(check_step(w, &s->info, error));
    s->info.block_id = w->blocks++;
    if (hold && slab_bytes(s) && hold_wants_own_memory(w->c))
        return hold_own_memory(w->c, s, data, hold, error);
    deadline p = deadline_start(w->deadline);
    need n = {.arena = s->access.api ? 1 + s->access.gpu : HOST_ARENA,
              .bytes = slab_bytes(s),
              .all = true};
    segment *found = NULL;
    if (n.bytes)
        TRY(find_room(w, s, &n, &p, &found, error));
    size_t size = gstage_type_size(s->info.type);
    size_t first = w->spans.count;
    slab piece = *s;
    piece.place = s->place = (place){found, found ? found->filled : 0};
    for (uint64_t done = 0; done < n.bytes || w->spans.count == first; done += slab_bytes(&piece)) {
        if (found)
            piece.info.slab = box_next_slab((int)s->info.ndim, s->info.block.count, done / size,
                                            GSTAGE_SLAB_BYTES / size);
        piece.place.offset = s->place.offset + done;
        if (!VECTOR_PUSH(&w->spans, piece)) {
            w->spans.count = first;
            return FAIL_MEMORY(error);
        }
    }
    gstage_status status = hold && found ? hold_in_arena(w->c, s, hold, error) : GSTAGE_OK;
    if (status) {
        w->spans.count = first;
        return status;
    }
    for (size_t i = first; hold && i < w->spans.count; i++)
        w->spans.items[i].hold = *hold;
    if (found) {
        arena_fill(found, n.bytes);
        found->spans += w->spans.count - first;
        found->live += w->spans.count - first - 1;
    }
    *data = found ? slab_data(s) : NULL;
    return GSTAGE_OK;
}

/* The caller of a step that is being skipped still gets memory to fill. */
static gstage_status reserve_in_vain(gstage_writer *w, const slab *s, void **data,
                                     gstage_span_hold **hold, gstage_error *error) {
    slab whole = *s;
    whole.place = (place){0};
    gstage_span_hold *made = NULL;
    *data = NULL;
    if (s->access.api)
        w->c->gpu = s->access.api;
    if (slab_bytes(s))
        TRY(hold_own_memory(w->c, &whole, data, &made, error));
    if (hold)
        *hold = made;
    else
        gstage_span_release(made); /* The writer keeps the memory until the step ends. */
    return GSTAGE_OK;
}

static gstage_status check_and_reserve(gstage_writer *w, const char *name,
                                       const gstage_array *array, const gstage_placement *placement,
                                       void **data, gstage_span_hold **hold, gstage_error *error) {
    slab s;
    int64_t strides[GSTAGE_MAX_DIMS];
    TRY(writer_check(w, error));
    TRY(check_put(w, name, array, false, placement, &s, strides, error));
    if (!data || array->data || array->strides)
        return FAIL(
            error, GSTAGE_INVALID,
            "%s: a reserved array has no data and no strides, and needs a place for its address",
            text_quote(name).text);
    /* No stream was named, or one that each thread has for itself. */
    if (!s.stream || s.stream == GPU_THREAD_STREAM)
        s.stream = GSTAGE_EVERY_STREAM;
    if (array->memory == GSTAGE_MEMORY_GPU)
        TRY(gpu_for_stream(NULL, s.stream, &s.access, error));
    pthread_mutex_lock(&w->lock);
    gstage_status status = reserve(w, &s, data, hold, error);
    if (w->state == IN_STEP && status != GSTAGE_CONFLICT)
        variables_note(&w->variables, &s.info, status ? PUT_FAILED : PUT_RESERVED);
    if (status && !(status = writer_excuse(w, status)))
        status = reserve_in_vain(w, &s, data, hold, error);
    pthread_mutex_unlock(&w->lock);
    return status;
}

gstage_status gstage_reserve(gstage_writer *w, const char *name, const gstage_array *array,
                             const gstage_placement *placement, void **data, gstage_error *error) {
    return check_and_reserve(w, name, array, placement, data, NULL, error);
}

gstage_status gstage_reserve_held(gstage_writer *w, const char *name, const gstage_array *array,
                                  const gstage_placement *placement, void **data,
                                  gstage_span_hold **hold, gstage_error *error) {
    if (!hold)
        return FAIL(error, GSTAGE_INVALID, "the place for the hold is NULL");
    *hold = NULL;
    return check_and_reserve(w, name, array, placement, data, hold, error);
}

gstage_status span_follow_fill(slab *s, uint64_t *idle_gpus, gstage_error *error) {
    gpu_access *access = &s->access;
    if (!access->api || !slab_bytes(s))
        return GSTAGE_OK;
    if (s->stream != GSTAGE_EVERY_STREAM) /* its capture may have begun since the reserve */
        return access->api->choose(s->stream, &access->gpu, error);
    uint64_t own = (uint64_t)1 << access->gpu;
    if (!(*idle_gpus & own))
        TRY(access->api->wait(access->gpu, GSTAGE_EVERY_STREAM, error));
    *idle_gpus |= own;
    return GSTAGE_OK;
}

static gstage_status commit_in_place(gstage_writer *w, deadline *p, gstage_error *error) {
    gstage_status status = GSTAGE_OK;
    size_t done = 0;
    while (done < w->spans.count && !status && !(status = await_ticket(w, p, error))) {
        const slab *first = &w->spans.items[done];
        size_t count = 1;
        while (count < min_u64(w->spans.count - done, GPU_BATCH) &&
               slabs_share_flags(first, first + count))
            count++;
        for (const slab *s = first; s < first + count && s->place.segment; s++)
            s->place.segment->spans--;
        done += count;
        status = slabs_commit(w, first, count, error);
    }
    VECTOR_REMOVE(&w->spans, 0, done);
    return status;
}

gstage_status commit_spans(gstage_writer *w, deadline *p, gstage_error *error) {
    uint64_t idle_gpus = 0;
    holds_withdraw(w);
    VECTOR_EACH (each, &w->spans)
        TRY(span_follow_fill(each, &idle_gpus, error));
    TRY(commit_in_place(w, p, error));
    return holds_commit(w, &idle_gpus, error);
}
