#include "client/writer/batch.h"

#include "client/writer/put.h"

enum { MAX_BATCHED_BYTES = 16 << 20 }; /* of one array */

/* Slabs of one stream that have their room, and are not committed yet. */
typedef struct batch {
    connection *connection;
    step_state *step;
    slab slabs[GPU_BATCH];
    dense_copy copies[GPU_BATCH]; /* that have not been queued */
    size_t count, copy_count;
    size_t done; /* puts that are in the step */
} batch;

static gstage_status batch_commit(batch *b, gstage_error *error) {
    connection *c = b->connection;
    size_t count = b->count;
    const slab *first = b->slabs;
    gstage_status status = GSTAGE_OK;
    if (b->copy_count)
        status = first->access.api->copy_many(first->access.gpu, first->stream, b->copies,
                                              b->copy_count, error);
    window_unreserve(connection_window(c), count);
    b->count = b->copy_count = 0;
    for (size_t i = 0; status && i < count; i++)
        arena_release(connection_arenas(c), b->slabs[i].room.segment);
    if (!status && count)
        status = slabs_commit(c, b->step, b->slabs, count, error);
    for (size_t i = 0; status && i < count; i++)
        variables_note(b->step->variables, &b->slabs[i].info, PUT_UNDONE);
    TRY(step_absorb_failure(b->step, status));
    b->done += count;
    return GSTAGE_OK;
}

static gstage_status batch_add(batch *b, checked_put *put, gstage_error *error) {
    connection *c = b->connection;
    slab *s = &put->slab;
    if (b->count == GPU_BATCH || (b->count && !slabs_share_flags(b->slabs, s)))
        TRY(batch_commit(b, error));
    TRY(slab_pin(c, s, error));
    arena_allocate(&s->room, slab_bytes(s));
    strided_copy copy = slab_copy(s, put->array, put->strides);
    if (copy_is_dense(&copy)) {
        b->copies[b->copy_count++] = (dense_copy){copy.to, copy.from, slab_bytes(s)};
    } else {
        gstage_status status = s->access.api->copy(s->access.gpu, s->stream, &copy, error);
        if (status) {
            arena_release(connection_arenas(c), s->room.segment);
            return status;
        }
    }
    s->info.block_id = b->step->next_block_id++;
    variables_note(b->step->variables, &s->info, PUT_COPIED);
    b->slabs[b->count++] = *s;
    window_reserve(connection_window(c), 1);
    return GSTAGE_OK;
}

/* A put joins the batch only if it need not wait: the room that it would wait for may be the room
 * that the batch holds. */
static bool find_room_in_batch(batch *b, slab *s) {
    connection *c = b->connection;
    size_t bytes = slab_bytes(s);
    if (!s->access.api || s->access.must_wait || bytes > MAX_BATCHED_BYTES ||
        put_check_step(c, b->step, &s->info, NULL))
        return false;
    int arena = slab_choose_arena(b->step, s);
    room_request request = {.arena = arena, .bytes = bytes, .needs_all = true};
    return arena_find(connection_arenas(c), &request, false, &s->room) && request.arena == arena &&
           window_has_room(connection_window(c), 0);
}

static gstage_status put_next(batch *b, const gstage_put_request *request, uint32_t rank,
                              gstage_error *error) {
    checked_put put;
    TRY(put_check_arguments(request->name, &request->array, true, &request->placement, rank, &put,
                            error));
    if (find_room_in_batch(b, &put.slab))
        return batch_add(b, &put, error);
    TRY(batch_commit(b, error));
    TRY(put_block(b->connection, b->step, &put, error));
    pthread_mutex_unlock(&b->step->lock);
    gstage_status status = put_await_copy(&put, error);
    pthread_mutex_lock(&b->step->lock);
    b->done += !status;
    return status;
}

gstage_status batch_put(connection *c, step_state *step, uint32_t rank,
                        const gstage_put_request *requests, size_t count, size_t *done,
                        gstage_error *error) {
    batch *b = malloc(sizeof *b);
    if (!b)
        return FAIL_MEMORY(error);
    b->connection = c;
    b->step = step;
    b->count = b->copy_count = b->done = 0;
    gstage_status status = GSTAGE_OK;
    for (size_t i = 0; i < count && !status; i++)
        status = put_next(b, &requests[i], rank, error);
    gstage_status last = batch_commit(b, error);
    if (done)
        *done = b->done;
    free(b);
    return last ? last : status;
}
