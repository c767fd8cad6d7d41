#include "client/reader/worker/worker.h"

#include "client/reader/worker/assembly.h"
#include "client/reader/worker/round.h"

#include <inttypes.h>

/* The deadline limits the wait for writers. After it, the daemons get this long to answer. */
#define GRACE_SECONDS 1.0

/* A worker that leaves passes the group's progress on for no longer than this. */
#define LEAVING_SECONDS 2.0

struct worker {
    dealers all;
    assembler assembler;
    work_round round;
    step_index *index;
    uint64_t source; /* the id of the daemon that has dealt the open step, or the last */
    bool has_step;
    name_buffer stream;
    struct {
        uint64_t number;
        uint32_t ranks, size; /* the second is 0 if there is none */
    } postponed;              /* the last such step of this wait, which is of `stream` */
};

gstage_status worker_create(session *s, session_state *state, step_index *index,
                            const gstage_worker_options *options, worker **result,
                            gstage_error *error) {
    const char *group = options->group ? options->group : state->question.stream;
    TRY(name_check("group", group, error));
    if (options->expect > WORK_MAX_EXPECT)
        return FAIL(error, GSTAGE_INVALID, "`expect` is at most %" PRIu64, WORK_MAX_EXPECT);
    if (!(options->age >= 0 && options->age < 1e12))
        return FAIL(error, GSTAGE_INVALID, "`age` is %g; it must be 0 or more seconds",
                    options->age);
    worker *w = *result = calloc(1, sizeof *w);
    if (!w)
        return FAIL_MEMORY(error);
    w->index = index;
    w->all.counts_streams = options->expect;
    w->round.expect = options->expect;
    w->all.started_at = options->age > 0 ? clock_now() - options->age : round_find_start(group);
    dealers_start(&w->all, s, state, group);
    return GSTAGE_OK;
}

void worker_destroy(worker *w) {
    if (!w)
        return;
    dealers_free(&w->all);
    assembler_free(&w->assembler);
    free(w);
}

static size_t count_usable(const worker *w) {
    size_t count = 0;
    DEALERS_EACH(each, &w->all)
    count += dealer_is_usable(each);
    return count;
}

static void describe_wait(const worker *w, char *text, size_t size) {
    const stream_tally *tally = &w->round.tally;
    if (!count_usable(w))
        snprintf(
            text, size,
            "no daemon answers in the contact directory %s; start gstaged, or use `gstage run`",
            text_quote(w->all.state->directory.path).text);
    else if (w->postponed.size)
        snprintf(text, size, "%u of %u ranks have ended step %" PRIu64 " of stream %s",
                 w->postponed.ranks, w->postponed.size, w->postponed.number,
                 text_quote(w->stream).text);
    else if (w->round.expect && !w->round.knows_unfinished)
        snprintf(text, size, "%" PRIu64 " of the %" PRIu64 " expected streams have ended",
                 tally->ended, w->round.expect);
    else if (w->round.expect)
        snprintf(text, size,
                 "%" PRIu64 " of the %" PRIu64 " expected streams have ended, and %" PRIu64
                 " are still being written or worked on",
                 tally->ended, w->round.expect, tally->unfinished);
    else
        snprintf(text, size, "none has a step to deal; without `expect`, a worker waits for more");
}

static gstage_status fail_wait(const worker *w, gstage_status status, gstage_error *error) {
    const session_state *state = w->all.state;
    char detail[600];
    describe_wait(w, detail, sizeof detail);
    return FAIL(error, status, "%s waiting for streams %.260s: %.500s%s%s%s", deadline_verb(status),
                text_quote(w->all.identity.pattern).text, detail,
                state->unreachable[0] ? "; listen.interface is not set for the daemon of " : "",
                state->unreachable, contact_describe_damage(&state->directory).text);
}

gstage_status worker_join(worker *w, deadline limit, gstage_error *error) {
    limit = deadline_start(limit);
    session_begin_wait(w->all.session);
    for (;; session_listen(w->all.session, DEADLINE_SLICE_MS / 2)) {
        TRY(dealers_check(&w->all, error));
        gstage_status left = deadline_check(&limit);
        bool is_awaiting = dealers_are_awaited(&w->all) && clock_now() < limit.at + GRACE_SECONDS;
        if (left != GSTAGE_INTERRUPTED && !is_awaiting && count_usable(w))
            return GSTAGE_OK;
        if (left == GSTAGE_INTERRUPTED || (left && !is_awaiting))
            return fail_wait(w, left, error);
    }
}

