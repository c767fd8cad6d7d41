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

/* The first step from this number on that is owed, and not on the disk; or NO_STEP. */
static uint64_t first_unsaved(const entry *e, claim_test *test, uint64_t number) {
    number = max_u64(number, entry_first_owed(e, test));
    for (const kept_step *step;
         (step = run_in_memory_from(e->run, number)) && step->number < entry_facts(e)->whole;
         number = step->number + 1)
        if (!run_is_saved(e->run, step->number) && entry_creditor(e, step->number, test))
            return step->number;
    return NO_STEP;
}

bool ledger_job_is_at_risk(const ledger_job *job) {
    const entry *e;
    TAILQ_FOREACH (e, &job->ledger->entries, link)
        if (is_of(e, job) && !e->drops &&
            (entry_facts(e)->writing || first_unsaved(e, claim_insists, 0) != NO_STEP))
            return true;
    return job->lost;
}

static void tell_undelivered(entry *e, claim_test *test, bool is_failure) {
    uint64_t first = first_unsaved(e, test, 0);
    uint64_t steps = 0;
    for (uint64_t number = first; number != NO_STEP; number = first_unsaved(e, test, number + 1))
        steps++;
    if (!steps)
        return;
    const claim *creditor = entry_creditor(e, first, test);
    const char *trouble = e->stream->ledger->disk.trouble;
    char who[700];
    holder_describe(&creditor->holder, creditor->state, who, sizeof who);
    entry_tell(e, "%" PRIu64 " steps of stream %s were not delivered to %s%s%s%s", steps,
               text_quote(e->stream->name).text, who, *trouble ? ", and " : "", trouble,
               is_failure ? ""
               : e->drops ? "; they may be dropped, so this is no failure"
                          : "; this is no failure");
    if (is_failure)
        entry_count_lost(e, steps);
}

static bool is_absent_and_insists(const claim *c) {
    return claim_is_absent(c) && claim_insists(c);
}

/* Readers that are in the run, or have booked it, can still finish it. The others keep their places
 * if the steps can stay on the disk. */
static void leave_behind(entry *e, bool keeps_places) {
    e->left_behind = true;
    for (size_t i = e->claims.count; i-- > 0;) {
        claim *c = e->claims.items[i];
        if (!claim_is_absent(c))
            continue;
        c->is_waived = true;
        c->lapses_at = entry_now(e);
        if (!keeps_places)
            claim_destroy(c);
    }
    entry_changed(e);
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
        bool has_disk = job->ledger->disk.state == DISK_READY;
        if (!has_disk)
            tell_undelivered(e, is_absent_and_insists, true);
        leave_behind(e, has_disk || entry_facts(e)->on_disk);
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
    bool is_owed = claim_holds(c) && claim_wants_any(c);
    double since = e->is_put_away ? 0 : d->since; /* Its own job has waited already. */
    if (!reader) /* Nobody is waited for who can get the steps from the disk. */
        return is_owed && !d->stopping && claim_is_absent(c) &&
                       !ledger_has_hope_of_disk(e->stream->ledger) &&
                       first_unsaved(e, claim_holds, 0) != NO_STEP
                   ? fmax(d->since, fmax(e->active_at, e->stream->progress_at)) + d->timeout
                   : 0;
    /* A reader that has had its last step is still to hear that it was the last. */
    if (!is_owed)
        return c->phase == CLAIM_DONE || c->given_up || entry_facts(e)->writing
                   ? 0
                   : fmax(since, c->viewer ? 0 : reader->progress_at) + d->timeout;
    double allowance = d->timeout;
    if (reader->has_entered && d->timeout > 0)
        allowance = STEP_ALLOWANCE * fmax(d->timeout, reader->slowest_step);
    return fmax(since, reader->progress_at) + allowance;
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
        if (facts->writing >
            facts->connected + facts->awaited) /* Steps are still on their way to the store. */
            deadline = fmax(deadline, fmax(d->since, e->active_at) + d->timeout);
        VECTOR_EACH (each, &e->claims)
            deadline = fmax(deadline, claim_deadline(*each, d));
    }
    return deadline;
}

