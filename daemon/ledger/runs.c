/* Streams and their runs: making them, accounting for what they lose, and forgetting them. */
#include "daemon/ledger/entries.h"

#include "common/codec/chunk.h"

#include <search.h>

/* Of the runs that are owed to nobody, this many of a stream stay while there is room. */
enum { MOST_SETTLED_RUNS = 64 };

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The caller takes it out of the stream's list. */
static void entry_destroy(entry *e) {
    assert(entry_facts(e)->writing == entry_facts(e)->awaited);
    VECTOR_EACH (each, &e->cohorts) {
        (*each)->entry = NULL;
        cohort_release(*each);
    }
    entry_note_change(e);
    while (e->claims.count)
        claim_destroy(e->claims.items[e->claims.count - 1]);
    ledger *l = e->stream->ledger;
    l->notes.items[e->note] = l->notes.items[--l->notes.count];
    l->notes.items[e->note].entry->note = e->note;
    TAILQ_REMOVE(&l->entries, e, link);
    e->stream->version++;
    run_destroy(e->run);
    free((void *)e->claims.items);
    free(e->jobs.items);
    free((void *)e->cohorts.items);
    free((void *)e->writers.items);
    step_set_clear(&e->begun);
    free(e);
}

void stream_destroy(stream *s) {
    assert(!s->readers.count);
    ledger *l = s->ledger;
    VECTOR_EACH (each, &s->entries)
        entry_destroy(*each);
    tdelete(s, &l->stream_tree, compare_names);
    TAILQ_REMOVE(&l->streams, s, link);
    l->stream_count--;
    free((void *)s->entries.items);
    free((void *)s->readers.items);
    free(s->run_counts.items);
    free((void *)s->name);
    free(s);
}

/* A recording stands in for a first reader that never comes. */
static bool keeps_run(const claim *c) {
    return (claim_holds(c) || claim_insists(c)) && !c->is_waived &&
           !(c->state == HOLDER_FIRST && c->entry->records);
}

/* A reader that is in a run, or is to come to it, is still to learn how it ended. */
static bool is_settled(const entry *e) {
    if (entry_facts(e)->writing || entry_owes(e, keeps_run) || entry_is_saving(e))
        return false;
    VECTOR_EACH (each, &e->claims)
        if ((*each)->reader && (*each)->phase != CLAIM_DONE)
            return false;
    return true;
}

/* A run without steps still has an end to tell to those who hold a claim. */
static bool is_awaited(const entry *e) {
    VECTOR_EACH (each, &e->claims)
        if (claim_holds(*each) && keeps_run(*each) &&
            (((*each)->watch && (*each)->watch->is_open) ||
             (!(*each)->configured && !claim_is_spent(*each))))
            return true;
    return false;
}

void stream_tidy(stream *s) {
    size_t count = s->entries.count;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        entry *e = s->entries.items[i];
        bool is_old = count - i > MOST_SETTLED_RUNS;
        bool is_empty = i + 1 < count && !entry_facts(e)->kept;
        bool may_go = (is_old || is_empty) && (count == MAX_RUNS || !is_awaited(e));
        if (may_go && is_settled(e))
            entry_destroy(e);
        else
            s->entries.items[kept++] = e;
    }
    s->entries.count = kept;
}

static bool stream_is_settled(const stream *s) {
    VECTOR_EACH (each, &s->entries)
        if (!is_settled(*each))
            return false;
    return !s->readers.count;
}

stream *stream_find(const ledger *l, const char *name) {
    stream *const *node =
        (stream *const *)tfind((const void *)&name, &l->stream_tree, compare_names);
    return node ? *node : NULL;
}

gstage_status stream_get(ledger *l, const char *name, stream **result, gstage_error *error) {
    if ((*result = stream_find(l, name)))
        return GSTAGE_OK;
    if (l->stream_count == MAX_STREAMS) {
        stream *oldest = TAILQ_FIRST(&l->streams);
        while (oldest && !stream_is_settled(oldest))
            oldest = TAILQ_NEXT(oldest, link);
        if (!oldest)
            return FAIL(error, GSTAGE_TOO_LARGE,
                        "the daemon is at its limit of %d streams that are open or owed to "
                        "readers; `gstage streams` lists them",
                        MAX_STREAMS);
        stream_destroy(oldest);
    }
    stream *s = *result = must_allocate(sizeof *s);
    s->name = must_copy(name);
    s->ledger = l;
    must(tsearch(s, &l->stream_tree, compare_names));
    TAILQ_INSERT_TAIL(&l->streams, s, link);
    l->stream_count++;
    return GSTAGE_OK;
}

