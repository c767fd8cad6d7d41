/* Claims: which steps each one wants, and so which steps of a run are owed. */
#include "daemon/ledger/entries.h"

claim *claim_create(entry *e, holder_state state, const holder_name *holder) {
    claim *c = must_allocate(sizeof *c);
    *c = (claim){.entry = e, .holder = *holder, .state = state, .every = 1};
    must(VECTOR_PUSH(&e->claims, c));
    entry_note_change(e);
    return c;
}

static void unlink_reader(claim *c) {
    ledger_reader *reader = c->reader;
    if (!reader)
        return;
    VECTOR_REMOVE_VALUE(&reader->claims, c);
    if (reader->current == c)
        reader->current = NULL;
    c->reader = NULL;
}

void claim_note_change(const claim *c) {
    if (!c->watch || c->watch->is_noted)
        return;
    c->watch->is_noted = true;
    must(VECTOR_PUSH(&c->entry->stream->ledger->changed, c->watch));
}

void claim_drop_watch(claim *c) {
    claim_note_change(c);
    if (c->watch)
        c->watch->claim = NULL;
    c->watch = NULL;
}

void claim_destroy(claim *c) {
    claim_drop_watch(c);
    unlink_reader(c);
    VECTOR_REMOVE_VALUE(&c->entry->claims, c);
    entry_note_change(c->entry);
    free(c->released.items);
    free(c);
}

void claim_attach(claim *c, ledger_reader *reader) {
    assert(!c->reader);
    must(VECTOR_PUSH(&reader->claims, c));
    c->reader = reader;
    c->holder = reader->holder;
    c->state = HOLDER_ATTACHED;
    c->latest = reader->latest;
    c->viewer = reader->viewer;
    c->every = reader->every;
    c->owed_from = c->finished;
    c->lapsed = c->given_up = c->is_waived = c->has_had_step = false;
    c->left_at = c->lapses_at = 0;
    entry_note_change(c->entry);
}

void claim_detach(claim *c, holder_state state) {
    assert(state == HOLDER_CLOSED || state == HOLDER_FAILED);
    unlink_reader(c);
    VECTOR_REMOVE_VALUE(&c->entry->claims, c);
    must(VECTOR_PUSH(&c->entry->claims, c));
    c->state = state;
    c->left_at = entry_now(c->entry);
    c->lapses_at = c->configured ? 0 : c->left_at + c->entry->reader_timeout;
    memset(c->open_steps, 0, sizeof c->open_steps);
    entry_note_change(c->entry);
}

/* The released range that has the step, or else the first after it. */
static size_t find_released(const claim *c, uint64_t number) {
    size_t after = VECTOR_PLACE(&c->released, 0, number + 1);
    return after && c->released.items[after - 1].end > number ? after - 1 : after;
}

bool claim_wants(const claim *c, uint64_t number) {
    if (c->phase == CLAIM_DONE || c->latest || number < c->owed_from || number % c->every)
        return false;
    size_t index = find_released(c, number);
    return index == c->released.count || c->released.items[index].first > number;
}

uint64_t claim_first_wanted_from(const claim *c, uint64_t from) {
    if (c->phase == CLAIM_DONE || c->latest)
        return NO_STEP;
    uint64_t number;
    while ((number = run_step_from(c->entry->run, round_up(from, c->every))) != NO_STEP &&
           !claim_wants(c, number)) {
        size_t index = find_released(c, number);
        bool released = index < c->released.count && c->released.items[index].first <= number;
        from = released ? c->released.items[index].end : number + 1;
    }
    return number;
}

uint64_t claim_first_wanted(const claim *c) {
    return claim_first_wanted_from(c, c->owed_from);
}

void claim_advance(claim *c, uint64_t finished, uint64_t passed) {
    c->finished = max_u64(c->finished, finished);
    size_t absorbed = 0;
    for (; absorbed < c->released.count &&
           c->released.items[absorbed].first <= round_up(c->finished, c->every);
         absorbed++)
        c->finished = max_u64(c->finished, c->released.items[absorbed].end);
    VECTOR_REMOVE(&c->released, 0, absorbed);
    c->owed_from = max_u64(c->owed_from, max_u64(c->finished, passed));
    entry *e = c->entry;
    if (!c->viewer)
        e->finished =
            max_u64(e->finished, min_u64(round_up(c->finished, c->every), entry_facts(e)->whole));
    entry_note_change(e);
}

/* Ranges are joined unless a wanted step lies between them, so there are no more than steps. */
static void join_released(claim *c, size_t index) {
    if (index + 1 >= c->released.count)
        return;
    step_range *low = &c->released.items[index];
    if (claim_first_wanted_from(c, low->end) < low[1].first)
        return;
    low->end = low[1].end;
    VECTOR_REMOVE(&c->released, index + 1, 1);
}

void claim_release(claim *c, uint64_t number) {
    if (number >= entry_facts(c->entry)->whole || !claim_wants(c, number))
        return;
    size_t index = find_released(c, number);
    must(VECTOR_RESERVE(&c->released, 1));
    step_range *place = &c->released.items[index];
    memmove(place + 1, place, (c->released.count++ - index) * sizeof *place);
    *place = (step_range){number, number + 1};
    join_released(c, index);
    if (index)
        join_released(c, index - 1);
    claim_advance(c, 0, 0);
}

bool claim_holds(const claim *c) {
    return c->phase != CLAIM_DONE && !c->latest && !c->lapsed && !c->given_up;
}

bool claim_is_spent(const claim *c) {
    const run_facts *facts = entry_facts(c->entry);
    bool has_ended = !facts->writing || facts->whole >= facts->end;
    return c->phase == CLAIM_DONE || (c->phase == CLAIM_READING && has_ended &&
                                      round_up(c->owed_from, c->every) >= facts->whole);
}

