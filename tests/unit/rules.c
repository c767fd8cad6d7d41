#include "tests/unit/rules.h"

#include <math.h>
#include <stddef.h>

#define EACH_RUN(r, m)                                                                             \
    for (model_run * (r) = (model_run *)(m)->runs; (r) < (m)->runs + (m)->run_count; (r)++)

/* Runs */

bool rules_is_live(const model_run *r) {
    return r->ranks[0] == OPEN || r->ranks[1] == OPEN;
}

static int least_ended(const model_run *r, bool of_those_that_left) {
    int least = STEPS + 1;
    for (int rank = 0; rank < RANKS; rank++)
        if (r->ranks[rank] >= (of_those_that_left ? CLOSED : OPEN) && r->ended[rank] < least)
            least = r->ended[rank];
    return least;
}

int rules_whole(const model_run *r) {
    return least_ended(r, false);
}

int rules_end(const model_run *r) {
    return least_ended(r, true);
}

static bool is_of(const model_run *r, int job) {
    return r->jobs >> job & 1;
}

static void fail_jobs(model *m, const model_run *r) {
    for (int job = 1; job < JOBS; job++)
        m->job_failed[job] |= is_of(r, job) && m->job_open[job] && !r->drops;
}

/* What is owed */

static bool wants(const debt *d, int step) {
    return (d->phase == BOOKED || d->phase == READING) && d->every && step >= d->next &&
           step % d->every == 0 && !d->released[step];
}

static bool holds(const debt *d, int step) {
    return wants(d, step) && !d->lapsed && !d->given_up;
}

/* Whether it is a failure if the reader never gets the step. */
static bool insists(const model_run *r, const debt *d, int step) {
    if (!wants(d, step) || d->given_up || r->drops || d == &r->debts[VIEWER])
        return false;
    if (d == &r->first)
        return !r->viewed;
    return d->where != WENT || d->configured || (d->phase == READING && !d->lapsed);
}

static debt *debt_at(const model_run *r, int index) {
    const debt *found = !index             ? &r->first
                        : index <= READERS ? &r->debts[index - 1]
                                           : &r->orphans[index - 1 - READERS];
    return (debt *)found;
}

#define EACH_DEBT(d, r)                                                                            \
    for (int index_ = 0; index_ < 1 + READERS + ORPHANS; index_++)                                 \
        for (debt * (d) = debt_at(r, index_); (d) && (d)->phase; (d) = NULL)

bool rules_is_owed(const model_run *r, int step) {
    EACH_DEBT (d, r)
        if (holds(d, step) && r->kept[step] && step < rules_whole(r))
            return true;
    return false;
}

static bool has_viewer(const model_run *r) {
    return r->debts[VIEWER].phase == BOOKED || r->debts[VIEWER].phase == READING;
}

bool rules_must_stay(const model_run *r, int step, const model_run *needy) {
    EACH_DEBT (d, r)
        if (holds(d, step) && !r->drops && !(d == &r->first && r == needy && has_viewer(r)))
            return true;
    return false;
}

static bool is_insisted_on(const model_run *r, bool only_by_the_absent) {
    for (int step = 0; step < STEPS && step < rules_whole(r); step++)
        EACH_DEBT (d, r)
            if (r->kept[step] && insists(r, d, step) && !(only_by_the_absent && d->where == HERE))
                return true;
    return false;
}

static bool owes_any(const model_run *r) {
    for (int step = 0; step < STEPS; step++)
        if (rules_is_owed(r, step))
            return true;
    return false;
}

void rules_evict(model *m, int run, int step) {
    model_run *r = &m->runs[run];
    EACH_DEBT (d, r)
        if (insists(r, d, step))
            fail_jobs(m, r);
    r->kept[step] = false;
    r->gone[step] = true;
}

