/* A writer's life in the ledger: finding the run that its rank belongs to, its steps, and its end.
 */
#include "daemon/ledger/entries.h"

#include "common/codec/chunk.h"

/* A stream remembers how often this many labels were used. */
enum { MOST_COUNTS = 64 };

static bool lacks_rank(const entry *e, const control_open *request) {
    return entry_facts(e)->ranks < entry_facts(e)->size && !run_find_member(e->run, request->rank);
}

static bool may_resume(const entry *e, const control_open *request) {
    const member_facts *known = run_find_member(e->run, request->rank);
    if (!e->marks.resumed || entry_facts(e)->size != request->size)
        return false;
    return known ? known->is_restored && known->state != MEMBER_CLOSED &&
                       known->ended <= request->first_step
                 : lacks_rank(e, request);
}

/* A process that started after a run had lost a rank is of a later attempt. */
static bool may_join(const entry *e, const control_open *request) {
    double started_at = entry_now(e) - (double)request->age_ms / 1e3;
    return e->label == request->label && e->team == request->team && lacks_rank(e, request) &&
           !e->left_behind && (!e->is_restored || entry_facts(e)->awaited) &&
           (e->lost_rank_at <= 0 || started_at < e->lost_rank_at);
}

/* The oldest run that waits for this rank, and of those one of its own job. */
static gstage_status find_run(const stream *s, const control_open *request, entry **result,
                              gstage_error *error) {
    *result = request->key ? stream_find_run(s, request->key) : NULL;
    VECTOR_EACH (each, &s->entries) {
        entry *e = *each;
        const run_facts *facts = entry_facts(e);
        bool is_own = entry_has_job(e, request->job);
        const member_facts *known = run_find_member(e->run, request->rank);
        if (is_own && known && known->connected)
            return FAIL(error, GSTAGE_REFUSED, "stream %s already has a writer of rank %u",
                        text_quote(s->name).text, request->rank);
        if (request->key || !may_join(e, request))
            continue;
        if (facts->size != request->size && is_own && facts->connected)
            return FAIL(error, GSTAGE_CONFLICT,
                        "stream %s: rank %u says that there are %u ranks, but another said %u",
                        text_quote(s->name).text, request->rank, request->size, facts->size);
        if (facts->size == request->size &&
            (!*result || (is_own && !entry_has_job(*result, request->job))))
            *result = e;
    }
    const entry *e = *result;
    if (request->key && e && !may_resume(e, request))
        return FAIL(error, GSTAGE_REFUSED,
                    "stream %s: rank %u cannot go on with its run, which this daemon has ended or "
                    "given to another writer",
                    text_quote(s->name).text, request->rank);
    return GSTAGE_OK;
}

static run_count *count_for(stream *s, const control_open *request) {
    run_count *found = stream_find_count(s, request->label, request->size);
    if (found)
        return found;
    if (s->run_counts.count == MOST_COUNTS) /* Ranks without a label rely on theirs the most. */
        VECTOR_REMOVE(&s->run_counts, !s->run_counts.items[0].label, 1);
    must(VECTOR_PUSH(&s->run_counts, (run_count){request->label, request->size, 0, 0}));
    return &s->run_counts.items[s->run_counts.count - 1];
}

/* Daemons do not talk, so each derives the key from what the ranks say, and from their count. */
static uint64_t key_of(const control_open *request, uint64_t earlier_runs) {
    uint64_t facts[] = {request->label, request->size, earlier_runs};
    return run_id_from(chunk_checksum(facts, sizeof facts));
}

/* Other daemons may know nothing of a restored run, and would give its key to the new one. */
static void vacate_key(stream *s, uint64_t key) {
    entry *e = stream_find_run(s, key);
    if (!e || !e->is_restored || entry_facts(e)->writing)
        return;
    VECTOR_EACH (each, &e->claims)
        if ((*each)->reader)
            return;
    while (stream_find_run(s, key))
        key = key_after(key);
    e->key = key;
    entry_changed(e);
}

static void name_run(entry *e, const control_open *request) {
    stream *s = e->stream;
    bool is_first = true;
    VECTOR_EACH (each, &s->run_counts)
        is_first &= each->label != request->label;
    run_count *count = count_for(s, request);
    uint64_t key = request->key;
    count->runs += key != 0;
    while (!key || stream_find_run(s, key))
        vacate_key(s, key = key_of(request, count->runs++));
    VECTOR_EACH (each, &s->entries)
        is_first &= !(*each)->is_restored || (*each)->label != request->label;
    e->key = key;
    e->label = request->label;
    e->team = request->team;
    if (request->label_is_id && is_first && key == key_of(request, 0))
        e->marks.given_id = request->label;
    e->marks.resumed = request->key;
}

