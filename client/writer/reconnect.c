#include "client/writer/reconnect.h"

/* A best-effort writer spends no more than one part in this many on looking for a daemon. */
enum { ATTEMPT_SPACING = 100 };

/* Nor does it ask a daemon that has turned it away again for this long. */
#define REJECTED_SECONDS 1.0

void writer_disconnect(gstage_writer *w, deadline *d) {
    holds_clear(w->holds, connection_close(w->connection, d));
    w->connection = NULL;
    w->step.reserved.count = 0;
}

static void replace_connection(gstage_writer *w, connection *c, deadline *d) {
    step_state *step = &w->step;
    /* The steps that the old daemon dropped, or never stored, count as skipped. */
    if (w->connection && step->best_effort) {
        const control_progress *old = &connection_status(w->connection)->progress;
        uint64_t accounted_for = max_u64(old->stored, step->daemon.skipped_to);
        step->skipped +=
            old->dropped + step->daemon.ended - min_u64(step->daemon.ended, accounted_for);
    }
    writer_disconnect(w, d);
    w->connection = c;
    memset(&step->daemon, 0, sizeof step->daemon);
    step->daemon.ended = step->ended;
    step->messages = 0;
    attributes_mark_unsent(w->attributes);
    variables_reconnect(step->variables);
}

gstage_status writer_connect(gstage_writer *w, deadline *d, gstage_error *error) {
    connection *c = connection_create(&w->step, &w->identity);
    if (!c)
        return FAIL_MEMORY(error);
    gstage_status status = connection_open(c, &w->directory, d, error);
    if (status)
        connection_close(c, d);
    else
        replace_connection(w, c, d);
    return status;
}

gstage_status writer_try_connect(gstage_writer *w, gstage_error *error) {
    double began = clock_now();
    if (w->connection && began < w->next_attempt)
        return GSTAGE_OK;
    connection *c = connection_create(&w->step, &w->identity);
    if (!c)
        return FAIL_MEMORY(error);
    bool is_connected = connection_try_open(c, &w->directory);
    double pause = ATTEMPT_SPACING * (clock_now() - began);
    deadline d = deadline_start(w->step.timeout);
    if (is_connected || !w->connection)
        replace_connection(w, c, &d);
    else
        connection_close(c, &d);
    if (is_connected) {
        const daemon_status *daemon = connection_status(c);
        while (!daemon->has_welcomed && !connection_wait(c, &d, "the daemon", NULL))
            continue;
        if (daemon->lost.status)
            pause = REJECTED_SECONDS;
    }
    w->next_attempt = clock_now() + pause;
    return GSTAGE_OK;
}
