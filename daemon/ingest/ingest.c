#include "daemon/ingest/ingest.h"

#include "daemon/ingest/context.h"

struct ingest {
    ingest_context shared;
    VECTOR(writer *) writers;
    size_t turn; /* rotates which writer gets the engines and the store first */
};

ingest *ingest_create(const config *settings, store *s, ledger *l, encoder *e,
                      const char *ucx_devices) {
    ingest *in = must_allocate(sizeof *in);
    in->shared = (ingest_context){.settings = settings,
                                  .store = s,
                                  .store_capacity = store_measure(s).data_limit,
                                  .ledger = l,
                                  .encoder = e};
    snprintf(in->shared.ucx_devices, sizeof in->shared.ucx_devices, "%s", ucx_devices);
    return in;
}

void ingest_destroy(ingest *in) {
    if (!in)
        return;
    VECTOR_EACH (each, &in->writers)
        writer_destroy(*each);
    assert(!in->shared.host_copy_bytes);
    free((void *)in->writers.items);
    free(in);
}

gstage_status ingest_open_writer(ingest *in, channel *link, const control_open *request, int pid,
                                 bool remote, writer **result, gstage_error *error) {
    TRY(writer_open(&in->shared, link, request, pid, remote, result, error));
    must(VECTOR_PUSH(&in->writers, *result));
    return GSTAGE_OK;
}

/* Returns true if there were any. */
static bool destroy_finished_writers(ingest *in) {
    size_t before = in->writers.count;
    for (size_t i = before; i-- > 0;) {
        writer *w = in->writers.items[i];
        if (!writer_is_finished(w))
            continue;
        VECTOR_REMOVE(&in->writers, i, 1);
        writer_destroy(w);
    }
    return in->writers.count < before;
}

ingest_activity ingest_advance(ingest *in) {
    ingest_activity activity = {0};
    in->turn++;
    /* Whatever leaves a queue may unblock any writer, so this repeats until nothing does. */
    for (bool again = true; again;) {
        again = activity.awaits_flags = false;
        VECTOR_EACH (each, &in->writers)
            writer_retire(*each);
        for (size_t i = 0; i < in->writers.count; i++) {
            writer *w = in->writers.items[(i + in->turn) % in->writers.count];
            activity.awaits_flags |= writer_dispatch(w);
            again |= writer_retire(w);
        }
        again |= destroy_finished_writers(in);
    }
    encoder_flush(in->shared.encoder);
    VECTOR_EACH (each, &in->writers) {
        writer_send_progress(*each);
        writer_status status = writer_describe(*each);
        activity.has_connected |= status.connected;
        activity.has_blocked |= status.blocked_since > 0;
        activity.steps_are_coming |= status.open_steps && status.blocked_since <= 0;
    }
    return activity;
}

bool ingest_is_crowded(const ingest *in) {
    return steps_crowd_store(&in->shared);
}

const writer *ingest_writer_at(const ingest *in, size_t index) {
    return index < in->writers.count ? in->writers.items[index] : NULL;
}

void ingest_give_up(ingest *in) {
    VECTOR_EACH (each, &in->writers)
        writer_give_up(*each);
}