bool claim_insists(const claim *c) {
    if (c->entry->drops || c->viewer || c->phase == CLAIM_DONE || c->given_up || c->is_waived)
        return false;
    if (c->state == HOLDER_FIRST)
        return !c->entry->viewed;
    if (c->state == HOLDER_CLOSED && !c->configured)
        return c->phase == CLAIM_READING && !c->lapsed;
    return true;
}

bool entry_has_attached(const entry *e, bool viewer) {
    VECTOR_EACH (each, &e->claims)
        if ((*each)->reader && (*each)->viewer == viewer && (*each)->phase != CLAIM_DONE)
            return true;
    return false;
}

/* A run never waits for its first reader while a viewer is attached. */
bool claim_is_firm(const claim *c) {
    return claim_holds(c) && !c->entry->drops &&
           !(c->state == HOLDER_FIRST && entry_has_attached(c->entry, true));
}

bool claim_is_due(const claim *c) {
    return !c->viewer && (claim_holds(c) || claim_insists(c));
}

const claim *entry_creditor(const entry *e, uint64_t number, claim_test *test) {
    const claim *found = NULL;
    VECTOR_EACH (each, &e->claims)
        if ((!found || found->state == HOLDER_FIRST) && test(*each) && claim_wants(*each, number))
            found = *each;
    return found;
}

static uint64_t first_owed_from(const entry *e, claim_test *test, uint64_t from) {
    uint64_t first = NO_STEP;
    VECTOR_EACH (each, &e->claims)
        if (test(*each))
            first =
                min_u64(first, claim_first_wanted_from(*each, max_u64(from, (*each)->owed_from)));
    return first;
}

uint64_t entry_first_owed(const entry *e, claim_test *test) {
    return first_owed_from(e, test, 0);
}

static uint64_t all_wanted_from(const claim *c) {
    size_t ranges = c->released.count;
    if (c->every > 1 || c->phase == CLAIM_DONE || c->latest)
        return NO_STEP;
    return max_u64(c->owed_from, ranges ? c->released.items[ranges - 1].end : 0);
}

uint64_t entry_all_owed_from(const entry *e, claim_test *test) {
    uint64_t from = NO_STEP;
    VECTOR_EACH (each, &e->claims)
        if (test(*each))
            from = min_u64(from, all_wanted_from(*each));
    return from;
}

uint64_t entry_count_owed(const entry *e, claim_test *test) {
    uint64_t rest = entry_all_owed_from(e, test);
    uint64_t count = run_count_steps(e->run, rest);
    for (uint64_t number = 0; (number = first_owed_from(e, test, number)) < rest; number++)
        count++;
    return count;
}

uint64_t claim_count_owed(const claim *c) {
    if (!claim_holds(c))
        return 0;
    uint64_t rest = all_wanted_from(c);
    uint64_t count = run_count_steps(c->entry->run, rest);
    for (uint64_t number = c->owed_from; (number = claim_first_wanted_from(c, number)) < rest;
         number++)
        count++;
    return count;
}

bool claim_may_have_open(const claim *c, uint64_t number) {
    return c->open_steps[0] == number + 1 || (number < c->given_end && claim_wants(c, number)) ||
           (c->open_steps[1] == number + 1 && (c->viewer || number >= c->finished));
}

bool entry_has_given(const entry *e, uint64_t number) {
    VECTOR_EACH (each, &e->claims) {
        const claim *c = *each;
        uint64_t end = c->open_steps[0];
        if (c->phase != CLAIM_DONE &&
            (claim_may_have_open(c, number) ||
             (number < end && (end - number) / c->every <= PROTOCOL_MAX_AHEAD + 1 &&
              claim_wants(c, number))))
            return true;
    }
    return false;
}

destination stream_destination(const stream *s, const entry *e) {
    if (e && (e->records || entry_facts(e)->on_disk))
        return DESTINATION_DISK;
    destination found = DESTINATION_NO_READER;
    VECTOR_EACH (each, &s->readers) {
        if ((*each)->dismissal)
            continue;
        if (!(*each)->is_on_this_node)
            return DESTINATION_OTHER_NODE;
        found = DESTINATION_THIS_NODE;
    }
    for (size_t i = 0; e && i < e->claims.count; i++) {
        const claim *c = e->claims.items[i];
        if (!c->reader && c->state != HOLDER_FIRST && claim_holds(c))
            return DESTINATION_ABSENT_READER;
        if (c->reader && c->holder.is_group && !c->reader->is_on_this_node)
            return DESTINATION_OTHER_NODE;
        found = c->reader && c->holder.is_group ? DESTINATION_THIS_NODE : found;
    }
    return found;
}

claim *entry_find_claim(const entry *e, holder_state state) {
    VECTOR_EACH (each, &e->claims)
        if ((*each)->state == state)
            return *each;
    return NULL;
}

void entry_mark_read(entry *e, bool by_own_job) {
    e->read = true;
    e->read_by_own_job |= by_own_job;
    claim *first = entry_find_claim(e, HOLDER_FIRST);
    if (first)
        claim_destroy(first);
    e->stream->version++;
}

claim *entry_last_failed(const entry *e) {
    for (size_t i = e->claims.count; i-- > 0;) {
        claim *c = e->claims.items[i];
        if (c->state == HOLDER_FAILED && !c->holder.name[0] && !claim_is_spent(c))
            return c;
    }
    return NULL;
}

bool entry_has_job(const entry *e, uint64_t job) {
    VECTOR_EACH (each, &e->jobs)
        if (*each == job)
            return true;
    return false;
}