void rules_writer_waits(model *m, int run) {
    model_run *r = &m->runs[run];
    if (r->viewed && r->first.phase && !r->first.lapsed && r->first.lapses_at <= 0)
        r->first.lapses_at = m->now + READER_TIMEOUT;
}

static bool is_spent(const model_run *r, const debt *d) {
    int whole = rules_whole(r);
    bool has_ended = !rules_is_live(r) || whole >= rules_end(r);
    int next = d->every ? (d->next + d->every - 1) / d->every * d->every : 0;
    return d->phase == DONE || (d->phase == READING && has_ended && next >= whole);
}

static void go_away(const model *m, debt *d, whereabouts where) {
    d->where = where;
    d->left_at = m->now;
    d->lapses_at = d->configured ? 0 : m->now + READER_TIMEOUT;
}

static void add_orphan(const model *m, model_run *r, debt *d) {
    debt *place = r->orphans + ORPHANS;
    while (place > r->orphans && !place[-1].phase)
        place--;
    *place = *d;
    go_away(m, place, FAILED);
    *d = (debt){0};
}

void rules_pass_time(model *m, double seconds) {
    m->now += seconds;
    EACH_RUN (r, m) {
        EACH_DEBT (d, r) {
            if (d->lapses_at <= 0 || d->lapses_at > m->now)
                continue;
            d->lapsed = true;
            d->lapses_at = 0;
            r->first.lapsed |= d->where == FAILED;
            if (d->where == WENT && d->phase == BOOKED)
                *d = (debt){0};
        }
    }
}

/* Which run a reader gets */

static bool job_writes(const model *m, const model_reader *reader) {
    EACH_RUN (r, m)
        if (reader->job && !r->forgotten && r->stream == reader->stream && is_of(r, reader->job))
            return true;
    return false;
}

static debt *last_orphan(const model_run *r) {
    for (int last = ORPHANS; last-- > 0;)
        if (r->orphans[last].phase && !is_spent(r, &r->orphans[last]))
            return (debt *)&r->orphans[last];
    return NULL;
}

/* The debt of an absent reader in whose place this one comes. */
static debt *inheritance(const model_run *r, int who) {
    debt *left = who == NAMED ? (debt *)&r->debts[NAMED] : last_orphan(r);
    return left && left->phase && (who == NAMED || !left->lapsed) ? left : NULL;
}

static preference for_analysis(const model_run *r, int who, bool is_own) {
    const debt *left = inheritance(r, who);
    if (left && who != NAMED && r->lost_at > 0 && fabs(left->left_at - r->lost_at) < 5)
        return WITHHELD; /* The job was interrupted as a whole. */
    if (left && is_spent(r, left))
        return left->phase != DONE && left->where == FAILED && !left->lapsed ? RESUMED : WITHHELD;
    if (left)
        return left->phase == READING ? RESUMED : UNREAD;
    if (!(is_own ? r->read_at_home : r->read))
        return UNREAD;
    return rules_is_live(r) ? LIVE : WITHHELD;
}

static bool is_booked_by(const model_run *r, int who) {
    return r->debts[who].phase && r->debts[who].where == HERE;
}

static int preference_for(const model *m, int who, const model_run *r) {
    const model_reader *reader = &m->readers[who];
    bool is_own = reader->job && is_of(r, reader->job);
    if (r->forgotten || r->stream != reader->stream)
        return WITHHELD;
    if (is_booked_by(r, who))
        return r->debts[who].phase == DONE ? WITHHELD : r->debts[who].preference;
    if (reader->job && !is_own && !reader->include_ended &&
        (job_writes(m, reader) || r->has_own_reader))
        return WITHHELD;
    preference found = r->behind          ? WITHHELD
                       : who != VIEWER    ? for_analysis(r, who, is_own)
                       : rules_is_live(r) ? LIVE
                                          : WITHHELD;
    if (!found && !reader->has_entered && (reader->include_ended || who == VIEWER))
        found = ON_REQUEST;
    return found && is_own ? (int)found + OWN_JOB : (int)found;
}

