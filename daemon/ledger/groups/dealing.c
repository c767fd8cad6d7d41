/* Dealing steps to workers, and what becomes of a deal. Daemons do not talk, so a deal also has the
 * group's progress in the run, which the worker takes to the run's other daemons. */
#include "daemon/ledger/groups/state.h"

#include <math.h>

/* Of the steps that are finished out of order, later ones stay on the other daemons for a while. */
enum { MOST_RANGES = 2048 };

/* A postponed run rests for as long as it has been postponed, within these limits. */
#define LEAST_REST_SECONDS 0.005
#define MOST_REST_SECONDS 1.0

static uint32_t supply_of(const group_run *r) {
    bool is_resting = r->supply == SUPPLY_POSTPONED && ledger_now(r->group->ledger) < r->retry_at;
    return is_resting ? SUPPLY_POSTPONED : SUPPLY_FRESH;
}

static void postpone(group_run *r) {
    double now = ledger_now(r->group->ledger);
    r->postponed_at = r->is_postponed ? r->postponed_at : now;
    r->retry_at = now + fmin(now - r->postponed_at + LEAST_REST_SECONDS, MOST_REST_SECONDS);
    r->is_postponed = true;
}

/* The runs take turns. One that is resting is chosen only if there is no other. */
static group_run *choose_run(ledger_worker *w, bool only_relays) {
    groups_review(w->group->ledger);
    group_run *postponed = NULL;
    group_run *r;
    TAILQ_FOREACH (r, &w->group->turns, turn) {
        if (w->dismissal || !job_may_take(w->job, r->job) ||
            (only_relays && !(group_run_is_spread(r) && (r->has_news || group_run_is_finished(r)))))
            continue;
        if (supply_of(r) == SUPPLY_FRESH)
            return r;
        postponed = postponed ? postponed : r;
    }
    return postponed;
}

uint32_t ledger_worker_supply(ledger_worker *w) {
    const group_run *r = choose_run(w, false);
    return r ? supply_of(r) : SUPPLY_NONE;
}

static span write_progress(ledger_worker *w, const group_run *r) {
    const claim *c = r->watch.claim;
    w->progress.count = 0;
    wire out = wire_writer(&w->progress);
    wire_u64(&out, &(uint64_t){group_run_is_finished(r) && !r->dealt ? RUN_END : c->finished});
    for (size_t i = 0; i < c->released.count && i < MOST_RANGES; i++) {
        wire_u64(&out, &c->released.items[i].first);
        wire_u64(&out, &c->released.items[i].end);
    }
    must(!out.failed);
    return (span){w->progress.items, w->progress.count};
}

static void note_progress(ledger_worker *w, const claim *c) {
    w->group->progress_at = c->entry->stream->progress_at = entry_now(c->entry);
    if (w->dealt_at > 0)
        w->group->slowest_step = fmax(w->group->slowest_step, w->group->progress_at - w->dealt_at);
    w->dealt_at = 0;
    if (c->reader)
        c->reader->progress_at = w->group->progress_at;
}

static void mark_read(const ledger_worker *w, claim *c) {
    if (!c->has_had_step)
        entry_mark_read(c->entry, w->job->id && entry_has_job(c->entry, w->job->id));
    c->has_had_step = true;
}

bool ledger_deal(ledger_worker *w, bool only_relays) {
    assert(!w->run);
    group_run *r = choose_run(w, only_relays);
    if (!r)
        return false;
    claim *c = r->watch.claim;
    uint64_t number = only_relays ? NO_STEP : group_run_next_step(r);
    deal *made = &w->deal;
    *made = (deal){.ticket = ++w->group->ledger->deals, .at = {c->entry->key, RUN_END}};
    memcpy(made->stream, r->stream, strlen(r->stream));
    if (group_run_is_spread(r))
        made->progress = write_progress(w, r);
    if (number != NO_STEP) {
        group_run_mark_dealt(r, number);
        mark_read(w, c);
        made->at.step = number;
        made->missed = r->missed;
        made->missed_because = r->missed_because;
        r->missed = r->missed_because = 0;
        w->has_foreign_steps |= w->job != r->job && r->job->id;
    }
    w->run = r;
    w->dealt_at = entry_now(c->entry);
    r->dealt++;
    r->has_news = false;
    TAILQ_REMOVE(&w->group->turns, r, turn);
    r->supply = SUPPLY_NONE;
    claim_note_change(c);
    return true;
}

const deal *ledger_worker_deal(const ledger_worker *w) {
    return w->run ? &w->deal : NULL;
}

static bool tells_end(const deal *d) {
    wire in = wire_reader(d->progress);
    uint64_t finished = 0;
    wire_u64(&in, &finished);
    return finished == RUN_END;
}

