/* What workers need for `expect`: which of the group's runs have ended, and in which round. */
#include "daemon/ledger/groups/state.h"

uint64_t ledger_group_endings(ledger_worker *w) {
    groups_review(w->group->ledger);
    return w->group->endings;
}

/* A worker that had begun before a round was over is a latecomer to that round. */
static bool counts_for(const ledger_worker *w, const group_run *r) {
    return !r->is_void && (r->state || r->reader) && job_may_take(w->job, r->job) &&
           (r->round_over_at <= 0 || r->round_over_at > w->started_at);
}

static bool is_old_for(const ledger_worker *w, const group_run *r) {
    return r->state && r->seen_ending_at > 0 && r->seen_ending_at < w->started_at;
}

void ledger_write_outcomes(ledger_worker *w, uint64_t first_ending, wire *out) {
    groups_review(w->group->ledger);
    VECTOR_EACH (each, &w->group->runs) {
        const group_run *r = *each;
        if (r->deals && r->ending >= first_ending && counts_for(w, r))
            wire_work_outcome(out, &(work_outcome){r->id,
                                                   {r->stream, strlen(r->stream)},
                                                   r->state,
                                                   is_old_for(w, r),
                                                   r->state ? r->missed : 0,
                                                   r->missed_because});
    }
}

bool ledger_keep_outcomes(ledger_worker *w, span outcomes) {
    worker_group *g = w->group;
    wire in = wire_reader(outcomes);
    while (wire_has_more(&in)) {
        work_outcome kept = {0};
        wire_work_outcome(&in, &kept);
        if (in.failed || !kept.state || map_get(&g->runs_by_id, kept.id) ||
            g->runs.count > 2 * WORK_MAX_EXPECT)
            continue;
        char *name = strndup(kept.stream.data, kept.stream.size);
        must(name);
        group_run *r = group_run_create(g, group_get_job(g, 0), name, kept.id, NULL);
        r->deals = true;
        r->missed = kept.missed;
        r->missed_because = kept.missed_because;
        group_run_end(r, kept.state);
    }
    return !in.failed;
}

static void leave_round(group_run *r, double when) {
    r->round_over_at = when;
    if (!r->watch.claim)
        return;
    r->watch.claim->phase = CLAIM_DONE; /* A later daemon must know that too. */
    entry_note_change(r->watch.claim->entry);
}

void ledger_forget_old_outcomes(ledger_worker *w) {
    VECTOR_EACH (each, &w->group->runs)
        if (counts_for(w, *each) && is_old_for(w, *each))
            leave_round(*each, (*each)->seen_ending_at);
}

void ledger_end_round(ledger_worker *w) {
    worker_group *g = w->group;
    groups_review(g->ledger);
    double now = ledger_now(g->ledger);
    VECTOR_EACH (each, &g->runs) {
        group_run *r = *each;
        if (!r->state || r->round_over_at > 0 || !counts_for(w, r))
            continue;
        leave_round(r, now);
    }
    w->started_at = now;
    w->has_foreign_steps = false;
    g->is_round_over = true;
}