int rules_choose(const model *m, int who) {
    int chosen = -1;
    int best = WITHHELD;
    EACH_RUN (r, m) {
        int own = preference_for(m, who, r);
        bool takes_newest = m->readers[who].latest || own % OWN_JOB == ON_REQUEST;
        if (own > best || (own && own == best && takes_newest)) {
            best = own;
            chosen = (int)(r - m->runs);
        }
    }
    return chosen;
}

static void book(model *m, int who, model_run *r, int why) {
    const model_reader *reader = &m->readers[who];
    debt *d = &r->debts[who];
    if (!d->phase || d->phase == DONE || why % OWN_JOB == ON_REQUEST)
        *d = (debt){.phase = BOOKED, .configured = d->configured};
    d->where = HERE;
    d->preference = why;
    d->stands_in = who < NAMED && inheritance(r, who);
    d->every = reader->latest ? 0 : reader->every;
    d->lapsed = d->given_up = d->had_step = false;
    d->lapses_at = 0;
    r->viewed |= who == VIEWER;
    r->has_own_reader |= who != VIEWER && reader->job && is_of(r, reader->job);
}

static void book_all(model *m, int who) {
    EACH_RUN (r, m)
        if (!is_booked_by(r, who) && preference_for(m, who, r) % OWN_JOB > ON_REQUEST)
            book(m, who, r, preference_for(m, who, r));
}

static void unbook(model *m, int who, model_run *r) {
    debt *d = &r->debts[who];
    if (m->readers[who].run == r - m->runs)
        m->readers[who].run = -1;
    if (d->configured || (who == NAMED && d->phase == READING))
        go_away(m, d, WENT);
    else if (d->had_step && who != VIEWER)
        add_orphan(m, r, d);
    else
        *d = (debt){0};
}

/* Readers */

void rules_attach(model *m, int who, model_reader reader) {
    m->readers[who] = reader;
    m->readers[who].arrival = m->arrivals++;
    book_all(m, who);
}

/* A replacement that fails before it has had a step only renews the debt that it came for. */
static void fail_nameless(const model *m, model_run *r, debt *d) {
    debt *earlier = d->stands_in && !d->had_step ? inheritance(r, PLAIN) : NULL;
    if (earlier) {
        earlier->lapses_at = m->now + READER_TIMEOUT;
        *d = (debt){0};
    } else {
        add_orphan(m, r, d);
    }
}

static bool wants_any(const model_run *r, const debt *d) {
    for (int step = 0; step < STEPS && step < rules_whole(r); step++)
        if (r->kept[step] && wants(d, step))
            return true;
    return false;
}

void rules_detach(model *m, int who, bool failed) {
    model_reader *reader = &m->readers[who];
    EACH_RUN (r, m) {
        debt *d = &r->debts[who];
        if (!is_booked_by(r, who))
            continue;
        bool is_over = r->behind && (d->given_up || !failed || !wants_any(r, d));
        if (who == NAMED && !is_over)
            go_away(m, d, failed ? FAILED : WENT);
        else if (who != VIEWER && !is_over && failed && !is_spent(r, d) &&
                 (d->phase == READING || !reader->has_finished_run))
            fail_nameless(m, r, d);
        else
            *d = (debt){0};
    }
    reader->attached = false;
}

void rules_enter(model *m, int who, int run) {
    model_reader *reader = &m->readers[who];
    model_run *entered = &m->runs[run];
    if (!is_booked_by(entered, who))
        book(m, who, entered, preference_for(m, who, entered));
    entered->debts[who].phase = READING;
    reader->run = run;
    reader->has_entered = true;
    EACH_RUN (r, m) {
        if (r == entered || !is_booked_by(r, who) || r->debts[who].phase == DONE)
            continue;
        if (rules_is_live(r) && rules_is_live(entered))
            unbook(m, who, r); /* It cannot follow two at once. */
        else if (reader->latest && r < entered && !rules_is_live(r))
            r->debts[who].phase = DONE;
    }
}

