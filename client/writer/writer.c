/* The calls of <gstage/writer.h>. Each checks its arguments, takes the lock, and hands on. */
#include "client/writer/batch.h"
#include "client/writer/reconnect.h"
#include "client/writer/span.h"
#include "client/writer/steps.h"
#include "common/os/beacon.h"
#include "common/os/job.h"
#include "common/os/process.h"
#include "common/wire/protocol.h"

#include <sys/random.h>
#include <unistd.h>

/* A best-effort writer gives up a step if the daemon takes nothing for this long. */
#define STALL_SECONDS 0.25

static gstage_status check_usable(const gstage_writer *w, gstage_error *error) {
    if (!w)
        return FAIL(error, GSTAGE_BAD_STATE, "the writer is closed, or was never opened");
    if (w->identity.pid != (uint64_t)process_id())
        return FAIL(error, GSTAGE_BAD_STATE, "a writer cannot be used in a forked process");
    return GSTAGE_OK;
}

static void lock(gstage_writer *w) {
    pthread_mutex_lock(&w->step.lock);
}

/* Returns `status`, which may be that of a call that needs the lock. */
static gstage_status unlock(gstage_writer *w, gstage_status status) {
    pthread_mutex_unlock(&w->step.lock);
    return status;
}

static gstage_status call_locked(gstage_writer *w, steps_call *call, gstage_error *error) {
    TRY(check_usable(w, error));
    deadline d = deadline_start(w->step.timeout);
    lock(w);
    return unlock(w, call(w, &d, error));
}

/* Chooses what tells this run from others. A single rank uses a random number. Several ranks need
 * something that they all know: the caller's id, the launch, or else the job. */
static gstage_status identify(control_open *identity, uint64_t run, gstage_error *error) {
    if (getrandom(&identity->nonce, sizeof identity->nonce, 0) < 0)
        return FAIL_ERRNO(error, "cannot get random bytes");
    uint64_t launch = job_launch(identity->size);
    identity->pid = (uint64_t)process_id();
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
    TRY(deadline_init(&w->step.timeout, options->timeout, options->interrupt, error));
    TRY(contact_locate(options->directory, &w->directory, error));
    if (!(w->step.variables = variables_create()) || !(w->holds = holds_create()) ||
        !(w->attributes = attributes_create()))
        return FAIL_MEMORY(error);
    w->gpu_timeout = w->step.timeout;
    w->step.best_effort = options->best_effort;
    w->identity = (control_open){.rank = (uint32_t)options->rank,
                                 .size = (uint32_t)size,
                                 .best_effort = options->best_effort};
    memcpy(w->identity.stream, stream, strlen(stream));
    TRY(identify(&w->identity, options->run, error));
    w->beacon = beacon_open(w->identity.nonce);
    if (options->best_effort) {
        w->step.timeout.seconds = STALL_SECONDS;
        return writer_try_connect(w, error);
    }
    deadline d = deadline_start(w->step.timeout);
    return writer_connect(w, &d, error);
}

static void writer_free(gstage_writer *w) {
    pthread_mutex_destroy(&w->step.lock);
    beacon_close(w->beacon);
    attributes_destroy(w->attributes);
    variables_destroy(w->step.variables);
    holds_destroy(w->holds);
    free(w->step.reserved.items);
    free(w);
}

gstage_status gstage_writer_open(const char *stream, const gstage_writer_options *options,
                                 gstage_writer **writer, gstage_error *error) {
    if (!writer)
        return FAIL(error, GSTAGE_INVALID, "the place for the writer is NULL");
    gstage_writer *w = calloc(1, sizeof *w);
    if (!w)
        return FAIL_MEMORY(error);
    w->beacon = -1;
    pthread_mutex_init(&w->step.lock, NULL);
    lock(w);
    gstage_status status =
        unlock(w, set_up(w, stream, options ? options : &(gstage_writer_options){0}, error));
    if (status)
        writer_free(w);
    else
        *writer = w;
    return status;
}

gstage_status gstage_begin_step(gstage_writer *w, gstage_error *error) {
    return call_locked(w, steps_begin, error);
}

gstage_status gstage_put(gstage_writer *w, const char *name, const gstage_array *array,
                         const gstage_placement *placement, gstage_error *error) {
    checked_put put;
    TRY(check_usable(w, error));
    TRY(put_check_arguments(name, array, true, placement, w->identity.rank, &put, error));
    lock(w);
    TRY(unlock(w, put_block(w->connection, &w->step, &put, error)));
    return put_await_copy(&put, error);
}

gstage_status gstage_put_many(gstage_writer *w, const gstage_put_request *requests, size_t count,
                              size_t *done, gstage_error *error) {
    if (done)
        *done = 0;
    TRY(check_usable(w, error));
    if (count && !requests)
        return FAIL(error, GSTAGE_INVALID, "the requests are NULL");
    lock(w);
    return unlock(
        w, batch_put(w->connection, &w->step, w->identity.rank, requests, count, done, error));
}

