/* Workers come and go, and a group begins with its first. */
#include "daemon/ledger/groups/state.h"

/* Two jobs may each have a group of one name. */
static bool has_worker_beside(const worker_group *g, uint64_t job) {
    VECTOR_EACH (each, &g->staffed)
        if (!job || !(*each)->id || (*each)->id == job)
            return true;
    return false;
}

static gstage_status get_group(ledger *l, const work_request *request, worker_group **result,
                               gstage_error *error) {
    *result = NULL;
    VECTOR_EACH (each, &l->groups) {
        worker_group *g = *each;
        if (strcmp(g->holder.name, request->group) != 0)
            continue;
        if (!strcmp(g->pattern, request->pattern))
            *result = g;
        else if (has_worker_beside(g, request->job))
            return FAIL(error, GSTAGE_CONFLICT,
                        "the workers of group %.270s follow %.270s, and this one %.270s; give it "
                        "their pattern, or another group",
                        text_quote(g->holder.name).text, text_quote(g->pattern).text,
                        text_quote(request->pattern).text);
    }
    if (*result)
        return GSTAGE_OK;
    if (l->groups.count == MAX_GROUPS)
        return FAIL(error, GSTAGE_TOO_LARGE,
                    "the daemon is at its limit of %d groups; `gstage streams` lists them",
                    MAX_GROUPS);
    worker_group *g = *result = must_allocate(sizeof *g);
    g->ledger = l;
    g->holder.is_group = true;
    memcpy(g->holder.name, request->group, sizeof request->group);
    memcpy(g->pattern, request->pattern, sizeof request->pattern);
    TAILQ_INIT(&g->turns);
    must(VECTOR_PUSH(&l->groups, g));
    return GSTAGE_OK;
}

static void staff_runs(const worker_group *g) {
    VECTOR_EACH (each, &g->runs) {
        group_run_staff(*each);
        if ((*each)->watch.claim)
            claim_note_change((*each)->watch.claim);
    }
}

gstage_status ledger_add_worker(ledger *l, const work_request *request, bool is_on_this_node,
                                ledger_worker **result, gstage_error *error) {
    worker_group *g;
    TRY(get_group(l, request, &g, error));
    groups_review(l);
    ledger_worker *w = *result = must_allocate(sizeof *w);
    group_job *job = w->job = group_get_job(g, request->job);
    w->group = g;
    w->is_on_this_node = is_on_this_node;
    w->started_at = ledger_now(l) - (double)request->age_ms / 1e3;
    must(VECTOR_PUSH(&g->workers, w));
    g->progress_at = ledger_now(l);
    g->has_failed = false;
    job->has_had_workers = true;
    bool is_first = !job->workers++;
    bool is_first_remote = !is_on_this_node && !job->remote_workers++;
    if (is_first)
        must(VECTOR_PUSH(&g->staffed, job));
    if (is_first || g->is_round_over) {
        g->is_round_over = false;
        group_book_all(w);
    }
    if (is_first || is_first_remote)
        staff_runs(g);
    return GSTAGE_OK;
}

void ledger_remove_worker(ledger_worker *w, bool failed) {
    worker_group *g = w->group;
    const claim *c = w->run ? w->run->watch.claim : NULL;
    if (failed && c && w->deal.at.step != RUN_END)
        entry_tell(
            c->entry,
            "stream %s: a worker of group %s has failed, so step %" PRIu64 " goes to another",
            text_quote(w->deal.stream).text, text_quote(g->holder.name).text, w->deal.at.step);
    ledger_settle(w, (deal_report){w->deal.ticket, FATE_RETURNED, 0});
    groups_review(g->ledger);
    VECTOR_REMOVE_VALUE(&g->workers, w);
    g->left_at = ledger_now(g->ledger);
    g->has_failed = failed;
    bool was_last = !--w->job->workers;
    bool was_last_remote = !w->is_on_this_node && !--w->job->remote_workers;
    if (was_last)
        VECTOR_REMOVE_VALUE(&g->staffed, w->job);
    if (was_last || was_last_remote)
        staff_runs(g);
    free(w->progress.items);
    free(w->dismissal);
    free(w);
}

const char *ledger_worker_dismissal(const ledger_worker *w) {
    return w->dismissal;
}
