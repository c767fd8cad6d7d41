/* Getting from one step to the next. */
#include "client/reader/agreement/group.h"
#include "client/reader/agreement/wait.h"
#include "client/reader/handle.h"

#include <assert.h>

static void drop_step(gstage_reader *r) {
    r->state.question.carry =
        tuning_choose_carry(&r->tuning, catalog_describe(r->catalog).tile_count,
                            session_links(r->session)->count, r->state.group.size);
    step_index_leave_step(r->index);
    r->in_step = false;
}

/* How many of the steps from `first` up to `end` are multiples of `every`. */
static uint64_t wanted_between(const gstage_reader *r, uint64_t first, uint64_t end) {
    uint64_t every = r->state.question.every;
    return end > first ? divide_up(end, every) - divide_up(first, every) : 0;
}

static gstage_step describe_step(const gstage_reader *r, const step_agreement *found) {
    uint64_t missed = r->by_number ? 0 : wanted_between(r, r->state.next.step, found->at.step);
    unsigned because = r->state.question.latest ? GSTAGE_MISSED_SKIPPED : GSTAGE_MISSED_EXPIRED;
    if (found->missed_because)
        because = found->missed_because | (because & GSTAGE_MISSED_SKIPPED);
    catalog_facts facts = catalog_describe(r->catalog);
    return (gstage_step){r->state.run.id,
                         found->at.step,
                         missed,
                         missed ? because : 0,
                         (int)found->size,
                         facts.variable_count,
                         r->in_step ? facts.attribute_count : 0,
                         found->had_ended};
}

static void move_past(gstage_reader *r, position at, bool has_ended) {
    r->state.next = has_ended ? (position){0, 0} : (position){at.run, at.step + 1};
    r->state.question.passed = at;
    if (has_ended)
        r->state.question.finished = (position){at.run, RUN_END};
    /* The next index travels while the caller works on this step. */
    if (!r->state.question.latest || has_ended)
        session_ask_next(r->session);
}

static gstage_status open_step(gstage_reader *r, position target, uint32_t aim, double timeout,
                               gstage_step *step, gstage_error *error) {
    assert(!r->in_step);
    step_agreement found = {0};
    gstage_error cause;
    gstage_status status = wait_for_step(r->session, &r->state, r->index,
                                         reader_deadline(r, timeout), target, aim, &found, &cause);
    if (!status && (status = step_index_share(r->index, &r->state.group, found.at, &cause))) {
        drop_step(r);
        /* Some of the index may have been applied, so all of it is asked for again. */
        step_index_forget(r->index);
        r->state.run.has_had_step = false;
        session_ask(r->session, found.at, r->state.question.aim);
    }
    bool has_ended = status == GSTAGE_END_OF_STREAM || status == GSTAGE_WRITER_LOST;
    r->has_failed = status && !has_ended && (status != GSTAGE_TIMEOUT || timeout > 0);
    if (status && !has_ended)
        return FAIL(error, status, "%s", cause.text);
    r->in_step = !status;
    r->by_number = aim == SEEK_NUMBER;
    if (!r->state.run.has_had_step && found.run_id)
        r->state.run.id = found.run_id;
    r->state.run.has_had_step |= r->in_step;
    r->state.run.loss_told &= !r->in_step;
    r->step = describe_step(r, &found);
    if (step)
        *step = r->step;
    if (!r->by_number)
        move_past(r, found.at, has_ended);
    return status ? FAIL(error, status, "%s", cause.text) : GSTAGE_OK;
}

/* A named reader that is killed once a step is finished must not get that step again. */
static bool resumes(const gstage_reader *r) {
    return r->state.question.name[0] && !r->state.question.viewer;
}

static gstage_status leave_step(gstage_reader *r, gstage_error *error) {
    if (!r->state.question.stream[0])
        return FAIL(error, GSTAGE_BAD_STATE, "a reader of references follows no stream");
    if (!r->in_step)
        return GSTAGE_OK;
    drop_step(r);
    return group_barrier(&r->state.group, error);
}

/* Tells the daemons that the step is done with. A step that was opened by number is released by
 * itself, unless it happens to be the next one. */
