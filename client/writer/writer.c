/* A writer's life cycle: open, flush and close; and the calls that take its lock for a step. */
#include "client/writer/internal.h"

#include "common/os/job.h"
#include "common/wire/protocol.h"

#include <sys/random.h>

/* A best-effort writer gives up a step if the daemon takes nothing for this long. */
#define STALL_SECONDS 0.25

/* A lone rank's run is known by a random number. Several need something that they all know. */
static gstage_status identify(control_open *identity, uint64_t run, gstage_error *error) {
    if (getrandom(&identity->nonce, sizeof identity->nonce, 0) < 0)
        return FAIL_ERRNO(error, "cannot get random bytes");
    uint64_t launch = job_launch(identity->size);
    identity->pid = (uint64_t)getpid();
    identity->job = job_current();
    identity->label_is_id = run || identity->size == 1;
    if (identity->label_is_id)
        identity->label = run ? run : run_id_from(identity->nonce);
    else if (launch)
        identity->label = run_id_from(launch);
    else
        identity->team = job_of_other_ranks();
    return GSTAGE_OK;
}

static gstage_status set_up(gstage_writer *w, const char *stream,
                            const gstage_writer_options *options, gstage_error *error) {
    int size = options->size ? options->size : 1;
    if (options->rank < 0 || options->rank >= size || (unsigned)size > MAX_RANKS)
        return FAIL(error, GSTAGE_INVALID, "rank %d of %d is not possible", options->rank, size);
    if (options->run > BOX_LIMIT)
        return FAIL(error, GSTAGE_INVALID, "a run's id is at most 2^58");
    TRY(name_check("stream", stream, error));
    TRY(deadline_init(&w->deadline, options->timeout, options->interrupt, error));
    TRY(contact_locate(options->directory, &w->directory, error));
    w->gpu_deadline = w->deadline;
    w->identity = (control_open){.rank = (uint32_t)options->rank,
                                 .size = (uint32_t)size,
                                 .best_effort = options->best_effort};
    memcpy(w->identity.stream, stream, strlen(stream));
    TRY(identify(&w->identity, options->run, error));
    if (options->best_effort) {
        w->deadline.seconds = STALL_SECONDS;
        return connection_try(w, error);
    }
    deadline p = deadline_start(w->deadline);
    return connection_open(w, &p, error);
}

gstage_status gstage_writer_open(const char *stream, const gstage_writer_options *options,
                                 gstage_writer **writer, gstage_error *error) {
    if (!writer)
        return FAIL(error, GSTAGE_INVALID, "the place for the writer is NULL");
    gstage_writer *w = calloc(1, sizeof *w);
    if (!w)
        return FAIL_MEMORY(error);
    pthread_mutex_init(&w->lock, NULL);
    pthread_mutex_lock(&w->lock);
    gstage_status status =
        set_up(w, stream, options ? options : &(gstage_writer_options){0}, error);
    pthread_mutex_unlock(&w->lock);
    if (status) {
        pthread_mutex_destroy(&w->lock);
        free(w);
        return status;
    }
    *writer = w;
    return GSTAGE_OK;
}

static gstage_status locked(gstage_writer *w,
                            gstage_status (*action)(gstage_writer *, deadline *, gstage_error *),
                            gstage_error *error) {
    TRY(writer_check(w, error));
    deadline p = deadline_start(w->deadline);
    pthread_mutex_lock(&w->lock);
    gstage_status status = action(w, &p, error);
    pthread_mutex_unlock(&w->lock);
    return status;
}

gstage_status gstage_begin_step(gstage_writer *w, gstage_error *error) {
    return locked(w, step_begin, error);
}

gstage_status gstage_end_step(gstage_writer *w, gstage_error *error) {
    return locked(w, step_end, error);
}

gstage_status gstage_cancel_step(gstage_writer *w, gstage_error *error) {
    return locked(w, step_cancel, error);
}

/* Once the steps are stored, the daemon's going away is no failure of the flush. With
 * `unless_full` it leaves them to the daemon as soon as they have to wait for room. */
static gstage_status await_stored(gstage_writer *w, deadline *p, bool unless_full,
                                  gstage_error *error) {
    const connection *c = w->c;
    while (c->progress.stored < c->told_steps && !c->stalled &&
           !(unless_full && c->blocked.status)) {
        gstage_status status = connection_wait(w, p, "the daemon to store the steps", error);
        if (status && c->progress.stored < c->told_steps)
            return status;
    }
    return take_refusal(w, error);
}

static gstage_status flush(gstage_writer *w, deadline *p, gstage_error *error) {
    if (w->c->told_steps < w->ended && !w->identity.best_effort) /* it died with one of them */
        TRY(connection_poll(w, error));
    return writer_excuse(w, await_stored(w, p, false, error));
}