void rules_give(model *m, int who) {
    const model_reader *reader = &m->readers[who];
    model_run *r = &m->runs[reader->run];
    bool is_first = !r->debts[who].had_step;
    r->debts[who].had_step = true;
    if (!is_first || who == VIEWER) /* Looking changes nothing. */
        return;
    r->read = true;
    r->read_at_home |= reader->job && is_of(r, reader->job);
    r->first = (debt){0};
    if (who != NAMED && last_orphan(r))
        *last_orphan(r) = (debt){0};
}

void rules_finish(model *m, int who, int next) {
    debt *d = &m->runs[m->readers[who].run].debts[who];
    d->next = next > d->next ? next : d->next;
    for (int step = d->next; step < STEPS && d->every && (d->released[step] || step % d->every);
         step++)
        d->next = d->released[step] ? step + 1 : d->next;
}

/* Steps that are gone count as finished if they lie between two that are. */
static void release_gap(const model_run *r, debt *d, int from, int direction) {
    int step = from + direction;
    while (step >= d->next && step < STEPS && !d->released[step] &&
           !(r->kept[step] && wants(d, step)))
        step += direction;
    for (bool joins = step >= d->next && step < STEPS && d->released[step]; joins && step != from;
         step -= direction)
        d->released[step] = true;
}

void rules_release(model *m, int who, int step) {
    model_run *r = &m->runs[m->readers[who].run];
    debt *d = &r->debts[who];
    if (!wants(d, step))
        return;
    d->released[step] = true;
    release_gap(r, d, step, 1);
    release_gap(r, d, step, -1);
    rules_finish(m, who, 0);
}

void rules_finish_run(model *m, int who) {
    model_reader *reader = &m->readers[who];
    rules_give(m, who);
    m->runs[reader->run].debts[who].phase = DONE;
    reader->run = -1;
    reader->has_finished_run = true;
    book_all(m, who);
}

/* Writers */

static void book_if_free(model *m, int who, model_run *r) {
    const model_reader *reader = &m->readers[who];
    bool is_busy = reader->run >= 0 && rules_is_live(&m->runs[reader->run]);
    if (reader->attached && !reader->dismissed && !is_busy && !is_booked_by(r, who) &&
        preference_for(m, who, r))
        book(m, who, r, preference_for(m, who, r));
}

/* A reader that has had steps of another job is dismissed when its own opens the stream. */
static void job_joins(model *m, model_run *joined) {
    for (int turn = 0; turn < m->arrivals * READERS; turn++) { /* in the order of their coming */
        int who = turn % READERS;
        model_reader *reader = &m->readers[who];
        if (reader->arrival != turn / READERS || !reader->attached ||
            reader->stream != joined->stream || !reader->job || !is_of(joined, reader->job))
            continue;
        EACH_RUN (r, m) {
            const debt *d = &r->debts[who];
            if (!is_booked_by(r, who) || d->phase == DONE || is_of(r, reader->job) ||
                (d->had_step && who == VIEWER))
                continue;
            reader->dismissed |= d->had_step;
            unbook(m, who, r);
        }
        book_if_free(m, who, joined);
    }
    for (int who = 0; who < READERS; who++)
        book_if_free(m, who, joined);
}

static model_run *begin_run(model *m, const opening *o) {
    const model_run *before = NULL;
    EACH_RUN (r, m)
        before = r->stream == o->stream && !r->forgotten ? r : before;
    model_run *r = &m->runs[m->run_count++];
    *r = (model_run){o->stream, o->size, o->label, o->team, .drops = o->best_effort};
    r->first = (debt){BOOKED, EXPECTED, .every = 1};
    const debt *absent = before && is_of(before, o->job) ? &before->debts[NAMED] : NULL;
    if (o->job % 2 && m->job_open[o->job])
        r->debts[NAMED] = (debt){BOOKED, EXPECTED, .configured = true, .every = 1};
    else if (absent && absent->lapses_at > 0)
        r->debts[NAMED] = (debt){BOOKED, absent->where, .left_at = absent->left_at,
                                 .lapses_at = absent->lapses_at, .every = absent->every};
    return r;
}