static bool is_asked_for_deal(const dealer *d) {
    return (d->want == WANT_DEAL || (d->want == WANT_DEAL_NOW && !d->has_replied)) &&
           dealer_is_awaited(d);
}

/* The daemon that has the best supply, and of several the first after the one that dealt last. */
static dealer *choose_dealer(const worker *w) {
    dealer *best = NULL;
    DEALERS_EACH(each, &w->all)
    if (dealer_is_usable(each) && each->supply &&
        (!best || each->supply > best->supply ||
         (each->supply == best->supply &&
          each->link->id - w->source - 1 < best->link->id - w->source - 1)))
        best = each;
    return best;
}

/* One daemon is asked at a time, so that a worker is never dealt more than it is free for. A
 * question may stand only if there is no other daemon. Returns true if an answer is to come. */
static bool ask_for_deal(worker *w) {
    bool is_alone = count_usable(w) == 1;
    dealer *asked = NULL;
    DEALERS_EACH(each, &w->all) {
        if (each->want == WANT_DEAL && (!is_alone || !dealer_is_usable(each)))
            dealer_ask(&w->all, each, WANT_NOTHING);
        else if (is_alone && dealer_is_usable(each) && !is_asked_for_deal(each))
            dealer_ask(&w->all, each, WANT_DEAL);
        asked = is_asked_for_deal(each) ? each : asked;
    }
    if (!asked && (asked = choose_dealer(w)))
        dealer_ask(&w->all, asked, WANT_DEAL_NOW);
    DEALERS_EACH(each, &w->all)
    if (each->must_report)
        dealer_ask(&w->all, each, WANT_NOTHING);
    return asked && !asked->has_replied;
}

static dealer *find_deal(const worker *w) {
    DEALERS_EACH(each, &w->all)
    if (each->has_deal)
        return each;
    return NULL;
}

static void tell_fate(worker *w, dealer *from, uint32_t fate) {
    dealer_note_fate(from, fate, 0);
    dealer_ask(&w->all, from, WANT_NOTHING);
}

static gstage_status open_step(worker *w, dealer *from, const step_agreement *found,
                               gstage_step *step, gstage_error *error) {
    const deal *d = &from->deal;
    step_index_forget(w->index);
    gstage_status status = step_index_share(w->index, &w->all.state->group, d->at, error);
    if (status) {
        step_index_leave_step(w->index);
        tell_fate(w, from, FATE_RETURNED);
        return status;
    }
    if (d->progress.size)
        tell_fate(w, from, FATE_OPENED);
    w->has_step = true;
    *step = (gstage_step){.run = found->run_id,
                          .number = d->at.step,
                          .missed = d->missed,
                          .missed_because = d->missed_because,
                          .writers = (int)found->size,
                          .ended = found->had_ended};
    return GSTAGE_OK;
}

/* Opens the deal's step, if it has one that is whole. */
static gstage_status work_on_deal(worker *w, dealer *from, deadline *limit, gstage_step *step,
                                  gstage_error *error) {
    step_agreement found = {0};
    dealer_take_deal(from);
    w->source = from->link->id;
    uint32_t fate = assembler_run(&w->assembler, &w->all, from, limit, &found);
    if (fate == FATE_OPENED || fate == FATE_POSTPONED)
        memcpy(w->stream, from->deal.stream, sizeof w->stream);
    if (fate == FATE_OPENED)
        return open_step(w, from, &found, step, error);
    if (fate == FATE_POSTPONED) {
        w->postponed.number = from->deal.at.step;
        w->postponed.ranks = found.ranks;
        w->postponed.size = found.size;
    }
    unsigned because = found.missed_because ? found.missed_because : GSTAGE_MISSED_EXPIRED;
    dealer_note_fate(from, fate, fate == FATE_GONE ? because : 0);
    bool is_interrupted = fate == FATE_RETURNED && !w->all.state->rejection.status;
    return is_interrupted ? fail_wait(w, GSTAGE_INTERRUPTED, error) : GSTAGE_OK;
}

