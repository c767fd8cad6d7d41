/* A writer's life cycle: open, the steps, flush and close. */
#include "client/writer/internal.h"

#include <unistd.h>

gstage_status take_refusal(gstage_writer *w, gstage_error *error) {
    gstage_status status = w->refusal.status;
    if (status && error)
        *error = w->refusal;
    w->refusal.status = GSTAGE_OK;
    return status;
}

static gstage_status set_up(gstage_writer *w, const char *stream,
                            const gstage_writer_options *options, gstage_error *error) {
    int size = options->size ? options->size : 1;
    if (options->rank < 0 || options->rank >= size || (unsigned)size > MAX_RANKS)
        return FAIL(error, GSTAGE_INVALID, "rank %d of %d is not possible", options->rank, size);
    if (options->run > BOX_LIMIT)
        return FAIL(error, GSTAGE_INVALID, "a run's id is at most 2^58");
    TRY(name_check("stream", stream, error));
    TRY(patience_init(&w->patience, options->timeout, options->interrupt, error));
    TRY(contact_locate(options->directory, &w->directory, error));
    w->identity = (control_open){
        .rank = (uint32_t)options->rank, .size = (uint32_t)size, .run = options->run};
    memcpy(w->identity.stream, stream, strlen(stream));
    patience p = patience_start(w->patience);
    return connection_open(w, &p, error);
}

gstage_status gstage_writer_open(const char *stream, const gstage_writer_options *options,
                                 gstage_writer **writer, gstage_error *error) {
    if (!writer)
        return FAIL(error, GSTAGE_INVALID, "the place for the writer is NULL");
    gstage_writer *w = calloc(1, sizeof *w);
    if (!w)
        return FAIL_MEMORY(error);
    gstage_status status =
        set_up(w, stream, options ? options : &(gstage_writer_options){0}, error);
    if (status) {
        free(w);
        return status;
    }
    pthread_mutex_init(&w->lock, NULL);
    *writer = w;
    return GSTAGE_OK;
}

static gstage_status locked(gstage_writer *w,
                            gstage_status (*action)(gstage_writer *, patience *, gstage_error *),
                            gstage_error *error) {
    TRY(writer_check(w, error));
    patience p = patience_start(w->patience);
    pthread_mutex_lock(&w->lock);
    gstage_status status = action(w, &p, error);
    pthread_mutex_unlock(&w->lock);
    return status;
}

static gstage_status begin_step(gstage_writer *w, patience *p, gstage_error *error) {
    if (w->state != BETWEEN_STEPS)
        return FAIL(error, GSTAGE_BAD_STATE, "step %llu is still open; call gstage_end_step first",
                    (unsigned long long)w->ended);
    if (w->loss_reported)
        TRY(connection_open(w, p, error));
    TRY(connection_poll(w, error));
    TRY(attributes_resend(w, error));
    while (w->ended - w->c->progress.stored >= MAX_OPEN_STEPS)
        TRY(connection_wait(w, p, "the daemon to store earlier steps", error));
    w->state = IN_STEP;
    w->cancelling = false;
    w->step_small_bytes = 0;
    return GSTAGE_OK;
}

gstage_status gstage_begin_step(gstage_writer *w, gstage_error *error) {
    return locked(w, begin_step, error);
}

static gstage_status send_all(gstage_writer *w, patience *p, gstage_error *error) {
    while (!w->c->lost.status && !channel_flush(&w->c->link))
        TRY(connection_wait(w, p, "the daemon to read its socket", error));
    return w->c->lost.status || w->c->link.hung_up ? connection_poll(w, error) : GSTAGE_OK;
}

static void send_plain(connection *c, uint32_t kind) {
    wire message = channel_message(&c->link, kind);
    connection_check(c, &message);
}

static gstage_status hand_over(gstage_writer *w, patience *p, gstage_error *error) {
    if (w->state == IN_STEP) {
        TRY(commit_spans(w, p, error));
        send_plain(w->c, w->cancelling ? CONTROL_CANCEL_STEP : CONTROL_END_STEP);
        w->state = ENDING_STEP;
    }
    return send_all(w, p, error);
}