static void report_finished(gstage_reader *r) {
    uint64_t number = r->step.number;
    if (r->by_number && r->state.next.run &&
        number == round_up(r->state.next.step, r->state.question.every))
        r->state.next.step = number + 1;
    if (r->state.next.run && number + 1 == r->state.next.step) {
        r->state.question.finished = r->state.next;
        session_tell(r->session, PROTOCOL_FINISH, r->state.next);
    } else {
        session_tell(r->session, PROTOCOL_RELEASE, (position){r->state.run.key, number});
    }
    if (resumes(r))
        session_confirm(r->session);
}

/* A recording owes nothing, so a step of it is only opened and left. */
static gstage_status play_step(gstage_reader *r, uint64_t number, double timeout, gstage_step *step,
                               gstage_error *error) {
    gstage_status status =
        playback_open_step(r->playback, number, reader_deadline(r, timeout), &r->step, error);
    r->in_step = !status;
    if (step)
        *step = r->step;
    return status;
}

static gstage_status take_dealt_step(gstage_reader *r, double timeout, gstage_step *step,
                                     gstage_error *error) {
    if (r->in_step) {
        drop_step(r);
        worker_settle(r->worker, FATE_FINISHED, false);
    }
    gstage_status status = worker_next(r->worker, reader_deadline(r, timeout), &r->step, error);
    bool has_ended = status == GSTAGE_END_OF_STREAM || status == GSTAGE_WRITER_LOST;
    r->has_failed = status && !has_ended && (status != GSTAGE_TIMEOUT || timeout > 0);
    if ((r->in_step = !status)) {
        catalog_facts facts = catalog_describe(r->catalog);
        r->step.variable_count = facts.variable_count;
        r->step.attribute_count = facts.attribute_count;
    }
    if (step)
        *step = r->step;
    return status;
}

static gstage_status settle_dealt_step(gstage_reader *r, uint32_t fate) {
    drop_step(r);
    worker_settle(r->worker, fate, true);
    return GSTAGE_OK;
}

gstage_status gstage_return_step(gstage_worker *r, gstage_error *error) {
    TRY(reader_check_step(r, error));
    return r->worker ? settle_dealt_step(r, FATE_RETURNED)
                     : FAIL(error, GSTAGE_BAD_STATE, "only a worker can return a step");
}

const char *gstage_step_stream(const gstage_worker *r) {
    return r && r->worker && r->in_step ? worker_stream(r->worker) : NULL;
}

gstage_status gstage_finish_step(gstage_reader *r, gstage_error *error) {
    TRY(reader_check_step(r, error));
    if (r->playback) {
        r->in_step = false;
        return GSTAGE_OK;
    }
    if (r->worker)
        return settle_dealt_step(r, FATE_FINISHED);
    TRY(leave_step(r, error));
    report_finished(r);
    if (resumes(r))
        session_await_confirmation(r->session);
    return GSTAGE_OK;
}

gstage_status gstage_next_step_within(gstage_reader *r, double timeout, gstage_step *step,
                                      gstage_error *error) {
    TRY(reader_check(r, error));
    if (!(timeout >= 0))
        return FAIL(error, GSTAGE_INVALID, "the timeout is %g; it must be 0 or more", timeout);
    if (r->playback)
        return play_step(r, NO_STEP, timeout, step, error);
    if (r->worker)
        return take_dealt_step(r, timeout, step, error);
    bool finishes = r->in_step && (!r->by_number || r->step.number + 1 == r->state.next.step);
    TRY(leave_step(r, error));
    if (finishes)
        report_finished(r);
    gstage_status status =
        open_step(r, r->state.next, r->state.question.latest ? SEEK_NEWEST : SEEK_FIRST, timeout,
                  step, error);
    if (finishes && resumes(r))
        session_await_confirmation(r->session);
    return status;
}

gstage_status gstage_next_step(gstage_reader *r, gstage_step *step, gstage_error *error) {
    TRY(reader_check(r, error));
    return gstage_next_step_within(r, r->step_timeout, step, error);
}

gstage_status gstage_seek_step(gstage_reader *r, uint64_t number, gstage_step *step,
                               gstage_error *error) {
    TRY(reader_check(r, error));
    if (r->worker)
        return FAIL(error, GSTAGE_BAD_STATE, "a worker is dealt its steps, and cannot seek one");
    if (number > BOX_LIMIT)
        return FAIL(error, GSTAGE_INVALID, "step numbers end at 2^58");
    if (r->playback)
        return play_step(r, number, r->step_timeout, step, error);
    TRY(leave_step(r, error));
    return open_step(r, (position){r->state.run.key, number}, SEEK_NUMBER, r->step_timeout, step,
                     error);
}
