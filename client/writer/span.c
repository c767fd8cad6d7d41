/* Reserved spans: room in the arena that the caller fills, and that the end of the step commits. */
#include "client/writer/internal.h"

static gstage_status reserve(gstage_writer *w, slab *s, gstage_error *error) {
    TRY(check_step(w, s->info.name, error));
    s->info.block_id = w->blocks++;
    patience p = patience_start(w->patience);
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
    if (found) {
        arena_fill(found, n.bytes);
        found->spans += w->spans.count - first;
        found->live += w->spans.count - first - 1;
    }
    return GSTAGE_OK;
}

gstage_status gstage_reserve(gstage_writer *w, const char *name, const gstage_array *array,
                             const gstage_placement *placement, void **data, gstage_error *error) {
    slab s;
    int64_t strides[GSTAGE_MAX_DIMS];
    TRY(writer_check(w, error));
    TRY(check_put(w, name, array, false, placement, &s, strides, error));
    if (!data || array->data || array->strides)
        return FAIL(
            error, GSTAGE_INVALID,
            "%s: a reserved array has no data and no strides, and needs a place for its address",
            text_quote(name).text);
    if (array->memory == GSTAGE_MEMORY_GPU)
        TRY(gpu_for_stream(array->stream, &s.access, error));
    pthread_mutex_lock(&w->lock);
    gstage_status status = reserve(w, &s, error);
    if (!status)
        *data = s.place.segment ? slab_data(&s) : NULL;
    pthread_mutex_unlock(&w->lock);
    return status;
}

gstage_status commit_spans(gstage_writer *w, patience *p, gstage_error *error) {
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
