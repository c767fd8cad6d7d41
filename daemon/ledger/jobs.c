/* Jobs: how long the end of one waits for readers, and what it has lost. */
#include "daemon/ledger/entries.h"

#include <math.h>

/* A reader that is in a run gets this many times the drain's timeout for a step, or this many times
 * as long as its slowest step took. */
#define STEP_ALLOWANCE 4.0

ledger_job *ledger_open_job(ledger *l, uint64_t id, config *settings) {
    assert(id);
    ledger_job *job = ledger_find_job(l, id);
    if (!job) {
        job = must_allocate(sizeof *job);
        *job = (ledger_job){.ledger = l, .id = id, .settings = settings};
        must(VECTOR_PUSH(&l->jobs, job));
    } else if (settings) {
        config_free(settings);
        free(settings);
    }
    job->running++;
    job->holders++;
    job->users++;
    return job;
}

const config *ledger_job_settings(const ledger *l, uint64_t id) {
    const ledger_job *job = ledger_find_job(l, id);
    return !job ? NULL : job->settings ? job->settings : l->setup.settings;
}

static bool is_of(const entry *e, const ledger_job *job) {
    return !job || entry_has_job(e, job->id);
}

bool ledger_job_is_at_risk(const ledger_job *job) {
    const entry *e;
    TAILQ_FOREACH (e, &job->ledger->entries, link)
        if (is_of(e, job) && !e->drops &&
            (entry_facts(e)->writing || entry_first_owed(e, claim_insists)))
            return true;
    return job->lost;
}

static void tell_undelivered(entry *e, claim_test *test, bool is_failure) {
    const kept_step *first = entry_first_owed(e, test);
    if (!first)
        return;
    const claim *creditor = entry_creditor(e, first->number, test);
    uint64_t steps = entry_count_owed(e, test);
    char who[700];
    holder_describe(&creditor->holder, creditor->state, who, sizeof who);
    entry_tell(e, "%" PRIu64 " steps of stream %s were not delivered to %s%s", steps,
               text_quote(e->stream->name).text, who,
               is_failure ? ""
               : e->drops ? "; they may be dropped, so this is no failure"
                          : "; this is no failure");
    if (is_failure)
        entry_count_lost(e, steps);
}

static bool is_absent_and_insists(const claim *c) {
    return !c->reader && claim_insists(c);
}

/* Readers that are in the run, or have booked it, can still finish it. */
static void leave_behind(entry *e) {
    e->left_behind = true;
    for (size_t i = e->claims.count; i-- > 0;)
        if (!e->claims.items[i]->reader)
            claim_destroy(e->claims.items[i]);
    e->stream->version++;
}

bool ledger_end_job(ledger_job *job) {
    assert(job->running);
    return !--job->running;
}

void ledger_interrupt_job(const ledger_job *job) {
    entry *e;
    TAILQ_FOREACH (e, &job->ledger->entries, link) {
        if (!is_of(e, job))
            continue;
        tell_undelivered(e, is_absent_and_insists, true);
        leave_behind(e);
    }
}

uint64_t ledger_close_job(ledger_job *job) {
    uint64_t lost = job->lost;
    if (!--job->holders)
        VECTOR_REMOVE_VALUE(&job->ledger->jobs, job);
    job_release(job);
    return lost;
}

static bool is_attached_and_holds(const claim *c) {
    return c->reader && claim_holds(c);
}

static double claim_deadline(const claim *c, const drain *d) {
    const entry *e = c->entry;
    const ledger_reader *reader = c->reader;
    bool is_owed = claim_holds(c) && claim_first_wanted(c);
    if (!reader)
        return is_owed && !d->stopping
                   ? fmax(d->since, fmax(e->active_at, e->stream->progress_at)) + d->timeout
                   : 0;
    /* A reader that has had its last step is still to hear that it was the last. */
    if (!is_owed)
        return c->phase == CLAIM_DONE || c->given_up || entry_facts(e)->writing
                   ? 0
                   : fmax(d->since, c->viewer ? 0 : reader->progress_at) + d->timeout;
    double allowance = d->timeout;
    if (reader->has_entered && d->timeout > 0)
        allowance = STEP_ALLOWANCE * fmax(d->timeout, reader->slowest_step);
    return fmax(d->since, reader->progress_at) + allowance;
}

double ledger_drain_deadline(const ledger *l, const drain *d) {
    double deadline = 0;
    const entry *e;
    TAILQ_FOREACH (e, &l->entries, link) {
        if (!is_of(e, d->job))
            continue;
        const run_facts *facts = entry_facts(e);
        if (facts->connected && !d->stopping)
            return INFINITY;
        if (facts->writing > facts->connected) /* Steps are still on their way to the store. */
            deadline = fmax(deadline, fmax(d->since, e->active_at) + d->timeout);
        VECTOR_EACH (each, &e->claims)
            deadline = fmax(deadline, claim_deadline(*each, d));
    }
    return deadline;
}

uint64_t ledger_drain_steps(const ledger *l, const drain *d) {
    uint64_t steps = 0;
    const entry *e;
    TAILQ_FOREACH (e, &l->entries, link)
        if (is_of(e, d->job))
            steps += entry_count_owed(e, d->stopping ? is_attached_and_holds : claim_holds);
    return steps;
}

void ledger_give_up(ledger *l, const ledger_job *job) {
    entry *e;
    TAILQ_FOREACH (e, &l->entries, link) {
        if (!is_of(e, job))
            continue;
        bool is_failure = entry_first_owed(e, claim_insists);
        tell_undelivered(e, is_failure ? claim_insists : claim_holds, is_failure);
        if (!is_failure && !entry_first_owed(e, claim_holds) && e->read)
            continue;
        leave_behind(e);
        VECTOR_EACH (each, &e->claims)
            (*each)->given_up = true;
    }
}
