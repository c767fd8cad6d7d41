#include "client/writer/steps.h"

#include "client/writer/reconnect.h"
#include "client/writer/span.h"

#include <assert.h>

static const daemon_status *daemon_of(const gstage_writer *w) {
    return connection_status(w->connection);
}

static bool send_what_fits(gstage_writer *w) {
    return channel_flush(connection_channel(w->connection));
}

/* Waits until the daemon can take one more step. A range of skipped steps counts as one. */
static gstage_status await_step_capacity(gstage_writer *w, deadline *d, gstage_error *error) {
    const step_state *step = &w->step;
    while (step->daemon.ended - max_u64(daemon_of(w)->progress.stored, step->daemon.skipped_to) >=
           MAX_OPEN_STEPS - 2)
        TRY(connection_wait(w->connection, d, "the daemon to store earlier steps", error));
    return GSTAGE_OK;
}

/* Tells the daemon of the static variables that this step has left incomplete, or that are lost. */
static gstage_status withdraw_statics(connection *c, step_state *step, deadline *d,
                                      gstage_error *error) {
    for (;;) {
        if (variables_have_pending(step->variables))
            TRY(connection_await_window(c, d, error));
        withdrawal next = variables_end_step(step->variables, step->ended,
                                             step->is_cancelled ? STEP_CANCELLED : STEP_ENDED);
        if (!next.name)
            return GSTAGE_OK;
        window_push(connection_window(c), (window_entry){0});
        wire message = channel_message(connection_channel(c), CONTROL_WITHDRAW);
        wire_text(&message, (char *)next.name, sizeof(name_buffer));
        wire_bool(&message, &next.lost);
        connection_check(c, &message);
    }
}

static void write_end(connection *c, step_state *step) {
    connection_write(c, step->is_cancelled ? CONTROL_CANCEL_STEP : CONTROL_END_STEP);
    step->daemon.ended++;
    step->daemon.has_open_step = false;
    step->messages = 0;
}

/* The spans of a cancelled step may not have been filled, so they must not outlast it. */
static void make_spans_transient(step_state *step) {
    VECTOR_EACH (each, &step->reserved)
        each->info.is_static = false;
}

/* Gives back what a skipped step has taken, and cancels it if the daemon has had some of it. */
static gstage_status drop_open_step(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    step->is_cancelled = true;
    make_spans_transient(step);
    TRY(spans_commit(w->connection, step, w->holds, d, error));
    if (step->daemon.has_open_step && !daemon_of(w)->lost.status) {
        write_end(w->connection, step);
        step->daemon.skipped_to = step->daemon.ended;
    }
    return GSTAGE_OK;
}

/* Tells the daemon of the steps that a best-effort writer has skipped since its last. */
static gstage_status report_skipped(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    if (step->daemon.has_open_step)
        TRY(drop_open_step(w, d, error));
    assert(step->ended >= step->daemon.ended);
    uint64_t count = step->ended - step->daemon.ended;
    if (!count)
        return GSTAGE_OK;
    wire message = channel_message(connection_channel(w->connection), CONTROL_SKIP);
    wire_u64(&message, &count);
    connection_check(w->connection, &message);
    step->daemon.skipped_to = step->daemon.ended = step->ended;
    return GSTAGE_OK;
}

/* Fails if the step is to be skipped. */
static gstage_status prepare_best_effort(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    if (connection_poll(w->connection, NULL))
        TRY(writer_try_connect(w, error));
    TRY(connection_poll(w->connection, error));
    bool has_caught_up = send_what_fits(w) && daemon_of(w)->progress.stored == step->daemon.ended &&
                         arenas_awaited(connection_arenas(w->connection)) == NO_ARENA;
    step->daemon.is_stalled &= !has_caught_up;
    if (!daemon_of(w)->has_welcomed || step->daemon.is_stalled)
        return GSTAGE_REFUSED;
    TRY(await_step_capacity(w, d, error));
    TRY(report_skipped(w, d, error));
    return attributes_send_unsent(w->attributes, w->connection, step, error);
}

