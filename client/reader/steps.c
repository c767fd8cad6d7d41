/* Getting from one step to the next. */
#include "client/reader/internal.h"

#include <math.h>

#define SLOW_LINK_RATE 150e6 /* bytes a second */
#define CARRY_SECONDS 0.75
#define RATE_HOLDS_SECONDS 30

/* A reader that takes most of each step saves a round trip if small steps come whole. On a slow
 * link that goes for larger ones too, up to a size beside which a round trip is short. */
static uint32_t choose_carry(gstage_reader *r) {
    if (r->fetched_bytes > PROTOCOL_USUAL_CARRY) {
        r->link_rate = r->link_rate_at > 0 ? r->fetched_bytes / r->fetch_seconds : INFINITY;
        r->link_rate_at = clock_now(); /* the first fetch had to connect, and does not count */
    }
    r->fetched_bytes = r->fetch_seconds = 0;
    if (2 * r->whole_tiles <= r->catalog.tile_count || r->group.size > 1)
        return 0;
    if (r->link_rate > SLOW_LINK_RATE || clock_now() > r->link_rate_at + RATE_HOLDS_SECONDS)
        return PROTOCOL_USUAL_CARRY;
    uint64_t bytes = (uint64_t)(r->link_rate * CARRY_SECONDS) / max_u64(r->sources.count, 1);
    return (uint32_t)min_u64(max_u64(bytes, PROTOCOL_USUAL_CARRY), PROTOCOL_MAX_CARRY);
}

void reader_leave_step(gstage_reader *r) {
    r->question.carry = choose_carry(r);
    r->whole_tiles = 0;
    catalog_leave_step(&r->catalog);
    free(r->index.items);
    r->index = (buffer){0};
    r->in_step = false;
}

static uint64_t wanted_between(const gstage_reader *r, uint64_t first, uint64_t end) {
    uint64_t every = r->question.every;
    return end > first ? divide_up(end, every) - divide_up(first, every) : 0;
}

static gstage_step describe_step(const gstage_reader *r, const verdict *found) {
    uint64_t missed = r->by_number ? 0 : wanted_between(r, r->next.step, found->at.step);
    unsigned because = r->question.latest ? GSTAGE_MISSED_SKIPPED : GSTAGE_MISSED_EXPIRED;
    if (found->missed_because)
        because = found->missed_because | (because & GSTAGE_MISSED_SKIPPED);
    return (gstage_step){r->run.id,
                         found->at.step,
                         missed,
                         missed ? because : 0,
                         (int)found->size,
                         r->catalog.variable_count,
                         r->in_step ? r->catalog.attributes.items.count : 0,
                         found->had_ended};
}

static void move_past(gstage_reader *r, position at, bool has_ended) {
    r->next = has_ended ? (position){0, 0} : (position){at.run, at.step + 1};
    r->question.passed = at;
    if (has_ended)
        r->question.finished = (position){at.run, RUN_END};
    /* The next index travels while the caller works on this step. */
    if (!r->question.latest || has_ended)
        sources_ask_next(r);
}

static gstage_status open_step(gstage_reader *r, position target, uint32_t aim, double timeout,
                               gstage_step *step, gstage_error *error) {
    verdict found = {0};
    gstage_error cause;
    gstage_status status = reader_agree(r, target, aim, timeout, &found, &cause);
    if (!status && (status = group_share_index(r, found.at, &cause))) {
        reader_leave_step(r);
        group_forget_index(r); /* A part of it may have been applied, so it is asked for anew. */
        r->run.has_had_step = false;
        sources_ask(r, found.at, r->question.aim);
    }
    bool has_ended = status == GSTAGE_END_OF_STREAM || status == GSTAGE_WRITER_LOST;
    r->has_failed = status && !has_ended && (status != GSTAGE_TIMEOUT || timeout > 0);
    if (status && !has_ended)
        return FAIL(error, status, "%s", cause.text);
    r->in_step = !status;
    r->by_number = aim == SEEK_NUMBER;
    if (!r->run.has_had_step && found.run_id)
        r->run.id = found.run_id;
    r->run.has_had_step |= r->in_step;
    r->run.loss_told &= !r->in_step;
    r->step = describe_step(r, &found);
    if (step)
        *step = r->step;
    if (!r->by_number)
        move_past(r, found.at, has_ended);
    return status ? FAIL(error, status, "%s", cause.text) : GSTAGE_OK;
}

/* A named reader that is killed once a step is finished must not get that step again. */
static bool resumes(const gstage_reader *r) {
    return r->question.name[0] && !r->question.viewer;
}

static gstage_status leave(gstage_reader *r, gstage_error *error) {
    if (!r->in_step)
        return GSTAGE_OK;
    reader_leave_step(r);
    return group_meet(r, error);
}

/* One that was opened by number is finished out of order, unless it is the next anyway. */
static void finish(gstage_reader *r) {
    uint64_t number = r->step.number;
    if (r->by_number && r->next.run && number == round_up(r->next.step, r->question.every))
        r->next.step = number + 1;
    if (r->next.run && number + 1 == r->next.step) {
        r->question.finished = r->next;
        sources_tell(r, PROTOCOL_FINISH);
    } else {
        sources_release(r, (position){r->run.key, number});
    }
    if (resumes(r))
        sources_confirm(r);
}

gstage_status gstage_finish_step(gstage_reader *r, gstage_error *error) {
    TRY(reader_check_step(r, error));
    TRY(leave(r, error));
    finish(r);
    if (resumes(r))
        sources_await_confirmation(r);
    return GSTAGE_OK;
}

gstage_status gstage_next_step_within(gstage_reader *r, double timeout, gstage_step *step,
                                      gstage_error *error) {
    TRY(reader_check(r, error));
    if (!(timeout >= 0))
        return FAIL(error, GSTAGE_INVALID, "the timeout is %g; it must be 0 or more", timeout);
    bool finishes = r->in_step && (!r->by_number || r->step.number + 1 == r->next.step);
    TRY(leave(r, error));
    if (finishes)
        finish(r);
    gstage_status status =
        open_step(r, r->next, r->question.latest ? SEEK_NEWEST : SEEK_FIRST, timeout, step, error);
    if (finishes && resumes(r))
        sources_await_confirmation(r);
    return status;
}

gstage_status gstage_next_step(gstage_reader *r, gstage_step *step, gstage_error *error) {
    TRY(reader_check(r, error));
    return gstage_next_step_within(r, r->step_timeout, step, error);
}

gstage_status gstage_seek_step(gstage_reader *r, uint64_t number, gstage_step *step,
                               gstage_error *error) {
    TRY(reader_check(r, error));
    if (number > BOX_LIMIT)
        return FAIL(error, GSTAGE_INVALID, "step numbers end at 2^58");
    TRY(leave(r, error));
    return open_step(r, (position){r->run.key, number}, SEEK_NUMBER, r->step_timeout, step, error);
}