static void settle_step(ledger_worker *w, group_run *r, claim *c, deal_report report) {
    const deal *d = &w->deal;
    bool is_returned = report.fate == FATE_RETURNED || report.fate == FATE_POSTPONED;
    if (report.fate != FATE_FINISHED) {
        r->missed += d->missed + (report.fate == FATE_GONE);
        r->missed_because |= d->missed_because | report.missed_because;
    }
    r->has_news |= report.fate != FATE_POSTPONED;
    r->is_postponed &= is_returned;
    if (report.fate == FATE_POSTPONED)
        postpone(r);
    if (is_returned) {
        step_set_add(&r->returned, d->at.step);
        return;
    }
    claim_release(c, d->at.step);
    entry_fix_count(c->entry);
    note_progress(w, c);
}

void ledger_settle(ledger_worker *w, deal_report report) {
    group_run *r = w->run;
    if (!r || report.ticket != w->deal.ticket || report.fate == FATE_TAKEN)
        return;
    claim *c = r->watch.claim;
    if (c)
        claim_note_change(c);
    if (report.fate == FATE_OPENED) {
        r->is_postponed = false;
        return;
    }
    w->run = NULL;
    r->dealt--;
    r->is_cut_off |= report.fate == FATE_CUT_OFF;
    if (!c)
        return;
    if (w->deal.at.step != RUN_END)
        settle_step(w, r, c, report);
    else if (report.fate == FATE_RETURNED)
        r->has_news = true;
    else
        r->has_told_end |= tells_end(&w->deal);
}

/* `c` is NULL if the stream lacks the run. */
static worker_step find_step(ledger_worker *w, stream *s, claim *c, position at) {
    if (!s)
        return (worker_step){.found.answer.kind = ANSWER_ABSENT};
    w->view = (ledger_reader){.stream = s, .every = 1, .current = c, .has_entered = true};
    at.run = c ? c->entry->key : 0;
    seek_request question = {.every = 1, .target = at, .aim = SEEK_NUMBER};
    worker_step made = {ledger_seek(&w->view, &question), &w->view};
    if (made.found.answer.at.step != at.step) /* A later step is of no use. */
        made.found = (seek_result){.answer = made.found.answer};
    return made;
}

worker_step ledger_find_dealt(ledger_worker *w) {
    claim *c = w->run->watch.claim;
    return find_step(w, c ? c->entry->stream : NULL, c, w->deal.at);
}

/* The dealer has chosen the run, so this daemon's own rules have no say. */
static claim *book_run(ledger_worker *w, const stream *s, uint64_t key) {
    entry *e = s && pattern_matches(w->group->pattern, s->name) ? stream_find_run(s, key) : NULL;
    const group_run *r = e && !run_find_member(e->run, 0) ? group_book(w->group, e) : NULL;
    return r ? r->watch.claim : NULL;
}

worker_step ledger_find_parts(ledger_worker *w, const char *name, position at) {
    stream *s = stream_find(w->group->ledger, name);
    claim *c = book_run(w, s, at.run);
    worker_step made = find_step(w, s, c, at);
    if (c && made.found.run) {
        c->given_end = max_u64(c->given_end, at.step + 1);
        w->dealt_at = entry_now(c->entry);
        mark_read(w, c);
    }
    return made;
}

static void release_range(claim *c, step_range range) {
    for (uint64_t number = range.first; (number = claim_first_wanted_from(c, number)) < range.end;
         number++)
        claim_release(c, number);
}

bool ledger_take_progress(ledger_worker *w, const char *name, uint64_t key, span progress) {
    claim *c = book_run(w, stream_find(w->group->ledger, name), key);
    wire in = wire_reader(progress);
    uint64_t finished = 0;
    wire_u64(&in, &finished);
    wire_require(&in, finished <= RUN_END);
    if (!c || in.failed)
        return !in.failed;
    uint64_t changes = c->entry->changes;
    if (finished > c->finished)
        claim_advance(c, finished, 0);
    while (wire_has_more(&in)) {
        step_range range = {0};
        wire_u64(&in, &range.first);
        wire_u64(&in, &range.end);
        wire_require(&in, range.first < range.end && range.end <= RUN_END);
        if (!in.failed)
            release_range(c, range);
    }
    if (c->entry->changes != changes) {
        mark_read(w, c);
        entry_fix_count(c->entry);
        note_progress(w, c);
    }
    group_run *r = (group_run *)c->watch;
    if (finished == RUN_END && !r->state)
        group_run_end(r, OUTCOME_ENDED);
    return !in.failed;
}