static gstage_status prepare(gstage_writer *w, deadline *d, gstage_error *error) {
    if (daemon_of(w)->is_loss_reported)
        TRY(writer_connect(w, d, error));
    TRY(connection_poll(w->connection, error));
    TRY(attributes_send_unsent(w->attributes, w->connection, &w->step, error));
    return await_step_capacity(w, d, error);
}

gstage_status steps_begin(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    if (step->phase == CLOSING)
        return put_check_capacity(w->connection, step, error);
    if (step->phase != BETWEEN_STEPS)
        return FAIL(error, GSTAGE_BAD_STATE, "step %llu is still open; call gstage_end_step first",
                    (unsigned long long)step->ended);
    gstage_status status = (step->best_effort ? prepare_best_effort : prepare)(w, d, error);
    TRY(step_absorb_failure(step, status));
    step_set_phase(step, IN_STEP);
    step->is_skipped = status;
    step->daemon.has_open_step |= !status;
    step->is_cancelled = step->gave_up = false;
    step->bytes = step->small_gpu_bytes = 0;
    return GSTAGE_OK;
}

static gstage_status send_step(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    if (step->phase == IN_STEP) {
        TRY(spans_commit(w->connection, step, w->holds, d, error));
        TRY(withdraw_statics(w->connection, step, d, error));
        write_end(w->connection, step);
        step_set_phase(step, ENDING_STEP);
    }
    return connection_send_all(w->connection, d, error);
}

/* If the step cannot be dropped without waiting, the next one that is not skipped drops it. */
static void skip_step(gstage_writer *w, deadline *d) {
    step_state *step = &w->step;
    assert(step->best_effort);
    deadline_expire(d);
    drop_open_step(w, d, NULL);
    send_what_fits(w);
    variables_end_step(step->variables, step->ended, STEP_SKIPPED);
    step->skipped++;
    step->is_skipped = false;
}

gstage_status steps_end(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    if (step->phase == BETWEEN_STEPS || step->phase == CLOSING)
        return FAIL(error, GSTAGE_BAD_STATE, "no step is open; call gstage_begin_step first");
    gstage_status status =
        step->is_skipped ? GSTAGE_OK : step_absorb_failure(step, send_step(w, d, error));
    if (status && status != GSTAGE_DAEMON_LOST)
        return status;
    if (step->is_skipped)
        skip_step(w, d);
    if (daemon_of(w)->lost.status)
        step->reserved.count = 0;
    step_set_phase(step, BETWEEN_STEPS);
    step->ended++;
    return status ? status : step_absorb_failure(step, step_take_refusal(step, error));
}

gstage_status steps_cancel(gstage_writer *w, deadline *d, gstage_error *error) {
    w->step.is_cancelled = w->step.phase == IN_STEP;
    make_spans_transient(&w->step);
    return steps_end(w, d, error);
}

/* It is no failure if the daemon goes away after it has stored the steps. With `unless_full`, the
 * wait ends as soon as the daemon says that its store is full. */
static gstage_status await_stored(gstage_writer *w, deadline *d, bool unless_full,
                                  gstage_error *error) {
    step_state *step = &w->step;
    const daemon_status *daemon = daemon_of(w);
    while (daemon->progress.stored < step->daemon.ended && !step->daemon.is_stalled &&
           !(unless_full && daemon->blocked.status)) {
        gstage_status status =
            connection_wait(w->connection, d, "the daemon to store the steps", error);
        if (status && daemon->progress.stored < step->daemon.ended)
            return status;
    }
    return step_take_refusal(step, error);
}

gstage_status steps_flush(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    /* If the daemon was never told of an ended step, it died during that step. */
    if (step->daemon.ended < step->ended && !step->best_effort)
        TRY(connection_poll(w->connection, error));
    return step_absorb_failure(step, await_stored(w, d, false, error));
}

