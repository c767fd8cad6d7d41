/* A run's state on the disk, and taking it up again in a later daemon. */
#include "daemon/ledger/entries.h"

/* Past these, readers' places are left out or made coarser, so that steps are sent again. */
enum { MOST_STATE_BYTES = 900 << 10, MOST_RELEASED = 4096 };

typedef struct saved_rank {
    member_facts facts;
    cohort_member member;
} saved_rank;

typedef struct saved_run {
    name_buffer stream;
    uint64_t key, label, team, given_id, age_ms, finished, first_step, timeout_ms;
    uint32_t size;
    bool drops, records, read, viewed, left_behind;
    VECTOR(saved_rank) ranks;
} saved_run;

static void wire_saved_rank(wire *w, saved_rank *rank, uint32_t size) {
    wire_u32(w, &rank->facts.rank, size - 1);
    wire_u32(w, &rank->facts.state, MEMBER_LOST);
    wire_bool(w, &rank->facts.connected);
    wire_u64(w, &rank->facts.ended);
    wire_u64(w, &rank->member.nonce);
    wire_bool(w, &rank->member.is_visible);
    wire_require(w, rank->facts.ended <= RUN_END);
    rank->member.rank = rank->facts.rank;
}

static void wire_saved_run(wire *w, saved_run *r) {
    wire_text(w, r->stream, sizeof r->stream);
    uint64_t *numbers[] = {&r->key,    &r->label,    &r->team,       &r->given_id,
                           &r->age_ms, &r->finished, &r->first_step, &r->timeout_ms};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        wire_u64(w, numbers[i]);
    bool *flags[] = {&r->drops, &r->records, &r->read, &r->viewed, &r->left_behind};
    for (size_t i = 0; i < LENGTH(flags); i++)
        wire_bool(w, flags[i]);
    wire_u32(w, &r->size, MAX_RANKS);
    uint32_t count = (uint32_t)r->ranks.count;
    wire_u32(w, &count, r->size);
    wire_require(w, count && r->key && r->stream[0]);
    for (uint32_t i = 0; i < count && !w->failed; i++) {
        if (!w->out)
            must(VECTOR_PUSH(&r->ranks, (saved_rank){0}));
        wire_saved_rank(w, &r->ranks.items[i], r->size);
        wire_require(w, !i || r->ranks.items[i - 1].facts.rank < r->ranks.items[i].facts.rank);
    }
}

static void wire_claim(wire *w, claim *c) {
    uint32_t state = c->state;
    uint32_t phase = c->phase;
    uint32_t ranges = (uint32_t)min_u64(c->released.count, MOST_RELEASED);
    wire_text(w, c->holder.name, sizeof c->holder.name);
    wire_process_name(w, &c->holder.process);
    wire_u32(w, &state, HOLDER_FAILED);
    wire_u32(w, &phase, CLAIM_DONE);
    wire_bool(w, &c->holder.is_group);
    wire_bool(w, &c->configured);
    wire_bool(w, &c->is_waived);
    wire_u64(w, &c->every);
    wire_u64(w, &c->finished);
    wire_u32(w, &ranges, MOST_RELEASED);
    wire_require(w, c->every && c->every <= BOX_LIMIT && c->finished <= RUN_END);
    for (uint32_t i = 0; i < ranges && !w->failed; i++) {
        if (!w->out)
            must(VECTOR_PUSH(&c->released, (step_range){0}));
        step_range *range = &c->released.items[i];
        wire_u64(w, &range->first);
        wire_u64(w, &range->end);
        wire_require(w, range->first < range->end && range->end <= RUN_END &&
                            (!i || range[-1].end <= range->first));
    }
    c->state = state;
    c->phase = phase;
}

/* A reader without a name has a place only while it is reading, or if no first reader stands for
 * it.
 */
static bool outlasts_daemon(const claim *c) {
    if (c->viewer || c->given_up || c->state == HOLDER_RECORDING)
        return false;
    return c->holder.name[0] ||
           (c->phase != CLAIM_DONE &&
            !(c->reader && entry_find_claim(c->entry, HOLDER_FIRST) && !c->has_had_step));
}