static claim *claim_named(const entry *e, const char *name) {
    VECTOR_EACH (each, &e->claims)
        if (!strcmp((*each)->holder.name, name))
            return *each;
    return NULL;
}

static void expect_configured_readers(entry *e, const config *settings) {
    VECTOR_EACH (each, &settings->streams) {
        if (!rule_matches(each, e->stream->name))
            continue;
        VECTOR_EACH (name, &each->readers) {
            holder_name holder = {0};
            snprintf(holder.name, sizeof holder.name, "%s", *name);
            if (!claim_named(e, holder.name))
                claim_create(e, HOLDER_EXPECTED, &holder)->configured = true;
        }
    }
}

/* A named reader that is away is owed the job's next run too, until its time is up. */
static void expect_absent_readers(entry *e, const entry *before) {
    VECTOR_EACH (each, &before->claims) {
        const claim *c = *each;
        if (!c->holder.name[0] || c->holder.is_group || c->lapses_at <= entry_now(e) ||
            claim_named(e, c->holder.name))
            continue;
        claim *next = claim_create(e, c->state, &c->holder);
        next->every = c->every;
        next->left_at = c->left_at;
        next->lapses_at = c->lapses_at;
    }
}

static const config *settings_of(const ledger *l, const ledger_job *job) {
    return job && job->settings ? job->settings : l->setup.settings;
}

static gstage_status open_run(stream *s, const control_open *request, const config *settings,
                              entry **result, gstage_error *error) {
    TRY(entry_create(s, request->size, result, error));
    entry *e = *result;
    name_run(e, request);
    e->drops = request->best_effort || config_drops(settings, s->name);
    e->coding = config_coding(settings, s->name, NULL);
    e->reader_timeout = settings->reader_timeout;
    claim_create(e, HOLDER_FIRST, &(holder_name){0});
    expect_configured_readers(e, settings);
    e->records = s->ledger->disk.state && config_records(settings, s->name);
    const entry *before = s->entries.count > 1 ? s->entries.items[s->entries.count - 2] : NULL;
    if (before && entry_has_job(before, request->job))
        expect_absent_readers(e, before);
    return GSTAGE_OK;
}

/* A rank may come back after its readers have been told that it was lost. */
static void join_disk(entry *e, ledger_writer *w, const control_open *request) {
    if (e->records && !entry_find_claim(e, HOLDER_RECORDING)) {
        claim *c = claim_create(e, HOLDER_RECORDING, &(holder_name){0});
        c->phase = CLAIM_READING;
        c->configured = true;
    }
    bool has_reader = false;
    VECTOR_EACH (each, &e->claims)
        has_reader |= (*each)->state != HOLDER_RECORDING && claim_is_due(*each);
    if (e->is_restored && !has_reader) {
        claim_advance(claim_create(e, HOLDER_FIRST, &(holder_name){0}), e->finished, 0);
        e->read = false;
    }
    e->is_restored = e->is_put_away = false;
    e->saves_for = FOR_NOBODY;
    w->cohort = entry_join_cohort(e, request);
    must(VECTOR_PUSH(&e->writers, w));
    e->stream->ledger->disk.is_called |= e->records;
}

gstage_status ledger_open_writer(ledger *l, const control_open *request, ledger_writer **result,
                                 gstage_error *error) {
    stream *s;
    entry *e;
    ledger_job *job = request->job ? ledger_find_job(l, request->job) : NULL;
    TRY(stream_get(l, request->stream, &s, error));
    TRY(find_run(s, request, &e, error));
    if (!e)
        TRY(open_run(s, request, settings_of(l, job), &e, error));
    if (!entry_facts(e)->writing)
        must(VECTOR_PUSH(&l->writing, e));
    e->marks.nonce += run_find_member(e->run, request->rank) ? 0 : request->nonce;
    run_join(e->run, request->rank, request->first_step);
    *result = must_allocate(sizeof **result);
    **result = (ledger_writer){.entry = e, .rank = request->rank, .job = job};
    if (l->disk.state)
        join_disk(e, *result, request);
    e->active_at = ledger_now(l);
    if (!entry_has_job(e, request->job)) {
        must(VECTOR_PUSH(&e->jobs, request->job));
        entry_book_readers(e);
        entry_book_groups(e);
    }
    entry_changed(e);
    if (job)
        job->users++;
    return GSTAGE_OK;
}

static uint64_t count_on_disk(const cohort *c) {
    if (!c)
        return 0;
    return c->has_unlisted ? min_u64(c->facts.safe, c->first_unlisted) : c->facts.safe;
}