static gstage_status await_on_disk(gstage_writer *w, deadline *d, gstage_error *error) {
    const daemon_status *daemon = daemon_of(w);
    for (uint64_t had; (had = daemon->progress.on_disk) < w->step.daemon.ended;) {
        gstage_status status = connection_wait(w->connection, d, "the daemon's disk", error);
        if (daemon->progress.on_disk > had && status != GSTAGE_INTERRUPTED) {
            *d = deadline_start(w->step.timeout);
        } else if (status == GSTAGE_TIMEOUT) {
            bool is_alone = w->identity.size == 1;
            return FAIL(error, status, "timed out waiting for step %llu to reach the disk: %.800s",
                        (unsigned long long)had,
                        daemon->disk.status ? daemon->disk.text
                        : is_alone          ? "the disk or the daemon is slow, or frozen"
                                            : "another rank on this node has yet to end it, or the "
                                              "disk is slow");
        } else if (status) {
            return status;
        }
    }
    return GSTAGE_OK;
}

gstage_status steps_flush_to_disk(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    const daemon_status *daemon = daemon_of(w);
    if (daemon->has_welcomed && !daemon->welcome.has_disk)
        return FAIL(error, GSTAGE_BAD_STATE,
                    "the daemon has no disk; set disk.directory in its configuration");
    if (daemon->has_welcomed && !daemon->lost.status && step->phase != CLOSING &&
        daemon->progress.on_disk < step->daemon.ended) {
        wire message = channel_message(connection_channel(w->connection), CONTROL_SAVE);
        wire_u64(&message, &step->daemon.ended);
        connection_check(w->connection, &message);
    }
    TRY(steps_flush(w, d, error));
    if (step->daemon.is_stalled)
        return GSTAGE_OK;
    return step_absorb_failure(step, await_on_disk(w, d, error));
}

static gstage_status write_close(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    if (step->phase == CLOSING)
        return GSTAGE_OK;
    step->ended += step->phase == ENDING_STEP;
    if (step->phase == IN_STEP)
        error_format(&w->unended, GSTAGE_BAD_STATE, 0, "step %llu was still open, and is discarded",
                     (unsigned long long)step->ended);
    gstage_status status = connection_poll(w->connection, error);
    if (!status && step->best_effort && step->phase != IN_STEP)
        report_skipped(w, d, NULL);
    step_set_phase(step, CLOSING);
    TRY(status);
    connection_write(w->connection, CONTROL_CLOSE);
    return GSTAGE_OK;
}

gstage_status steps_finish(gstage_writer *w, deadline *d, gstage_error *error) {
    gstage_status status = write_close(w, d, error);
    if (!status && !(status = connection_send_all(w->connection, d, error)))
        status = await_stored(w, d, false, error);
    TRY(step_absorb_failure(&w->step, status));
    return w->unended.status ? FAIL(error, w->unended.status, "%s", w->unended.text) : GSTAGE_OK;
}

gstage_status steps_finish_at_once(gstage_writer *w, deadline *d, gstage_error *error) {
    deadline_expire(d);
    gstage_status status = write_close(w, d, error);
    send_what_fits(w);
    w->step.gave_up = true;
    return step_absorb_failure(&w->step, status);
}

gstage_status steps_abort(gstage_writer *w, deadline *d, gstage_error *error) {
    step_state *step = &w->step;
    step->ended += step->phase == ENDING_STEP;
    step_set_phase(step, CLOSING);
    gstage_status status = connection_poll(w->connection, error);
    send_what_fits(w);
    /* A writer whose last wait has just timed out does not wait a second time. */
    if (!status && !step->gave_up && !daemon_of(w)->blocked.status &&
        !(status = connection_send_all(w->connection, d, error)))
        status = await_stored(w, d, true, error);
    return step_absorb_failure(step, status);
}
