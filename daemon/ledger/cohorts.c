/* Cohorts, and what the ledger knows of the disk. */
#include "daemon/ledger/entries.h"

#include "daemon/vector.h"

void ledger_add_disk(ledger *l, const char *directory, writer_probe *probe) {
    assert(TAILQ_EMPTY(&l->entries));
    l->disk.state = DISK_READY;
    l->disk.directory = directory;
    l->disk.probe = probe;
}

void ledger_set_disk(ledger *l, disk_state state, const char *trouble, bool is_writing) {
    assert(l->disk.state && state);
    l->disk.state = state;
    l->disk.is_writing = is_writing;
    l->disk.is_outdated = false;
    if (state != DISK_READY)
        l->disk.is_awaited = l->disk.is_called = false;
    snprintf(l->disk.trouble, sizeof l->disk.trouble, "%s", trouble);
}

void ledger_doubt_disk(ledger *l) {
    l->disk.is_outdated = true;
}

bool ledger_calls_disk(const ledger *l) {
    return l->disk.is_awaited || l->disk.is_called;
}

bool ledger_has_writers(const ledger *l) {
    return l->writing.count;
}

void ledger_stop_saving(ledger *l) {
    l->disk.has_stopped = true;
}

typedef struct search {
    void (*visit)(void *context, const char *stream);
    void *context;
} search;

static void visit_pattern(void *context, const char *pattern, claim_listing *idle) {
    (void)idle;
    const search *by = context;
    by->visit(by->context, pattern);
}

void ledger_visit_awaited_streams(const ledger *l, void (*visit)(void *context, const char *stream),
                                  void *context) {
    const stream *s;
    TAILQ_FOREACH (s, &l->streams, link) {
        bool is_awaited = false;
        VECTOR_EACH (each, &s->readers) {
            const entry *e = (*each)->current ? (*each)->current->entry : NULL;
            is_awaited |= e ? e->is_restored && !entry_facts(e)->writing &&
                                  !(*each)->current->finished &&
                                  entry_facts(e)->ranks < entry_facts(e)->size
                            : !(*each)->elsewhere;
        }
        if (is_awaited)
            visit(context, s->name);
    }
    groups_visit_staffed(l, visit_pattern, &(search){visit, context});
}

const char *ledger_disk_trouble(const ledger *l) {
    return l->disk.state ? l->disk.trouble : NULL;
}

uint64_t ledger_changes(const ledger *l) {
    return l->changes;
}

cohort *cohort_create(entry *e) {
    cohort *c = must_allocate(sizeof *c);
    c->entry = e;
    c->holds = 1;
    must(VECTOR_PUSH(&e->cohorts, c));
    return c;
}

void cohort_acquire(cohort *c) {
    c->holds++;
}

void cohort_release(cohort *c) {
    if (!c || --c->holds)
        return;
    free(c->facts.ranks.items);
    free(c->members.items);
    free(c);
}

static size_t find_rank(const cohort *c, uint32_t rank) {
    return VECTOR_PLACE(&c->members, 0, rank);
}

bool cohort_has_rank(const cohort *c, uint32_t rank) {
    size_t index = find_rank(c, rank);
    return index < c->members.count && c->members.items[index].rank == rank;
}

static cohort_member *cohort_find_member(const cohort *c, uint32_t rank) {
    assert(cohort_has_rank(c, rank));
    return &c->members.items[find_rank(c, rank)];
}

void cohort_add_member(cohort *c, cohort_member added) {
    size_t index = find_rank(c, (uint32_t)added.rank);
    VECTOR_INSERT(&c->members, index, added);
    VECTOR_INSERT(&c->facts.ranks, index, (uint32_t)added.rank);
    c->facts.marks.nonce += added.nonce;
}

cohort *entry_join_cohort(entry *e, const control_open *request) {
    cohort *c = NULL;
    VECTOR_EACH (each, &e->cohorts)
        if (cohort_has_rank(*each, request->rank) || (!c && !(*each)->is_closed))
            c = *each;
    bool is_first = !c || c->facts.is_restored;
    c = c ? c : cohort_create(e);
    if (!cohort_has_rank(c, request->rank))
        cohort_add_member(c, (cohort_member){.rank = request->rank, .nonce = request->nonce});
    cohort_find_member(c, request->rank)->is_visible =
        e->stream->ledger->disk.probe(request->nonce);
    c->facts.is_restored = false;
    c->facts.first_step = max_u64(is_first ? 0 : c->facts.first_step, request->first_step);
    entry_advance_recording(e);
    return c;
}

const cohort_facts *cohort_describe(cohort *c) {
    const entry *e = c->entry;
    cohort_facts *facts = &c->facts;
    facts->run = e ? e->run : NULL;
    if (!e)
        return facts;
    facts->stream = e->stream->name;
    facts->key = e->key;
    facts->marks.given_id = e->marks.given_id;
    facts->marks.resumed = e->marks.resumed;
    facts->age = entry_now(e) - e->opened_at;
    facts->is_recorded = e->records;
    facts->changes = e->changes;
    return facts;
}

void cohort_set_user(cohort *c, void *user) {
    c->facts.user = user;
}

void cohort_close(cohort *c) {
    c->is_closed = true;
}

uint64_t cohort_whole(const cohort *c) {
    const entry *e = c->entry;
    if (e->cohorts.count == 1)
        return entry_facts(e)->whole;
    uint64_t whole = entry_facts(e)->end;
    VECTOR_EACH (rank, &c->facts.ranks)
        whole = min_u64(whole, run_find_member(e->run, *rank)->ended);
    return whole;
}

bool cohort_has_ended(cohort *c) {
    const run_facts *facts = entry_facts(c->entry);
    uint32_t rank;
    return facts->whole >= facts->end && c->facts.safe >= facts->end &&
           (!facts->writing || run_was_cut_short(c->entry->run, &rank));
}

bool cohort_needs(const cohort *c, uint64_t first, uint64_t last) {
    const entry *e = c->entry;
    if (!e)
        return false;
    const run_facts *facts = entry_facts(e);
    for (uint64_t number = first; (number = step_set_from(&e->begun, number)) <= last; number++)
        if (run_in_memory(e->run, number) || (number >= facts->whole && number < facts->end))
            return true;
    return step_set_from(run_steps_on_disk(e->run), first) <= last;
}

const cohort_list *ledger_reader_cohorts(const ledger_reader *reader) {
    return &reader->current->entry->cohorts;
}

void ledger_visit_recorded(const ledger *l, void (*visit)(void *context, cohort *c),
                           void *context) {
    const entry *e;
    TAILQ_FOREACH (e, &l->entries, link)
        for (size_t i = 0; e->records && i < e->cohorts.count; i++)
            visit(context, e->cohorts.items[i]);
}

/* A cohort that comes late takes the recording's claim back to its own first step. */
void entry_advance_recording(entry *e) {
    claim *c = entry_find_claim(e, HOLDER_RECORDING);
    if (!c)
        return;
    c->finished = NO_STEP;
    VECTOR_EACH (each, &e->cohorts)
        c->finished = min_u64(c->finished, (*each)->facts.safe);
    c->owed_from = c->finished;
}

bool entry_is_saving(const entry *e) {
    if (!ledger_has_hope_of_disk(e->stream->ledger))
        return false;
    VECTOR_EACH (each, &e->cohorts)
        if ((*each)->settled < e->due)
            return true;
    return false;
}