void cohort_write_state(const cohort *c, uint64_t first_step, wire *out) {
    const entry *e = c->entry;
    saved_run r = {.key = e->key,
                   .label = e->label,
                   .team = e->team,
                   .given_id = e->marks.given_id,
                   .age_ms = (uint64_t)((entry_now(e) - e->opened_at) * 1e3),
                   .finished = e->finished,
                   .first_step = first_step,
                   .timeout_ms = (uint64_t)(e->reader_timeout * 1e3),
                   .size = entry_facts(e)->size,
                   .drops = e->drops,
                   .records = e->records,
                   .read = e->read,
                   .viewed = e->viewed,
                   .left_behind = e->left_behind};
    snprintf(r.stream, sizeof r.stream, "%s", e->stream->name);
    VECTOR_EACH (each, &c->members) {
        member_facts facts = *run_find_member(e->run, (uint32_t)each->rank);
        facts.connected |= facts.is_restored;
        must(VECTOR_PUSH(&r.ranks, (saved_rank){facts, *each}));
    }
    wire_saved_run(out, &r);
    free(r.ranks.items);
    run_wire_gaps(e->run, out);
    VECTOR_EACH (each, &e->claims)
        if (outlasts_daemon(*each) && out->out->count < MOST_STATE_BYTES)
            wire_claim(out, *each);
}

state_summary ledger_summarize_state(span state, writer_probe *probe) {
    saved_run r = {0};
    wire in = wire_reader(state);
    wire_saved_run(&in, &r);
    state_summary summary = {0};
    memcpy(summary.stream, r.stream, in.failed ? 0 : sizeof r.stream);
    VECTOR_EACH (each, &r.ranks) {
        bool was_writing = each->facts.state == MEMBER_WRITING && each->facts.connected;
        summary.was_writing |= was_writing;
        summary.is_writing |= was_writing && probe(each->member.nonce);
    }
    free(r.ranks.items);
    return summary;
}

static bool is_other_part_of(const entry *e, const saved_run *r) {
    const run_facts *facts = entry_facts(e);
    if (facts->size != r->size || e->label != r->label || e->team != r->team ||
        e->records != r->records)
        return false;
    VECTOR_EACH (each, &r->ranks)
        if (run_find_member(e->run, each->facts.rank))
            return false;
    return true;
}

static gstage_status find_or_create(stream *s, const saved_run *r, double age, entry **result,
                                    gstage_error *error) {
    uint64_t key = r->key;
    while ((*result = stream_find_run(s, key)) && !is_other_part_of(*result, r))
        key = key_after(key);
    if (*result)
        return GSTAGE_OK;
    TRY(entry_create(s, r->size, result, error));
    entry *e = *result;
    e->key = key;
    e->label = r->label;
    e->team = r->team;
    e->marks.given_id = key == r->key ? r->given_id : 0;
    e->drops = r->drops;
    e->records = r->records;
    e->coding = config_coding(s->ledger->setup.settings, s->name, NULL);
    e->reader_timeout = (double)r->timeout_ms / 1e3;
    e->is_restored = true;
    e->opened_at -= age + (double)r->age_ms / 1e3;
    must(VECTOR_PUSH(&e->jobs, 0));
    for (entry **place = &s->entries.items[s->entries.count - 1];
         place > s->entries.items && place[-1]->opened_at > e->opened_at; place--) {
        *place = place[-1];
        place[-1] = e;
    }
    return GSTAGE_OK;
}

