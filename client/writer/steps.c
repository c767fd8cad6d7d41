/* Beginning and ending a step. A best-effort writer skips one that the daemon cannot take now. */
#include "client/writer/internal.h"

gstage_status send_all(gstage_writer *w, deadline *p, gstage_error *error) {
    while (!w->c->lost.status && !channel_flush(&w->c->link))
        TRY(connection_wait(w, p, "the daemon to read its socket", error));
    return w->c->lost.status || w->c->link.hung_up ? connection_poll(w, error) : GSTAGE_OK;
}

void send_plain(connection *c, uint32_t kind) {
    wire message = channel_message(&c->link, kind);
    connection_check(c, &message);
}

static bool has_too_many_open_steps(const connection *c) {
    /* A range of skipped steps counts as one. */
    return c->told_steps - max_u64(c->progress.stored, c->skipped_to) >= MAX_OPEN_STEPS - 2;
}

static gstage_status withdraw_statics(gstage_writer *w, deadline *p, gstage_error *error) {
    connection *c = w->c;
    for (;;) {
        if (w->variables.pending.count)
            TRY(await_ticket(w, p, error));
        withdrawal next =
            variables_settle(&w->variables, w->ended, w->cancelling ? STEP_CANCELLED : STEP_ENDED);
        if (!next.name)
            return GSTAGE_OK;
        ticket_issue(c);
        wire message = channel_message(&c->link, CONTROL_WITHDRAW);
        wire_text(&message, (char *)next.name, sizeof(name_buffer));
        wire_bool(&message, &next.lost);
        connection_check(c, &message);
    }
}

static void tell_end(gstage_writer *w) {
    send_plain(w->c, w->cancelling ? CONTROL_CANCEL_STEP : CONTROL_END_STEP);
    w->c->told_steps++;
    w->c->has_open_step = false;
    w->step_slabs = 0;
}

static void forget_static_spans(gstage_writer *w) {
    VECTOR_EACH (each, &w->spans)
        each->info.is_static = false; /* it may not have been filled */
}

/* Gives back what a skipped step has taken, and cancels it if the daemon has had some of it. */
static gstage_status drop_open_step(gstage_writer *w, deadline *p, gstage_error *error) {
    connection *c = w->c;
    w->cancelling = true;
    forget_static_spans(w);
    TRY(commit_spans(w, p, error));
    if (c->has_open_step && !c->lost.status) {
        tell_end(w);
        c->skipped_to = c->told_steps;
    }
    return GSTAGE_OK;
}

gstage_status steps_catch_up(gstage_writer *w, deadline *p, gstage_error *error) {
    connection *c = w->c;
    if (c->has_open_step)
        TRY(drop_open_step(w, p, error));
    uint64_t count = w->ended - c->told_steps;
    if (!count)
        return GSTAGE_OK;
    wire message = channel_message(&c->link, CONTROL_SKIP);
    wire_u64(&message, &count);
    connection_check(c, &message);
    c->skipped_to = c->told_steps = w->ended;
    return GSTAGE_OK;
}

/* Fails if the step is to be skipped. */
static gstage_status prepare_best_effort(gstage_writer *w, deadline *p, gstage_error *error) {
    if (connection_poll(w, NULL))
        TRY(connection_try(w, error));
    TRY(connection_poll(w, error));
    connection *c = w->c;
    bool is_sent = channel_flush(&c->link);
    bool has_caught_up = is_sent && c->progress.stored == c->told_steps && !c->asking;
    c->stalled &= !has_caught_up;
    if (!c->welcomed || c->stalled)
        return GSTAGE_REFUSED;
    while (has_too_many_open_steps(c))
        TRY(connection_wait(w, p, "the daemon to store earlier steps", error));
    TRY(steps_catch_up(w, p, error));
    return attributes_resend(w, error);
}

static gstage_status prepare(gstage_writer *w, deadline *p, gstage_error *error) {
    if (w->loss_reported)
        TRY(connection_open(w, p, error));
    TRY(connection_poll(w, error));
    TRY(attributes_resend(w, error));
    while (has_too_many_open_steps(w->c))
        TRY(connection_wait(w, p, "the daemon to store earlier steps", error));
    return GSTAGE_OK;
}

gstage_status step_begin(gstage_writer *w, deadline *p, gstage_error *error) {
    if (w->state == CLOSING)
        return check_more(w, error);
    if (w->state != BETWEEN_STEPS)
        return FAIL(error, GSTAGE_BAD_STATE, "step %llu is still open; call gstage_end_step first",
                    (unsigned long long)w->ended);
    gstage_status status = (w->identity.best_effort ? prepare_best_effort : prepare)(w, p, error);
    TRY(writer_excuse(w, status));
    w->state = IN_STEP;
    w->skipping = status;
    w->c->has_open_step |= !status;
    w->cancelling = w->gave_up = false;
    w->step_small_bytes = 0;
    return GSTAGE_OK;
}

static gstage_status hand_over(gstage_writer *w, deadline *p, gstage_error *error) {
    if (w->state == IN_STEP) {
        TRY(commit_spans(w, p, error));
        TRY(withdraw_statics(w, p, error));
        tell_end(w);
        w->state = ENDING_STEP;
    }
    return send_all(w, p, error);
}

/* If the step cannot be dropped now, the next one that is not skipped does that first. */
static void skip(gstage_writer *w, deadline *p) {
    p->at = 0;
    drop_open_step(w, p, NULL);
    channel_flush(&w->c->link);
    variables_settle(&w->variables, w->ended, STEP_SKIPPED);
    w->skipped++;
    w->skipping = false;
}

gstage_status step_end(gstage_writer *w, deadline *p, gstage_error *error) {
    if (w->state == BETWEEN_STEPS || w->state == CLOSING)
        return FAIL(error, GSTAGE_BAD_STATE, "no step is open; call gstage_begin_step first");
    gstage_status status = w->skipping ? GSTAGE_OK : writer_excuse(w, hand_over(w, p, error));
    if (status && status != GSTAGE_DAEMON_LOST)
        return status;
    if (w->skipping)
        skip(w, p);
    if (w->c->lost.status)
        w->spans.count = 0;
    w->state = BETWEEN_STEPS;
    w->ended++;
    return status ? status : writer_excuse(w, take_refusal(w, error));
}

gstage_status step_cancel(gstage_writer *w, deadline *p, gstage_error *error) {
    w->cancelling = w->state == IN_STEP;
    forget_static_spans(w);
    return step_end(w, p, error);
}