int rules_open(model *m, const opening *o) {
    model_run *found = NULL;
    EACH_RUN (r, m) {
        if (r->stream != o->stream || r->forgotten)
            continue;
        if (is_of(r, o->job) && r->ranks[o->rank] == OPEN)
            return REFUSED;
        bool awaits = r->label == o->label && r->team == o->team && r->size == o->size &&
                      !r->ranks[o->rank] && !r->behind &&
                      (r->lost_at <= 0 || o->started_at < r->lost_at);
        if (awaits && (!found || (is_of(r, o->job) && !is_of(found, o->job))))
            found = r;
    }
    model_run *r = found ? found : begin_run(m, o);
    r->ranks[o->rank] = OPEN;
    if (!is_of(r, o->job)) {
        r->jobs |= 1U << o->job;
        job_joins(m, r);
    }
    return (int)(r - m->runs);
}

/* Steps past the last of a rank that has left can never be whole. */
static void cut(model *m, model_run *r, int beyond_before) {
    int furthest = r->ended[0] > r->ended[1] ? r->ended[0] : r->ended[1];
    if (furthest - rules_end(r) > beyond_before)
        fail_jobs(m, r);
    for (int step = rules_end(r); step < STEPS; step++)
        r->kept[step] = false;
}

static int steps_beyond_end(const model_run *r) {
    int beyond = (r->ended[0] > r->ended[1] ? r->ended[0] : r->ended[1]) - rules_end(r);
    return beyond > 0 ? beyond : 0;
}

void rules_end_step(model *m, int run, int rank, bool cancelled, bool refused) {
    model_run *r = &m->runs[run];
    int beyond = steps_beyond_end(r);
    int step = r->ended[rank]++;
    if (refused && !r->gone[step] && step < rules_end(r))
        fail_jobs(m, r);
    r->gone[step] |= cancelled || refused;
    r->kept[step] = !r->gone[step];
    cut(m, r, beyond);
}

void rules_leave(model *m, int run, int rank, bool lost) {
    model_run *r = &m->runs[run];
    int beyond = steps_beyond_end(r);
    r->ranks[rank] = lost ? LOST : CLOSED;
    if (lost && r->lost_at <= 0)
        r->lost_at = m->now;
    cut(m, r, beyond);
}

/* Jobs */

static void forget_the_absent(model_run *r) {
    EACH_DEBT (d, r)
        if (d->where != HERE)
            *d = (debt){0};
}

void rules_interrupt(model *m, int job) {
    EACH_RUN (r, m) {
        if (!is_of(r, job) || r->forgotten)
            continue;
        if (is_insisted_on(r, true))
            fail_jobs(m, r);
        r->behind = true;
        forget_the_absent(r);
    }
}

void rules_give_up(model *m, int job) {
    EACH_RUN (r, m) {
        bool is_failure = is_insisted_on(r, false);
        if (!is_of(r, job) || r->forgotten || (r->read && !is_failure && !owes_any(r)))
            continue;
        if (is_failure)
            fail_jobs(m, r);
        r->behind = true;
        forget_the_absent(r);
        EACH_DEBT (d, r)
            d->given_up = true;
    }
}

void rules_discard(model *m, int stream) {
    EACH_RUN (r, m) {
        if (r->stream != stream)
            continue;
        forget_the_absent(r);
        for (int step = 0; step < STEPS && step < rules_whole(r); step++) {
            r->gone[step] |= r->kept[step];
            r->kept[step] = false;
        }
        r->read = r->read_at_home = true;
    }
}