static gstage_status end_step(gstage_writer *w, patience *p, gstage_error *error) {
    if (w->state == BETWEEN_STEPS)
        return FAIL(error, GSTAGE_BAD_STATE, "no step is open; call gstage_begin_step first");
    gstage_status status = hand_over(w, p, error);
    if (status && status != GSTAGE_DAEMON_LOST)
        return status;
    w->state = BETWEEN_STEPS;
    w->spans.count = w->step_slabs = 0;
    w->ended++;
    return status ? status : take_refusal(w, error);
}

gstage_status gstage_end_step(gstage_writer *w, gstage_error *error) {
    return locked(w, end_step, error);
}

static gstage_status cancel_step(gstage_writer *w, patience *p, gstage_error *error) {
    w->cancelling = w->state == IN_STEP;
    VECTOR_EACH (each, &w->spans)
        each->info.is_static = false; /* it may not have been filled */
    return end_step(w, p, error);
}

gstage_status gstage_cancel_step(gstage_writer *w, gstage_error *error) {
    return locked(w, cancel_step, error);
}

/* Once the steps are stored, the daemon's going away is no failure of the flush. */
static gstage_status flush(gstage_writer *w, patience *p, gstage_error *error) {
    while (w->c->progress.stored < w->ended) {
        gstage_status status = connection_wait(w, p, "the daemon to store the steps", error);
        if (status && w->c->progress.stored < w->ended)
            return status;
    }
    return take_refusal(w, error);
}

gstage_status gstage_flush(gstage_writer *w, gstage_error *error) {
    return locked(w, flush, error);
}

static gstage_status check_copies(gstage_writer *w, patience *p, gstage_error *error) {
    (void)p;
    if (connection_copies_done(w->c))
        return GSTAGE_OK;
    return FAIL(error, GSTAGE_TIMEOUT, "the GPU has not reached an earlier put yet");
}

gstage_status gstage_await_copies(gstage_writer *w, bool wait, gstage_error *error) {
    TRY(writer_check(w, error));
    patience p = patience_start(w->patience);
    gstage_status status;
    for (unsigned pause = 10; (status = locked(w, check_copies, wait ? NULL : error)) && wait;
         pause += pause / 8) {
        if ((status = patience_left(&p)))
            return FAIL(error, status, "%s waiting for the GPU", patience_verb(status));
        usleep(pause = (unsigned)min_u64(pause, 1000));
    }
    return status;
}

gstage_progress gstage_writer_progress(gstage_writer *w) {
    if (writer_check(w, NULL))
        return (gstage_progress){0};
    pthread_mutex_lock(&w->lock);
    bool reported = w->loss_reported;
    connection_poll(w, NULL);
    w->loss_reported = reported;
    gstage_progress now = {w->ended, w->c->progress.stored, w->c->progress.delivered};
    pthread_mutex_unlock(&w->lock);
    return now;
}

static gstage_status finish(gstage_writer *w, patience *p, gstage_error *error) {
    w->ended += w->state == ENDING_STEP;
    TRY(connection_poll(w, error));
    if (!w->aborting)
        send_plain(w->c, CONTROL_CLOSE);
    TRY(send_all(w, p, error));
    TRY(flush(w, p, error));
    if (w->state == IN_STEP && !w->aborting)
        return FAIL(error, GSTAGE_BAD_STATE, "step %llu was still open, and is discarded",
                    (unsigned long long)w->ended);
    return GSTAGE_OK;
}

gstage_status gstage_writer_close(gstage_writer *w, gstage_error *error) {
    if (writer_check(w, NULL)) /* a forked process leaves it to its parent */
        return GSTAGE_OK;
    gstage_status status = locked(w, finish, error);
    patience p = patience_start(w->patience);
    if (status == GSTAGE_TIMEOUT || status == GSTAGE_INTERRUPTED)
        p.deadline = 0;
    connection_close(w->c, &p);
    pthread_mutex_destroy(&w->lock);
    VECTOR_EACH (each, &w->attributes)
        free((void *)each->values.data);
    free(w->attributes.items);
    free(w->spans.items);
    free(w);
    return status;
}

gstage_status gstage_writer_abort(gstage_writer *w, gstage_error *error) {
    if (w)
        w->aborting = true;
    return gstage_writer_close(w, error);
}
