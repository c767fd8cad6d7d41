/* A group's share in one run: which step is dealt next, and when the run is over for the group. */
#include "daemon/ledger/groups/state.h"

group_run *group_run_create(worker_group *g, group_job *job, char *name, uint64_t id, claim *c) {
    group_run *r = must_allocate(sizeof *r);
    *r = (group_run){.watch.claim = c, .group = g, .job = job, .stream = name, .id = id};
    must(VECTOR_PUSH(&g->runs, r) && map_put(&g->runs_by_id, id, r));
    job->runs++;
    if (!c)
        return r;
    c->watch = &r->watch;
    r->next = c->finished;
    claim_note_change(c);
    return r;
}

static void set_supply(group_run *r, uint32_t supply) {
    if (r->supply && !supply)
        TAILQ_REMOVE(&r->group->turns, r, turn);
    if (!r->supply && supply)
        TAILQ_INSERT_TAIL(&r->group->turns, r, turn);
    r->supply = supply;
}

static void release_reader(group_run *r) {
    if (!r->reader)
        return;
    claim *c = r->watch.claim;
    if (c) {
        claim_detach(c, r->group->has_failed && !r->state ? HOLDER_FAILED : HOLDER_CLOSED);
        c->entry->stream->version++;
    }
    free((void *)r->reader->claims.items);
    free(r->reader);
    r->reader = NULL;
}

void group_run_destroy(group_run *r) {
    assert(!r->dealt);
    release_reader(r);
    set_supply(r, SUPPLY_NONE);
    if (r->watch.claim)
        r->watch.claim->watch = NULL;
    if (r->watch.is_noted)
        VECTOR_REMOVE_VALUE(&r->group->ledger->changed, &r->watch);
    if (map_get(&r->group->runs_by_id, r->id) == r)
        must(map_put(&r->group->runs_by_id, r->id, NULL));
    r->job->runs--;
    step_set_clear(&r->returned);
    free(r->stream);
    free(r);
}

/* Once workers have been there for a run, its steps wait for the next ones without limit. */
void group_run_staff(group_run *r) {
    claim *c = r->watch.claim;
    if (!c || r->state)
        return;
    const worker_group *g = r->group;
    bool has_workers = false;
    bool is_on_this_node = true;
    VECTOR_EACH (each, &g->staffed) {
        bool may_take = job_may_take(*each, r->job);
        has_workers |= may_take;
        is_on_this_node &= !may_take || !(*each)->remote_workers;
    }
    if (!has_workers || (!r->reader && c->entry->left_behind)) {
        bool is_given_up = r->reader && c->entry->left_behind;
        release_reader(r);
        if (is_given_up)
            claim_destroy(c);
        return;
    }
    if (!r->reader) {
        r->reader = must_allocate(sizeof *r->reader);
        *r->reader = (ledger_reader){.stream = c->entry->stream,
                                     .holder = g->holder,
                                     .every = 1,
                                     .has_entered = true,
                                     .progress_at = ledger_now(g->ledger)};
        claim_attach(c, r->reader);
        r->reader->current = c;
        c->phase = CLAIM_READING;
        c->configured = r->watch.is_open = true;
        claim_note_change(c);
    }
    r->reader->is_on_this_node = is_on_this_node;
}

static uint64_t next_fresh_step(const group_run *r) {
    const claim *c = r->watch.claim;
    uint64_t number = run_step_from(c->entry->run, max_u64(r->next, c->owed_from));
    while (number != NO_STEP && !claim_wants(c, number))
        number = run_step_from(c->entry->run, number + 1);
    return number;
}

/* A rank that comes late makes steps less than whole again, so that returned ones have to wait. */
uint64_t group_run_next_step(const group_run *r) {
    uint64_t returned = step_set_from(&r->returned, 0);
    if (returned == NO_STEP)
        return next_fresh_step(r);
    return returned < entry_facts(r->watch.claim->entry)->whole ? returned : NO_STEP;
}

static void count_missed(group_run *r, uint64_t first, uint64_t end) {
    const claim *c = r->watch.claim;
    first = max_u64(first, c->finished);
    if (first >= end)
        return;
    uint64_t missed = end - first;
    VECTOR_EACH (each, &c->released)
        if (each->first < end && each->end > first)
            missed -= min_u64(each->end, end) - max_u64(each->first, first);
    unsigned because = run_missed_because(c->entry->run, first, end);
    r->missed += missed;
    r->missed_because |= !missed ? 0 : because ? because : GSTAGE_MISSED_EXPIRED;
    r->has_news = true;
}