/* A rank that was writing may come back, unless its writer is known to be gone. */
static void restore_ranks(cohort *c, const saved_run *r, const step_set *saved) {
    entry *e = c->entry;
    ledger *l = e->stream->ledger;
    bool was_writing = entry_facts(e)->writing;
    uint64_t last = step_set_below(saved, NO_STEP);
    VECTOR(member_facts) ranks = {0};
    VECTOR_EACH (each, &r->ranks) {
        member_facts facts = each->facts;
        if (facts.state == MEMBER_WRITING &&
            !(facts.connected && member_may_return(l, &each->member)))
            facts.state = MEMBER_LOST;
        if (each->facts.state == MEMBER_WRITING && last != NO_STEP)
            facts.ended = max_u64(facts.ended, last + 1);
        facts.connected = false;
        facts.is_restored = true;
        must(VECTOR_PUSH(&ranks, facts));
        cohort_add_member(c, each->member);
        e->marks.nonce += each->member.nonce;
    }
    run_restore(e->run, ranks.items, ranks.count, saved);
    free(ranks.items);
    c->facts.safe = cohort_whole(c);
    e->counted = entry_facts(e)->counts;
    e->restored_at = entry_now(e);
    if (!was_writing && entry_facts(e)->writing)
        must(VECTOR_PUSH(&l->writing, e));
}

static claim *find_same_holder(const entry *e, const claim *saved, size_t known) {
    for (size_t i = 0; i < known; i++) {
        claim *c = e->claims.items[i];
        if (!strcmp(c->holder.name, saved->holder.name) && !c->viewer &&
            c->holder.is_group == saved->holder.is_group &&
            (c->holder.name[0] || c->state == saved->state))
            return c;
    }
    return NULL;
}

/* Of two daemons' places for one reader, the later is right. */
static void restore_claim(entry *e, claim *saved, size_t known) {
    saved->state = saved->state == HOLDER_ATTACHED ? HOLDER_FAILED : saved->state;
    claim *c = find_same_holder(e, saved, known);
    if (c && !c->reader)
        claim_advance(c, saved->finished, 0);
    if (c || (saved->state == HOLDER_FIRST && e->read) || e->claims.count >= MAX_CLAIMS) {
        free(saved->released.items);
        return;
    }
    c = claim_create(e, saved->state, &saved->holder);
    *c = *saved;
    c->entry = e;
    c->owed_from = c->finished;
    if (!c->configured && (c->state != HOLDER_FIRST || c->is_waived))
        c->lapses_at = entry_now(e) + (c->is_waived ? 0 : e->reader_timeout);
}

static bool restore_claims(entry *e, wire *in) {
    for (size_t known = e->claims.count; wire_has_more(in);) {
        claim saved = {0};
        wire_claim(in, &saved);
        if (in->failed)
            free(saved.released.items);
        else
            restore_claim(e, &saved, known);
    }
    return !in->failed;
}

static void take_up(entry *e, const saved_run *r, wire *in, step_set *saved, cohort **result) {
    for (uint64_t number; (number = step_set_from(saved, 0)) < r->first_step;)
        step_set_remove(saved, number);
    cohort *c = *result = cohort_create(e);
    c->is_closed = c->facts.is_restored = true;
    run_wire_gaps(e->run, in);
    restore_ranks(c, r, saved);
    e->marks.resumed = e->uses_disk = true;
    e->finished = max_u64(e->finished, min_u64(r->finished, entry_facts(e)->whole));
    e->read |= r->read;
    e->viewed |= r->viewed;
    e->left_behind |= r->left_behind;
    if (!restore_claims(e, in) && !entry_find_claim(e, HOLDER_FIRST))
        claim_create(e, HOLDER_FIRST, &(holder_name){0});
    entry_advance_recording(e);
    entry_release_finished(e);
    entry_changed(e);
    entry_book_readers(e);
    entry_book_groups(e);
}

gstage_status ledger_restore(ledger *l, span state, double age, step_set *saved, cohort **result,
                             gstage_error *error) {
    saved_run r = {0};
    wire in = wire_reader(state);
    wire_saved_run(&in, &r);
    stream *s;
    entry *e;
    gstage_status status = in.failed ? FAIL(error, GSTAGE_CORRUPT, "its state is malformed")
                                     : stream_get(l, r.stream, &s, error);
    if (!status && !(status = find_or_create(s, &r, age, &e, error)))
        take_up(e, &r, &in, saved, result);
    free(r.ranks.items);
    return status;
}