writer_standing ledger_writer_standing(const ledger_writer *w) {
    const entry *e = w->entry;
    const run_facts *facts = entry_facts(e);
    uint64_t delivered = facts->whole;
    VECTOR_EACH (each, &e->claims)
        if (claim_holds(*each))
            delivered = min_u64(delivered, (*each)->owed_from);
    return (writer_standing){e->key,
                             settings_of(e->stream->ledger, w->job),
                             delivered,
                             facts->counts.dropped,
                             count_on_disk(w->cohort),
                             e->records};
}

void ledger_note_open_part(ledger_writer *w, uint64_t step, part *p) {
    if (!w->cohort || w->open_part == p)
        return;
    if (p)
        part_acquire(p);
    if (w->open_part)
        part_destroy(w->open_part);
    w->open_part = p;
    w->open_step = step;
}

void ledger_save_steps(ledger_writer *w, uint64_t end) {
    if (!w->cohort)
        return;
    w->cohort->wanted_below = max_u64(w->cohort->wanted_below, end);
    w->entry->stream->ledger->disk.is_called = true;
}

/* To be called after the rank has ended steps. */
static void note_steps(ledger_writer *w) {
    entry *e = w->entry;
    if (w->open_part && w->open_step < run_find_member(e->run, w->rank)->ended)
        ledger_note_open_part(w, 0, NULL);
    e->stream->ledger->disk.is_called |=
        w->cohort && w->cohort->facts.safe < w->cohort->wanted_below;
    entry_changed(e);
}

destination ledger_writer_destination(const ledger_writer *w) {
    return stream_destination(w->entry->stream, w->entry);
}

uint64_t ledger_writer_end(const ledger_writer *w) {
    return entry_facts(w->entry)->end;
}

bool ledger_end_step(ledger_writer *w, part_list *parts) {
    entry *e = w->entry;
    e->active_at = entry_now(e);
    bool fits = run_end_step(e->run, w->rank, parts, e->active_at);
    note_steps(w);
    return fits;
}

void ledger_skip_steps(ledger_writer *w, uint64_t count) {
    run_skip_steps(w->entry->run, w->rank, count);
    note_steps(w);
}

void ledger_disconnect_writer(ledger_writer *w, writer_end how) {
    entry *e = w->entry;
    run_disconnect(e->run, w->rank);
    e->active_at = entry_now(e);
    if (how != WRITER_CLOSED) {
        entry_tell(e, "stream %s: rank %u went away without closing%s",
                   text_quote(e->stream->name).text, w->rank,
                   how == WRITER_LOST_STEPS ? ", and with steps that it had yet to write" : "");
        entry_fix_count(e);
        if (e->lost_rank_at <= 0)
            e->lost_rank_at = e->active_at;
    }
    /* Those steps were never the daemon's, so only the job has lost them. */
    if (how == WRITER_LOST_STEPS && !e->drops && w->job)
        w->job->lost++;
    entry_changed(e);
}

void ledger_leave(ledger_writer *w, bool lost) {
    entry *e = w->entry;
    run_leave(e->run, w->rank, lost);
    ledger_note_open_part(w, 0, NULL);
    if (w->cohort)
        VECTOR_REMOVE_VALUE(&e->writers, w);
    e->stream->ledger->disk.is_called |= e->records || e->uses_disk;
    if (!entry_facts(e)->writing)
        VECTOR_REMOVE_VALUE(&e->stream->ledger->writing, e);
    entry_changed(e);
    e->ended_changes = e->changes;
    job_release(w->job);
    free(w);
}

void ledger_add_totals(ledger_writer *w, stream_totals added) {
    stream_totals *totals = &w->entry->stream->totals;
    totals->raw_bytes += added.raw_bytes;
    totals->stored_bytes += added.stored_bytes;
    totals->blocked_seconds += added.blocked_seconds;
}

void ledger_lose_steps(ledger_writer *w, uint64_t count) {
    entry *e = w->entry;
    if (!count || e->drops)
        return;
    entry_tell(e, "%" PRIu64 " steps of stream %s were not delivered: rank %u had no room for them",
               count, text_quote(e->stream->name).text, w->rank);
    entry_count_lost(e, count);
}

void ledger_refuse_step(ledger_writer *w, uint64_t number) {
    if (!run_in_memory(w->entry->run, number))
        return;
    run_remove_step(w->entry->run, number, GSTAGE_MISSED_REFUSED);
    entry_changed(w->entry);
}

void ledger_tell(const ledger_writer *w, const char *text) {
    entry_tell(w->entry, "%s", text);
}