void group_run_mark_dealt(group_run *r, uint64_t number) {
    step_set_remove(&r->returned, number);
    count_missed(r, r->next, number);
    r->watch.claim->given_end = r->next = max_u64(r->next, number + 1);
}

/* Accounts for the steps that have gone without being finished, and moves the claim past them. */
static void pass_gone_steps(group_run *r) {
    claim *c = r->watch.claim;
    const run_facts *facts = entry_facts(c->entry);
    for (uint64_t number = 0; (number = step_set_from(&r->returned, number)) != NO_STEP; number++) {
        bool is_gone = number < facts->whole && run_step_from(c->entry->run, number) != number;
        if (is_gone || number >= facts->end)
            step_set_remove(&r->returned, number);
        if (is_gone) {
            r->missed++;
            r->missed_because |= run_missed_because(c->entry->run, number, number + 1);
            r->has_news = true;
        }
    }
    uint64_t next = min_u64(next_fresh_step(r), facts->whole);
    count_missed(r, r->next, next);
    r->next = max_u64(r->next, next);
    uint64_t finished = min_u64(claim_first_wanted(c), min_u64(r->next, facts->whole));
    if (finished > c->finished)
        claim_advance(c, finished, 0);
}

static bool has_last_step(const entry *e) {
    return entry_facts(e)->whole >= entry_facts(e)->end;
}

bool group_run_is_finished(const group_run *r) {
    const claim *c = r->watch.claim;
    return has_last_step(c->entry) && c->finished >= entry_facts(c->entry)->whole;
}

void group_run_end(group_run *r, uint32_t state) {
    r->state = state;
    r->watch.is_open = false;
    r->seen_ending_at = r->reader ? ledger_now(r->group->ledger) : 0;
    r->ending = r->group->endings += r->deals;
    release_reader(r);
    set_supply(r, SUPPLY_NONE);
    step_set_clear(&r->returned);
}

/* A claim that is removed while workers are there has been discarded, which ends the run for them.
 */
static void review_lost_claim(group_run *r) {
    if (r->state)
        return;
    r->is_void |= !r->reader;
    group_run_end(r, OUTCOME_ENDED);
}

static void review(group_run *r) {
    claim *c = r->watch.claim;
    if (!c) {
        review_lost_claim(r);
        return;
    }
    entry *e = c->entry;
    r->deals = run_find_member(e->run, 0);
    if (r->state && r->deals && !has_last_step(e)) { /* A lost rank has come back. */
        r->state = OUTCOME_UNFINISHED;
        r->round_over_at = 0;
        r->has_told_end = false;
        group_run_staff(r);
    }
    if (r->state || !r->deals)
        return;
    pass_gone_steps(r);
    bool is_spread = group_run_is_spread(r);
    bool is_finished = group_run_is_finished(r) && !r->dealt;
    if (is_finished && c->phase == CLAIM_READING && (!is_spread || r->has_told_end)) {
        entry_mark_read(e, r->job->has_had_workers && r->job->id);
        bool is_cut = r->is_cut_off || run_was_cut_short(e->run, &(uint32_t){0});
        group_run_end(r, is_cut ? OUTCOME_CUT_SHORT : OUTCOME_ENDED);
        return;
    }
    /* Of a run that waits for other daemons, one worker tries one step at a time. */
    bool has_step = group_run_next_step(r) != NO_STEP;
    r->is_postponed &= is_spread && (has_step || r->dealt);
    bool has_deal = has_step || (is_spread && (r->has_news || is_finished));
    set_supply(r, !r->reader || !has_deal ? SUPPLY_NONE
                  : !r->is_postponed      ? SUPPLY_FRESH
                  : r->dealt              ? SUPPLY_NONE
                                          : SUPPLY_POSTPONED);
}

void groups_review(ledger *l) {
    for (size_t i = 0; i < l->changed.count; i++) {
        review((group_run *)l->changed.items[i]);
        l->changed.items[i]->is_noted = false;
    }
    l->changed.count = 0;
}
