/* The store's list of streams. */
#include "daemon/store/store.h"

gstage_status store_open(store *s, const config *settings, size_t capacity, size_t charge_limit,
                         gstage_error *error) {
    *s = (store){.settings = settings, .charge_limit = charge_limit};
    return heap_open(&s->heap, capacity, error);
}

static void stream_destroy(store *s, stream *owner) {
    VECTOR_EACH (each, &owner->runs)
        run_destroy(s, *each);
    while (owner->cursors.count)
        cursor_destroy(owner, owner->cursors.items[0]);
    free(owner->runs.items);
    free(owner->cursors.items);
    free(owner->name);
    free(owner);
}

void store_close(store *s) {
    VECTOR_EACH (each, &s->streams)
        stream_destroy(s, *each);
    free(s->streams.items);
    free(s->slots.items);
    free(s->free_slots.items);
    heap_close(&s->heap);
}

static void add_configured_readers(const config *settings, stream *owner) {
    VECTOR_EACH (each, &settings->streams) {
        if (!rule_matches(each, owner->name))
            continue;
        VECTOR_EACH (name, &each->readers)
            cursor_create(owner, *name)->configured = true;
    }
}

gstage_status store_stream(store *s, const char *name, stream **result, gstage_error *error) {
    VECTOR_EACH (each, &s->streams) {
        if (!strcmp((*each)->name, name)) {
            *result = *each;
            return GSTAGE_OK;
        }
    }
    if (s->streams.count == MAX_STREAMS)
        store_tidy(s);
    if (s->streams.count == MAX_STREAMS)
        return FAIL(error, GSTAGE_TOO_LARGE, "the daemon has %d streams, which is its limit",
                    MAX_STREAMS);
    stream *added = must_allocate(sizeof *added);
    added->name = must_copy(name);
    added->drops = config_drops(s->settings, name);
    add_configured_readers(s->settings, added);
    must(VECTOR_PUSH(&s->streams, added));
    *result = added;
    return GSTAGE_OK;
}

/* A reader that is still to come to a run is to learn how it ended. */
static bool run_is_spent(const run *r) {
    VECTOR_EACH (each, &r->stream->cursors)
        if (((*each)->attached || cursor_holds_steps(*each)) && (*each)->finished.run <= r->id)
            return false;
    return !r->writing && r->oldest == r->steps.count;
}

static bool stream_is_spent(const stream *owner) {
    VECTOR_EACH (each, &owner->cursors)
        if ((*each)->attached)
            return false;
    return !owner->runs.count || (owner->runs.count == 1 && run_is_spent(owner->runs.items[0]));
}

void store_tidy(store *s) {
    bool crowded = s->streams.count == MAX_STREAMS;
    for (size_t i = s->streams.count; i-- > 0;) {
        stream *owner = s->streams.items[i];
        size_t kept = 0;
        for (size_t k = 0; k < owner->runs.count; k++) {
            if (k + 1 < owner->runs.count && run_is_spent(owner->runs.items[k]))
                run_destroy(s, owner->runs.items[k]);
            else
                owner->runs.items[kept++] = owner->runs.items[k];
        }
        owner->runs.count = kept;
        if (crowded && stream_is_spent(owner)) {
            stream_destroy(s, owner);
            VECTOR_REMOVE(&s->streams, i, 1);
        }
    }
}
