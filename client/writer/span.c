#include "client/writer/span.h"

gstage_status span_check_arguments(const char *name, const gstage_array *array,
                                   const gstage_placement *placement, uint32_t rank, void **data,
                                   checked_put *put, gstage_error *error) {
    TRY(put_check_arguments(name, array, false, placement, rank, put, error));
    if (!data || array->data || array->strides)
        return FAIL(
            error, GSTAGE_INVALID,
            "%s: a reserved array has no data and no strides, and needs a place for its address",
            text_quote(name).text);
    slab *s = &put->slab;
    /* With no stream, or the per-thread one, the work that fills the span may be on any stream. */
    if (!s->stream || s->stream == GPU_THREAD_STREAM)
        s->stream = GSTAGE_EVERY_STREAM;
    return array->memory == GSTAGE_MEMORY_GPU ? gpu_for_stream(NULL, s->stream, &s->access, error)
                                              : GSTAGE_OK;
}

/* Cuts a span into slabs, and adds those to the step. A span without elements is one slab. */
static gstage_status add_slabs(step_state *step, const slab *whole, gstage_error *error) {
    size_t size = gstage_type_size(whole->info.type);
    size_t bytes = slab_bytes(whole);
    size_t done = 0;
    slab piece = *whole;
    do {
        if (bytes)
            piece.info.slab = box_next_slab((int)whole->info.ndim, whole->info.block.count,
                                            done / size, GSTAGE_SLAB_BYTES / size);
        piece.room.offset = whole->room.offset + done;
        if (!VECTOR_PUSH(&step->reserved, piece))
            return FAIL_MEMORY(error);
        done += slab_bytes(&piece);
    } while (done < bytes);
    return GSTAGE_OK;
}

static gstage_status reserve(connection *c, step_state *step, hold_list *holds, slab *whole,
                             void **data, gstage_span_hold **hold, gstage_error *error) {
    TRY(put_check_step(c, step, &whole->info, error));
    whole->info.block_id = step->next_block_id++;
    size_t bytes = slab_bytes(whole);
    if (!bytes) {
        *data = NULL;
        return add_slabs(step, whole, error);
    }
    if (hold && holds_want_private_memory(holds))
        return holds_add_private(holds, whole, data, hold, error);
    deadline d = deadline_start(step->timeout);
    room_request request = {.arena = arena_of(&whole->access), .bytes = bytes, .needs_all = true};
    TRY(slab_find_room(c, whole, &request, &d, error));
    size_t first = step->reserved.count;
    gstage_status status = add_slabs(step, whole, error);
    if (!status && hold)
        status = holds_add_in_arena(holds, whole, hold, error);
    if (status) {
        step->reserved.count = first;
        return status;
    }
    for (size_t i = first; hold && i < step->reserved.count; i++)
        step->reserved.items[i].hold = *hold;
    arena_reserve(&whole->room, bytes, step->reserved.count - first);
    *data = slab_data(whole);
    return GSTAGE_OK;
}

/* In a step that is being skipped, the caller still gets memory to fill. */
static gstage_status reserve_scratch(hold_list *holds, slab *whole, void **data,
                                     gstage_span_hold **hold, gstage_error *error) {
    whole->room = (allocation){0};
    gstage_span_hold *made = NULL;
    *data = NULL;
    if (slab_bytes(whole))
        TRY(holds_add_private(holds, whole, data, &made, error));
    if (hold)
        *hold = made;
    else
        gstage_span_release(made); /* The writer keeps the memory until the step ends. */
    return GSTAGE_OK;
}

gstage_status span_reserve(connection *c, step_state *step, hold_list *holds, slab *whole,
                           void **data, gstage_span_hold **hold, gstage_error *error) {
    gstage_status status = reserve(c, step, holds, whole, data, hold, error);
    if (step->phase == IN_STEP && status != GSTAGE_CONFLICT)
        variables_note(step->variables, &whole->info, status ? PUT_FAILED : PUT_RESERVED);
    if (!status)
        return GSTAGE_OK;
    TRY(step_absorb_failure(step, status));
    return reserve_scratch(holds, whole, data, hold, error);
}

static gstage_status commit_in_place(connection *c, step_state *step, deadline *d,
                                     gstage_error *error) {
    gstage_status status = GSTAGE_OK;
    size_t done = 0;
    while (done < step->reserved.count && !status &&
           !(status = connection_await_window(c, d, error))) {
        const slab *first = &step->reserved.items[done];
        size_t count = 1;
        while (count < min_u64(step->reserved.count - done, GPU_BATCH) &&
               slabs_share_flags(first, first + count))
            count++;
        for (const slab *s = first; s < first + count && s->room.segment; s++)
            arena_commit_reserved(s->room.segment);
        done += count;
        status = slabs_commit(c, step, first, count, error);
    }
    VECTOR_REMOVE(&step->reserved, 0, done);
    return status;
}

gstage_status spans_commit(connection *c, step_state *step, hold_list *holds, deadline *d,
                           gstage_error *error) {
    uint64_t idle_gpus = 0;
    holds_detach(connection_arenas(c), step);
    VECTOR_EACH (each, &step->reserved)
        TRY(slab_order_after_fill(each, &idle_gpus, error));
    TRY(commit_in_place(c, step, d, error));
    return holds_commit(holds, c, step, &idle_gpus, error);
}
