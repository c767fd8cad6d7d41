/* gstage_put_many. Launching a copy and a flag takes longer than a GPU needs for a few MiB, so the
 * puts of such arrays share their launches. */
#include "client/writer/internal.h"

enum { MOST_BYTES = 16 << 20 };

/* Slabs of one stream that have their places, and are not committed. */
typedef struct batch {
    slab slabs[GPU_BATCH];
    dense_copy copies[GPU_BATCH]; /* that have not been queued */
    size_t count, copy_count;
    size_t done; /* puts that are in the step */
} batch;

static gstage_status batch_commit(gstage_writer *w, batch *b, gstage_error *error) {
    size_t count = b->count;
    const slab *first = b->slabs;
    gstage_status status = GSTAGE_OK;
    if (b->copy_count)
        status = first->access.api->copy_many(first->access.gpu, first->stream, b->copies,
                                              b->copy_count, error);
    w->c->unissued -= count;
    b->count = b->copy_count = 0;
    for (size_t i = 0; status && i < count; i++)
        arena_release(w->c, b->slabs[i].place.segment);
    if (!status && count)
        status = slabs_commit(w, b->slabs, count, error);
    for (size_t i = 0; status && i < count; i++)
        variables_note(&w->variables, &b->slabs[i].info, PUT_UNDONE);
    TRY(writer_excuse(w, status));
    b->done += count;
    return GSTAGE_OK;
}

static gstage_status batch_add(gstage_writer *w, batch *b, slab *s, const gstage_array *array,
                               const int64_t *strides, gstage_error *error) {
    segment *home = s->place.segment;
    if (b->count == GPU_BATCH || (b->count && !slabs_share_flags(b->slabs, s)))
        TRY(batch_commit(w, b, error));
    TRY(slab_prepare(w->c, s, home, error));
    s->place = arena_fill(home, slab_bytes(s));
    strided_copy copy = slab_copy(s, array, strides);
    if (copy_is_dense(&copy)) {
        b->copies[b->copy_count++] = (dense_copy){copy.to, copy.from, slab_bytes(s)};
    } else {
        gstage_status status = s->access.api->copy(s->access.gpu, s->stream, &copy, error);
        if (status) {
            arena_release(w->c, home);
            return status;
        }
    }
    s->info.block_id = w->blocks++;
    variables_note(&w->variables, &s->info, PUT_COPIED);
    b->slabs[b->count++] = *s;
    w->c->unissued++;
    return GSTAGE_OK;
}

/* A put joins the batch only if it need not wait, since the batch holds room in the arena. */
static gstage_status put_next(gstage_writer *w, batch *b, const gstage_put_request *request,
                              gstage_error *error) {
    slab s;
    int64_t strides[GSTAGE_MAX_DIMS] = {0};
    TRY(put_examine(w, request->name, &request->array, &request->placement, &s, strides, error));
    size_t bytes = slab_bytes(&s);
    if (s.access.api && !s.access.must_wait && bytes <= MOST_BYTES &&
        !check_step(w, &s.info, NULL) &&
        (s.place.segment = arena_find_now(w->c, &(need){slab_arena(w, &s), bytes, true, 0})))
        return batch_add(w, b, &s, &request->array, strides, error);
    TRY(batch_commit(w, b, error));
    pthread_mutex_unlock(&w->lock);
    gstage_status status = put_examined(w, &s, &request->array, strides, error);
    pthread_mutex_lock(&w->lock);
    b->done += !status;
    return status;
}

gstage_status gstage_put_many(gstage_writer *w, const gstage_put_request *requests, size_t count,
                              size_t *done, gstage_error *error) {
    if (done)
        *done = 0;
    TRY(writer_check(w, error));
    if (count && !requests)
        return FAIL(error, GSTAGE_INVALID, "the requests are NULL");
    batch *b = malloc(sizeof *b);
    if (!b)
        return FAIL_MEMORY(error);
    b->count = b->copy_count = b->done = 0;
    gstage_status status = GSTAGE_OK;
    pthread_mutex_lock(&w->lock);
    for (size_t i = 0; i < count && !status; i++)
        status = put_next(w, b, &requests[i], error);
    gstage_status last = batch_commit(w, b, error);
    pthread_mutex_unlock(&w->lock);
    if (done)
        *done = b->done;
    free(b);
    return last ? last : status;
}