entry *stream_find_run(const stream *s, uint64_t key) {
    for (size_t i = s->entries.count; i-- > 0;)
        if (s->entries.items[i]->key == key)
            return s->entries.items[i];
    return NULL;
}

uint64_t key_after(uint64_t key) {
    return run_id_from(chunk_checksum(&key, sizeof key));
}

run_count *stream_find_count(const stream *s, uint64_t label, uint32_t size) {
    VECTOR_EACH (each, &s->run_counts)
        if (each->label == label && each->size == size)
            return each;
    return NULL;
}

gstage_status entry_create(stream *s, uint32_t size, entry **result, gstage_error *error) {
    stream_tidy(s);
    if (s->entries.count == MAX_RUNS)
        return FAIL(error, GSTAGE_TOO_LARGE,
                    "stream %s is at its limit of %d runs that wait for readers",
                    text_quote(s->name).text, MAX_RUNS);
    entry *e = *result = must_allocate(sizeof *e);
    e->stream = s;
    e->run = run_create(s->ledger->setup.store, size);
    e->opened_at = e->active_at = ledger_now(s->ledger);
    must(VECTOR_PUSH(&s->entries, e));
    TAILQ_INSERT_TAIL(&s->ledger->entries, e, link);
    e->note = s->ledger->notes.count;
    must(VECTOR_PUSH(&s->ledger->notes, (search_note){.entry = e}));
    return GSTAGE_OK;
}

void entry_fix_count(const entry *e) {
    run_count *count = stream_find_count(e->stream, e->label, entry_facts(e)->size);
    if (count && count->used_since <= 0)
        count->used_since = entry_now(e);
}

ledger_job *ledger_find_job(const ledger *l, uint64_t id) {
    VECTOR_EACH (each, &l->jobs)
        if ((*each)->id == id)
            return *each;
    return NULL;
}

void job_release(ledger_job *job) {
    if (!job || --job->users)
        return;
    if (job->settings)
        config_free(job->settings);
    free(job->settings);
    free(job);
}

void entry_tell(const entry *e, const char *format, ...) {
    char text[1600];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const ledger_setup *setup = &e->stream->ledger->setup;
    setup->notify(setup->context, &(ledger_notice){e->jobs.items, e->jobs.count, text});
}

void entry_count_lost(entry *e, uint64_t steps) {
    ledger *l = e->stream->ledger;
    bool has_job = false;
    VECTOR_EACH (id, &e->jobs) {
        ledger_job *job = ledger_find_job(l, *id);
        if (job)
            job->lost += steps;
        has_job |= job != NULL;
    }
    e->lost += steps;
    l->lost += steps;
    l->lost_of_no_job += has_job ? 0 : steps;
}

void entry_changed(entry *e) {
    stream *s = e->stream;
    step_counts now = entry_facts(e)->counts;
    step_counts *before = &e->counted;
    s->counts.written += now.written - before->written;
    s->counts.dropped += now.dropped - before->dropped + now.skipped - before->skipped;
    s->counts.refused += now.refused - before->refused;
    uint32_t rank = 0;
    if (now.cut && !before->cut && run_was_cut_short(e->run, &rank))
        entry_tell(e,
                   "stream %s: rank %u has left after %" PRIu64
                   " steps, so the later steps of the other ranks are discarded",
                   text_quote(s->name).text, rank, entry_facts(e)->end);
    uint64_t lost = now.refused - before->refused + now.cut - before->cut;
    if (lost && !e->drops)
        entry_count_lost(e, lost);
    *before = now;
    s->ledger->largest_step_bytes =
        max_u64(s->ledger->largest_step_bytes, entry_facts(e)->last_step_bytes);
    VECTOR_EACH (each, &e->claims)
        claim_note_change(*each);
    s->version++;
    entry_note_change(e);
    if (e->records || e->saves_for)
        e->due = e->changes;
}

void entry_evict(entry *e, uint64_t number, unsigned missed_because) {
    const claim *creditor = entry_creditor(e, number, claim_insists);
    if (creditor && !e->lost) {
        char who[700];
        holder_describe(&creditor->holder, creditor->state, who, sizeof who);
        entry_tell(e, "the store is full, so steps of stream %s from %" PRIu64 " on are lost to %s",
                   text_quote(e->stream->name).text, number, who);
    }
    if (creditor)
        entry_count_lost(e, 1);
    run_remove_step(e->run, number, missed_because);
    entry_changed(e);
}

void reader_dismiss(ledger_reader *reader, const char *why) {
    if (!reader->dismissal)
        reader->dismissal = must_copy(why);
    reader->stream->version++;
}
