/* Which runs a group gets. */
#include "common/codec/chunk.h"
#include "daemon/ledger/groups/state.h"

group_job *group_get_job(worker_group *g, uint64_t id) {
    group_job *job = map_get(&g->jobs_by_id, id);
    if (job)
        return job;
    job = must_allocate(sizeof *job);
    job->id = id;
    must(map_put(&g->jobs_by_id, id, job) && VECTOR_PUSH(&g->jobs, job));
    return job;
}

void worker_dismiss(ledger_worker *w, const char *why) {
    if (!w->dismissal)
        w->dismissal = must_copy(why);
}

/* The group's own claim, or else one of its name that it can take over: from an earlier daemon,
 * from a group with another pattern whose workers have left, or from the configuration. */
static claim *find_claim(const worker_group *g, const entry *e) {
    claim *found = NULL;
    VECTOR_EACH (each, &e->claims) {
        claim *c = *each;
        const group_run *r = (const group_run *)c->watch;
        if (r && r->group == g)
            return c;
        if (!strcmp(c->holder.name, g->holder.name) && !c->reader && !(r && r->dealt) &&
            (c->holder.is_group || c->state == HOLDER_EXPECTED))
            found = c;
    }
    return found;
}

static uint64_t id_of(const entry *e) {
    uint64_t facts[] = {chunk_checksum(e->stream->name, strlen(e->stream->name)), e->key,
                        e->marks.nonce};
    return chunk_checksum(facts, sizeof facts);
}

/* The job has opened a stream of the group, so other jobs' runs were not what its workers meant. */
static void keep_to_job(worker_group *g, const group_job *job) {
    VECTOR_EACH (each, &g->workers)
        if ((*each)->job == job && (*each)->has_foreign_steps)
            worker_dismiss(*each, "its own job has now opened such a stream, and the steps that it "
                                  "had so far were another job's; give each job stream names, or "
                                  "a GSTAGE_DIR, of its own");
    VECTOR_EACH (each, &g->runs) {
        claim *c = (*each)->watch.claim;
        bool was_staffed = (*each)->reader;
        group_run_staff(*each);
        if (was_staffed && !(*each)->reader && (*each)->watch.claim && !c->given_end &&
            !(*each)->job->has_had_workers)
            claim_destroy(c);
    }
}

group_run *group_book(worker_group *g, entry *e) {
    claim *c = find_claim(g, e);
    group_run *r = c ? (group_run *)c->watch : NULL;
    if (r && r->group == g)
        return r;
    if (!c && e->claims.count >= MAX_CLAIMS)
        return NULL;
    if (!c) {
        c = claim_create(e, HOLDER_EXPECTED, &g->holder);
        c->had_ended = !entry_facts(e)->writing;
    }
    claim_drop_watch(c);
    c->holder = g->holder;
    group_job *job = group_get_job(g, e->jobs.items[0]);
    r = group_run_create(g, job, must_copy(e->stream->name), id_of(e), c);
    if (c->phase == CLAIM_DONE) { /* Its round was over before this daemon started. */
        r->is_void = true;
        group_run_end(r, OUTCOME_ENDED);
    }
    if (job->id && job->runs == 1 && job->workers)
        keep_to_job(g, job);
    group_run_staff(r);
    return r;
}

/* A run that has ended and been read is an earlier one, unless it went on after the worker began.
 */
static bool is_for_worker(const ledger_worker *w, const entry *e) {
    return !e->left_behind && (find_claim(w->group, e) || !e->read || entry_facts(e)->writing ||
                               (e->active_at >= w->started_at && !e->is_restored));
}

/* The runs of its own job go first, since they keep it from those of others. */
void group_book_all(const ledger_worker *w) {
    worker_group *g = w->group;
    for (int own = 1; own >= 0; own--) {
        entry *e;
        TAILQ_FOREACH (e, &g->ledger->entries, link)
            if ((e->jobs.items[0] == w->job->id) == own &&
                pattern_matches(g->pattern, e->stream->name) && is_for_worker(w, e) &&
                job_may_take(w->job, group_get_job(g, e->jobs.items[0])))
                group_book(g, e);
    }
}

/* A group that has left in the middle of a round is owed the new runs of the jobs that it was
 * working for, as a named reader is, until its time is up. */
static void book_for_absent(worker_group *g, entry *e, const group_job *job) {
    double lapses_at = g->left_at + e->reader_timeout;
    if (g->workers.count || g->is_round_over || !job->runs || lapses_at <= entry_now(e))
        return;
    const group_run *r = group_book(g, e);
    claim *c = r ? r->watch.claim : NULL;
    if (!c || c->configured)
        return;
    c->state = HOLDER_CLOSED;
    c->left_at = g->left_at;
    c->lapses_at = lapses_at;
}

void entry_book_groups(entry *e) {
    VECTOR_EACH (each, &e->stream->ledger->groups) {
        worker_group *g = *each;
        if (!pattern_matches(g->pattern, e->stream->name))
            continue;
        const group_job *job = group_get_job(g, e->jobs.items[0]);
        bool is_wanted = false;
        VECTOR_EACH (worker, &g->workers)
            if ((is_wanted = !(*worker)->dismissal && job_may_take((*worker)->job, job) &&
                             is_for_worker(*worker, e)))
                break;
        if (is_wanted)
            group_book(g, e);
        else if (!e->is_restored)
            book_for_absent(g, e, job);
    }
}
