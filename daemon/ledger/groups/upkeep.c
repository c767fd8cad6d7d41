/* What the rest of the ledger asks of the groups: to keep time, to be listed, and to go. */
#include "daemon/ledger/groups/state.h"

/* For how long a round that is over is remembered for latecomers, and a group without workers and
 * claims for its next workers. */
#define ROUND_SECONDS 3600.0
#define GROUP_SECONDS (7 * 24 * 3600.0)

static void group_destroy(worker_group *g) {
    assert(!g->workers.count);
    VECTOR_EACH (each, &g->runs)
        group_run_destroy(*each);
    VECTOR_EACH (each, &g->jobs)
        free(*each);
    VECTOR_REMOVE_VALUE(&g->ledger->groups, g);
    map_clear(&g->runs_by_id);
    map_clear(&g->jobs_by_id);
    free((void *)g->workers.items);
    free((void *)g->runs.items);
    free((void *)g->jobs.items);
    free((void *)g->staffed.items);
    free(g);
}

void groups_destroy(ledger *l) {
    groups_review(l);
    while (l->groups.count)
        group_destroy(l->groups.items[l->groups.count - 1]);
    VECTOR_CLEAR(&l->groups);
    VECTOR_CLEAR(&l->changed);
}

static bool is_of_no_use(const group_run *r, double now, bool is_crowded) {
    return !r->watch.claim && !r->dealt &&
           (r->is_void || !r->deals || is_crowded ||
            (r->round_over_at > 0 && now > r->round_over_at + ROUND_SECONDS));
}

/* A map cannot give up a key, so both are made anew. */
static void forget_jobs(worker_group *g) {
    map_clear(&g->runs_by_id);
    map_clear(&g->jobs_by_id);
    VECTOR_EACH (each, &g->runs)
        must(map_put(&g->runs_by_id, (*each)->id, *each));
    size_t kept = 0;
    VECTOR_EACH (each, &g->jobs) {
        if ((*each)->runs || (*each)->workers)
            must(map_put(&g->jobs_by_id, (*each)->id, g->jobs.items[kept++] = *each));
        else
            free(*each);
    }
    g->jobs.count = kept;
}

/* A run may wait long for its turn, so progress in any of them counts for all. Returns whether the
 * group has a claim on steps. */
static bool tend_runs(worker_group *g, double now) {
    size_t count = g->runs.count;
    size_t kept = 0;
    bool has_claim = false;
    for (size_t i = 0; i < count; i++) {
        group_run *r = g->runs.items[i];
        if (r->reader) {
            r->reader->progress_at = g->progress_at;
            r->reader->slowest_step = g->slowest_step;
        }
        has_claim |= !r->state;
        if (is_of_no_use(r, now, count - i > 2 * WORK_MAX_EXPECT))
            group_run_destroy(r);
        else
            g->runs.items[kept++] = r;
    }
    g->runs.count = kept;
    if (g->runs_by_id.count + g->jobs.count > 4 * (kept + g->workers.count) + 64)
        forget_jobs(g);
    return has_claim;
}

void groups_tick(ledger *l) {
    groups_review(l);
    double now = ledger_now(l);
    for (size_t i = l->groups.count; i-- > 0;) {
        worker_group *g = l->groups.items[i];
        bool has_claim = tend_runs(g, now);
        double memory = l->groups.count > MAX_GROUPS / 2 ? 0
                        : g->is_round_over               ? ROUND_SECONDS
                                                         : GROUP_SECONDS;
        if (!g->workers.count && !has_claim && (!g->runs.count || now > g->left_at + memory))
            group_destroy(g);
    }
}

void groups_list_claim(const claim *c, claim_listing *listed) {
    const group_run *r = (const group_run *)c->watch;
    for (size_t i = 0; r && i < r->group->staffed.count; i++) {
        const group_job *job = r->group->staffed.items[i];
        listed->workers += job_may_take(job, r->job) ? job->workers : 0;
    }
}

void groups_visit_staffed(const ledger *l, group_visitor *visit, void *context) {
    VECTOR_EACH (each, &l->groups) {
        const worker_group *g = *each;
        bool has_run = false;
        VECTOR_EACH (r, &g->runs)
            if ((has_run = (*r)->reader))
                break;
        claim_listing listed = {g->holder, HOLDER_ATTACHED, .workers = g->workers.count};
        if (g->workers.count)
            visit(context, g->pattern, has_run ? NULL : &listed);
    }
}

bool groups_discard(ledger *l, const char *pattern, const char *name) {
    groups_review(l);
    VECTOR_EACH (each, &l->groups) {
        worker_group *g = *each;
        if (strcmp(g->pattern, pattern) != 0 || strcmp(g->holder.name, name) != 0)
            continue;
        VECTOR_EACH (w, &g->workers)
            worker_dismiss(*w, "its group was removed with `gstage discard`");
        VECTOR_EACH (r, &g->runs)
            (*r)->is_void = true;
        g->is_round_over = true;
        return true;
    }
    return false;
}