uint64_t ledger_drain_steps(const ledger *l, const drain *d) {
    bool only_attached = d->stopping || ledger_has_hope_of_disk(l);
    uint64_t steps = 0;
    const entry *e;
    TAILQ_FOREACH (e, &l->entries, link)
        if (is_of(e, d->job))
            steps += entry_count_owed(e, only_attached ? is_attached_and_holds : claim_holds);
    return steps;
}

bool ledger_save_owed(ledger *l, const drain *d, saving_stage stage) {
    saving_scope scope = stage != SAVING_BESIDE_READERS || d->stopping ? FOR_ALL : FOR_ABSENT;
    bool is_saving = false;
    entry *e;
    TAILQ_FOREACH (e, &l->entries, link) {
        bool goes_on = entry_facts(e)->connected;
        if (!l->disk.state || !is_of(e, d->job) || (goes_on && !d->stopping))
            continue;
        if (e->saves_for < scope) {
            e->saves_for = scope;
            entry_changed(e);
            l->disk.is_outdated = true;
        }
        bool is_awaited = entry_is_saving(e);
        l->disk.is_called |= is_awaited;
        is_saving |= is_awaited && (!goes_on || stage == SAVING_AT_EXIT);
    }
    return is_saving;
}

bool ledger_finish_recordings(ledger *l, const ledger_job *job) {
    bool is_saving = false;
    const entry *e;
    TAILQ_FOREACH (e, &l->entries, link)
        is_saving |=
            is_of(e, job) && e->records && !entry_facts(e)->connected && entry_is_saving(e);
    l->disk.is_called |= is_saving;
    return is_saving;
}

static bool is_due_to_reader(const claim *c) {
    return claim_is_due(c) && c->state != HOLDER_RECORDING;
}

/* What the disk has stays owed, and the rest is lost. */
static void put_away(entry *e) {
    for (uint64_t number = 0; (number = first_unsaved(e, claim_is_due, number)) != NO_STEP;)
        run_remove_step(e->run, number, GSTAGE_MISSED_DAEMON_LOST);
    e->has_own_reader = false;
    e->saves_for = FOR_NOBODY;
    entry_changed(e);
    uint64_t first = entry_first_owed(e, is_due_to_reader);
    bool was_told = e->is_put_away;
    e->is_put_away = true;
    if (first == NO_STEP || was_told)
        return;
    const claim *creditor = entry_creditor(e, first, is_due_to_reader);
    if (e->records && creditor->state == HOLDER_FIRST)
        return;
    char who[700];
    holder_describe(&creditor->holder, creditor->state, who, sizeof who);
    entry_tell(e,
               "%" PRIu64 " steps of stream %s stay in %s for %s; a daemon with that "
               "disk.directory serves them%s",
               entry_count_owed(e, is_due_to_reader), text_quote(e->stream->name).text,
               text_quote(e->stream->ledger->disk.directory).text, who,
               e->left_behind ? " on include_ended, since their job was interrupted" : "");
}

void ledger_give_up(ledger *l, const ledger_job *job) {
    entry *e;
    TAILQ_FOREACH (e, &l->entries, link) {
        if (!is_of(e, job))
            continue;
        bool is_failure = first_unsaved(e, claim_insists, 0) != NO_STEP;
        tell_undelivered(e, is_failure ? claim_insists : claim_holds, is_failure);
        if (entry_facts(e)->on_disk) {
            put_away(e);
            continue;
        }
        if (!is_failure && !entry_owes(e, claim_holds) && e->read)
            continue;
        leave_behind(e, false);
        VECTOR_EACH (each, &e->claims)
            (*each)->given_up = true;
    }
}