static gstage_status fail_end(const worker *w, gstage_step *step, gstage_error *error) {
    const stream_tally *tally = &w->round.tally;
    phrase pattern = text_quote(w->all.identity.pattern);
    *step = (gstage_step){
        .number = tally->ended, .missed = tally->missed, .missed_because = tally->missed_because};
    if (!tally->cut_short)
        return FAIL(error, GSTAGE_END_OF_STREAM, "%" PRIu64 " streams %s have ended", tally->ended,
                    pattern.text);
    return FAIL(error, GSTAGE_WRITER_LOST,
                "%" PRIu64 " streams %s have ended, but in %" PRIu64
                " a rank went away without finishing the run, such as in %s",
                tally->ended, pattern.text, tally->cut_short,
                text_quote(tally->first_cut_short).text);
}

/* When the deadline passes, the daemons are asked once more for what they have. */
static gstage_status wait_for_deal(worker *w, deadline *limit, gstage_step *step,
                                   gstage_error *error) {
    double grace_end = 0;
    while (!w->has_step) {
        TRY(dealers_check(&w->all, error));
        gstage_status status = round_review(&w->round, &w->all, limit);
        if (status)
            return status == GSTAGE_END_OF_STREAM ? fail_end(w, step, error)
                                                  : fail_wait(w, status, error);
        bool is_awaiting = ask_for_deal(w);
        status = deadline_check(limit);
        if (status == GSTAGE_TIMEOUT && grace_end <= 0 && !is_awaiting) {
            grace_end = clock_now() + GRACE_SECONDS;
            if (round_refresh(&w->round, &w->all, limit))
                continue;
            status = GSTAGE_INTERRUPTED;
        }
        if (status == GSTAGE_TIMEOUT && grace_end <= 0 && w->postponed.size)
            grace_end = clock_now();
        if (status == GSTAGE_INTERRUPTED ||
            (status && grace_end > 0 && (!is_awaiting || clock_now() > grace_end)))
            return fail_wait(w, status, error);
        session_listen(w->all.session, status ? 10 : clock_wait_ms(limit->at, 50));
        dealer *from = find_deal(w);
        if (from)
            TRY(work_on_deal(w, from, limit, step, error));
    }
    return GSTAGE_OK;
}

gstage_status worker_next(worker *w, deadline limit, gstage_step *step, gstage_error *error) {
    limit = deadline_start(limit);
    session_begin_wait(w->all.session);
    w->postponed.size = 0;
    gstage_status status = wait_for_deal(w, &limit, step, error);
    DEALERS_EACH(each, &w->all) /* A worker that does not listen must not be dealt a step. */
    if (each->must_report || each->has_deal || is_asked_for_deal(each))
        dealer_ask(&w->all, each, WANT_NOTHING);
    return status;
}

const char *worker_stream(const worker *w) {
    return w->stream;
}

void worker_settle(worker *w, uint32_t fate, bool tells_now) {
    w->has_step = false;
    DEALERS_EACH(each, &w->all) {
        if (each->link->id == w->source && tells_now)
            tell_fate(w, each, fate);
        else if (each->link->id == w->source)
            dealer_note_fate(each, fate, 0);
    }
}

/* The other daemons of the last step's run would keep what has been finished until another worker
 * came. */
static void pass_on_progress(worker *w, dealer *d) {
    deadline limit = deadline_start((deadline){.seconds = LEAVING_SECONDS});
    while (dealer_is_usable(d) && !deadline_check(&limit)) {
        dealer_ask(&w->all, d, WANT_RELAY);
        while (!d->has_replied && dealer_is_usable(d) && !deadline_check(&limit))
            session_listen(w->all.session, DEADLINE_SLICE_MS);
        if (!d->has_deal)
            return;
        dealer_take_deal(d);
        dealer_note_fate(d, assembler_run(&w->assembler, &w->all, d, &limit, &(step_agreement){0}),
                         0);
    }
}

void worker_leave(worker *w, bool failed) {
    if (w->has_step && !failed) /* Otherwise its daemon finds it unfinished, and says so. */
        worker_settle(w, FATE_RETURNED, false);
    bool has_others = count_usable(w) > 1;
    DEALERS_EACH(each, &w->all)
    if (has_others && !failed && each->link->id == w->source)
        pass_on_progress(w, each);
    DEALERS_EACH(each, &w->all)
    dealer_ask(&w->all, each, failed ? WANT_ABORTING : WANT_LEAVING);
}