static gstage_status reserve(gstage_writer *w, const char *name, const gstage_array *array,
                             const gstage_placement *placement, void **data,
                             gstage_span_hold **hold, gstage_error *error) {
    checked_put put;
    TRY(check_usable(w, error));
    TRY(span_check_arguments(name, array, placement, w->identity.rank, data, &put, error));
    lock(w);
    return unlock(w, span_reserve(w->connection, &w->step, w->holds, &put.slab, data, hold, error));
}

gstage_status gstage_reserve(gstage_writer *w, const char *name, const gstage_array *array,
                             const gstage_placement *placement, void **data, gstage_error *error) {
    return reserve(w, name, array, placement, data, NULL, error);
}

gstage_status gstage_reserve_held(gstage_writer *w, const char *name, const gstage_array *array,
                                  const gstage_placement *placement, void **data,
                                  gstage_span_hold **hold, gstage_error *error) {
    if (!hold)
        return FAIL(error, GSTAGE_INVALID, "the place for the hold is NULL");
    *hold = NULL;
    return reserve(w, name, array, placement, data, hold, error);
}

gstage_status gstage_put_attribute(gstage_writer *w, const char *variable, const char *name,
                                   gstage_type type, const void *values, size_t count,
                                   gstage_error *error) {
    return gstage_put_shaped_attribute(w, variable, name, type, values, count, NULL, error);
}

gstage_status gstage_put_shaped_attribute(gstage_writer *w, const char *variable, const char *name,
                                          gstage_type type, const void *values, size_t count,
                                          const gstage_form *form, gstage_error *error) {
    attribute_record record;
    TRY(check_usable(w, error));
    TRY(attribute_check_arguments(variable, name, type, values, count, form, &record, error));
    lock(w);
    return unlock(w, attributes_put(w->attributes, w->connection, &w->step, &record, error));
}

gstage_status gstage_end_step(gstage_writer *w, gstage_error *error) {
    return call_locked(w, steps_end, error);
}

gstage_status gstage_cancel_step(gstage_writer *w, gstage_error *error) {
    return call_locked(w, steps_cancel, error);
}

gstage_status gstage_flush(gstage_writer *w, gstage_error *error) {
    return call_locked(w, steps_flush, error);
}

gstage_status gstage_flush_to_disk(gstage_writer *w, gstage_error *error) {
    return call_locked(w, steps_flush_to_disk, error);
}

static bool are_copies_done(gstage_writer *w) {
    lock(w);
    bool done = window_copies_done(connection_window(w->connection));
    unlock(w, GSTAGE_OK);
    return done;
}

gstage_status gstage_await_copies(gstage_writer *w, bool wait, gstage_error *error) {
    TRY(check_usable(w, error));
    deadline d = deadline_start(w->gpu_timeout);
    for (unsigned pause = 10; !are_copies_done(w); pause += pause / 8) {
        if (!wait)
            return FAIL(error, GSTAGE_TIMEOUT, "the GPU has not reached an earlier put yet");
        gstage_status status = deadline_check(&d);
        if (status)
            return FAIL(error, status, "%s waiting for the GPU", deadline_verb(status));
        usleep(pause = (unsigned)min_u64(pause, 1000));
    }
    return GSTAGE_OK;
}

gstage_progress gstage_writer_progress(gstage_writer *w) {
    if (check_usable(w, NULL))
        return (gstage_progress){0};
    lock(w);
    connection_receive(w->connection);
    const control_progress *known = &connection_status(w->connection)->progress;
    gstage_progress now = {w->step.ended, known->stored, known->delivered,
                           w->step.best_effort ? w->step.skipped + known->dropped : 0,
                           known->on_disk};
    unlock(w, GSTAGE_OK);
    return now;
}

const char *gstage_lost_static(gstage_writer *w, size_t index) {
    if (check_usable(w, NULL))
        return NULL;
    lock(w);
    const char *name = variables_lost_at(w->step.variables, index);
    unlock(w, GSTAGE_OK);
    return name;
}

gstage_status gstage_writer_finish(gstage_writer *w, bool wait, gstage_error *error) {
    return call_locked(w, wait ? steps_finish : steps_finish_at_once, error);
}

static gstage_status end_and_free(gstage_writer *w, steps_call *ending, gstage_error *error) {
    if (check_usable(w, NULL)) /* A forked process leaves the writer to its parent. */
        return GSTAGE_OK;
    gstage_status status = call_locked(w, ending, error);
    deadline d = deadline_start(w->gpu_timeout);
    if (status == GSTAGE_TIMEOUT || status == GSTAGE_INTERRUPTED || w->step.gave_up)
        deadline_expire(&d);
    writer_disconnect(w, &d);
    writer_free(w);
    return status;
}

gstage_status gstage_writer_close(gstage_writer *w, gstage_error *error) {
    return end_and_free(w, steps_finish, error);
}

gstage_status gstage_writer_abort(gstage_writer *w, gstage_error *error) {
    return end_and_free(w, steps_abort, error);
}