gstage_status gstage_flush(gstage_writer *w, gstage_error *error) {
    return locked(w, flush, error);
}

static gstage_status check_copies(gstage_writer *w, deadline *p, gstage_error *error) {
    (void)p;
    if (connection_copies_done(w->c))
        return GSTAGE_OK;
    return FAIL(error, GSTAGE_TIMEOUT, "the GPU has not reached an earlier put yet");
}

gstage_status gstage_await_copies(gstage_writer *w, bool wait, gstage_error *error) {
    TRY(writer_check(w, error));
    deadline p = deadline_start(w->gpu_deadline);
    gstage_status status;
    for (unsigned pause = 10; (status = locked(w, check_copies, wait ? NULL : error)) && wait;
         pause += pause / 8) {
        if ((status = deadline_check(&p)))
            return FAIL(error, status, "%s waiting for the GPU", deadline_verb(status));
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
    const control_progress *known = &w->c->progress;
    gstage_progress now = {w->ended, known->stored, known->delivered,
                           w->identity.best_effort ? w->skipped + known->dropped : 0};
    pthread_mutex_unlock(&w->lock);
    return now;
}

const char *gstage_lost_static(gstage_writer *w, size_t index) {
    if (writer_check(w, NULL))
        return NULL;
    pthread_mutex_lock(&w->lock);
    const char *name = variables_lost_at(&w->variables, index);
    pthread_mutex_unlock(&w->lock);
    return name;
}

static gstage_status tell_close(gstage_writer *w, deadline *p, gstage_error *error) {
    if (w->state == CLOSING)
        return GSTAGE_OK;
    w->ended += w->state == ENDING_STEP;
    if (w->state == IN_STEP)
        error_format(&w->unended, GSTAGE_BAD_STATE, 0, "step %llu was still open, and is discarded",
                     (unsigned long long)w->ended);
    gstage_status status = connection_poll(w, error);
    if (!status && w->identity.best_effort && w->state != IN_STEP)
        steps_catch_up(w, p, NULL);
    w->state = CLOSING;
    TRY(status);
    send_plain(w->c, CONTROL_CLOSE);
    return GSTAGE_OK;
}

static gstage_status finish(gstage_writer *w, deadline *p, gstage_error *error) {
    gstage_status status = tell_close(w, p, error);
    if (!status && !(status = send_all(w, p, error)))
        status = await_stored(w, p, false, error);
    TRY(writer_excuse(w, status));
    return w->unended.status ? FAIL(error, w->unended.status, "%s", w->unended.text) : GSTAGE_OK;
}

static gstage_status finish_at_once(gstage_writer *w, deadline *p, gstage_error *error) {
    p->at = 0;
    gstage_status status = tell_close(w, p, error);
    channel_flush(&w->c->link);
    w->gave_up = true;
    return writer_excuse(w, status);
}

gstage_status gstage_writer_finish(gstage_writer *w, bool wait, gstage_error *error) {
    return locked(w, wait ? finish : finish_at_once, error);
}

/* A writer that has just waited in vain does not wait once more. */
static gstage_status abandon(gstage_writer *w, deadline *p, gstage_error *error) {
    w->ended += w->state == ENDING_STEP;
    w->state = CLOSING;
    gstage_status status = connection_poll(w, error);
    channel_flush(&w->c->link);
    if (!status && !w->gave_up && !w->c->blocked.status && !(status = send_all(w, p, error)))
        status = await_stored(w, p, true, error);
    return writer_excuse(w, status);
}

static gstage_status destroy(gstage_writer *w,
                             gstage_status (*ending)(gstage_writer *, deadline *, gstage_error *),
                             gstage_error *error) {
    if (writer_check(w, NULL)) /* a forked process leaves it to its parent */
        return GSTAGE_OK;
    gstage_status status = locked(w, ending, error);
    deadline p = deadline_start(w->gpu_deadline);
    if (status == GSTAGE_TIMEOUT || status == GSTAGE_INTERRUPTED || w->gave_up)
        p.at = 0;
    connection_close(w->c, &p);
    pthread_mutex_destroy(&w->lock);
    VECTOR_EACH (each, &w->attributes)
        free((void *)each->values.data);
    variables_free(&w->variables);
    free(w->attributes.items);
    free(w->spans.items);
    free(w);
    return status;
}

gstage_status gstage_writer_close(gstage_writer *w, gstage_error *error) {
    return destroy(w, finish, error);
}

gstage_status gstage_writer_abort(gstage_writer *w, gstage_error *error) {
    return destroy(w, abandon, error);
}
