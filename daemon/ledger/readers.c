/* A reader's life in the ledger: attaching, entering a run, getting and finishing its steps. */
#include "daemon/ledger/entries.h"

/* The longest that it takes to notice that a reader has failed. */
#define NOTICE_SECONDS 5.0

/* Its replacement may have come before it was missed. */
static bool was_replaced(const ledger_reader *reader) {
    double now = ledger_now(reader->stream->ledger);
    VECTOR_EACH (each, &reader->stream->readers) {
        const ledger_reader *other = *each;
        if (!other->holder.name[0] && !other->viewer && other->attached_at > reader->progress_at &&
            other->attached_at > now - NOTICE_SECONDS)
            return true;
    }
    return false;
}

static bool keeps_claim(const claim *c, bool failed) {
    const ledger_reader *reader = c->reader;
    if (c->entry->left_behind && (c->given_up || !claim_wants_any(c) || !failed))
        return false;
    if (reader->holder.name[0])
        return true;
    return failed && !reader->viewer && !claim_is_spent(c) && !was_replaced(reader) &&
           (c->phase == CLAIM_READING || !reader->has_finished_run);
}

static void leave_claims(ledger_reader *reader, bool failed) {
    while (reader->claims.count) {
        claim *c = reader->claims.items[reader->claims.count - 1];
        bool is_kept = keeps_claim(c, failed);
        /* However often an analysis fails before it has had a step, it has one claim. */
        claim *earlier = c->stands_in && !c->has_had_step ? entry_last_failed(c->entry) : NULL;
        if (is_kept && earlier && !earlier->lapsed) {
            earlier->lapses_at = entry_now(c->entry) + c->entry->reader_timeout;
            is_kept = false;
        }
        if (!is_kept) {
            claim_destroy(c);
            continue;
        }
        claim_detach(c, failed ? HOLDER_FAILED : HOLDER_CLOSED);
        if (!failed || claim_is_spent(c))
            continue;
        char who[700];
        holder_describe(&c->holder, HOLDER_ATTACHED, who, sizeof who);
        if (c->phase == CLAIM_READING && !c->configured)
            entry_tell(c->entry, "stream %s: %s has failed; its steps are kept for %g s more",
                       text_quote(reader->stream->name).text, who, c->entry->reader_timeout);
    }
    reader->stream->version++;
}

/* Two jobs may each have a reader of one name. */
static void replace_namesake(const ledger_reader *reader) {
    VECTOR_EACH (each, &reader->stream->readers) {
        ledger_reader *older = *each;
        if (!reader->holder.name[0] || strcmp(older->holder.name, reader->holder.name) != 0 ||
            (older->job && reader->job && older->job != reader->job))
            continue;
        char why[500];
        snprintf(why, sizeof why, "a newer reader has taken the name %s",
                 text_quote(reader->holder.name).text);
        leave_claims(older, false);
        reader_dismiss(older, why);
    }
}

static void end_claim(claim *c) {
    c->phase = CLAIM_DONE;
    c->reader->has_finished_run = true;
    entry_note_change(c->entry);
    if (c->reader->current == c)
        c->reader->current = NULL;
    c->entry->stream->version++;
}

gstage_status ledger_attach(ledger *l, const seek_request *request, ledger_reader **result,
                            gstage_error *error) {
    stream *s;
    TRY(stream_get(l, request->stream, &s, error));
    ledger_reader *reader = *result = must_allocate(sizeof *reader);
    *reader = (ledger_reader){.stream = s,
                              .holder.process = request->process,
                              .job = request->job,
                              .every = request->every,
                              .latest = request->latest,
                              .viewer = request->viewer || request->latest,
                              .skip_ended = request->skip_ended,
                              .include_ended = request->include_ended,
                              .has_entered = stream_find_run(s, request->finished.run)};
    reader->attached_at = reader->progress_at = s->progress_at = ledger_now(l);
    if (!reader->viewer) /* A viewer takes nobody's place, whatever it calls itself. */
        memcpy(reader->holder.name, request->name, sizeof request->name);
    replace_namesake(reader);
    must(VECTOR_PUSH(&s->readers, reader));
    /* A reader whose session was given up comes back with the run that it is done with. */
    entry *done = stream_find_run(s, request->finished.run);
    claim *c = done && request->finished.step == RUN_END ? reader_book(reader, done) : NULL;
    if (c)
        end_claim(c);
    reader_book_all(reader);
    return GSTAGE_OK;
}

void ledger_place_reader(ledger_reader *reader, bool is_on_this_node) {
    reader->is_on_this_node = is_on_this_node;
}

void ledger_detach(ledger_reader *reader, bool failed) {
    VECTOR_REMOVE_VALUE(&reader->stream->readers, reader);
    leave_claims(reader, failed);
    free((void *)reader->claims.items);
    free(reader->dismissal);
    free(reader);
}

const char *ledger_dismissal(const ledger_reader *reader) {
    return reader->dismissal;
}

uint64_t ledger_version(const ledger_reader *reader) {
    return reader->stream->version;
}

/* The run has found its first reader, which also takes the place of one that failed. */
static void mark_read(claim *c) {
    entry *e = c->entry;
    if (c->has_had_step)
        return;
    c->has_had_step = true;
    if (c->viewer)
        return;
    entry_mark_read(e, c->reader->job && entry_has_job(e, c->reader->job));
    claim *failed = c->holder.name[0] ? NULL : entry_last_failed(e);
    if (failed)
        claim_destroy(failed);
}

static void leave_run(ledger_reader *reader) {
    claim *c = reader->current;
    if (c) {
        mark_read(c);
        end_claim(c);
    }
    reader->elsewhere = false;
    reader_book_all(reader);
}

static void note_progress(ledger_reader *reader, uint64_t number) {
    const kept_step *step = run_in_memory_from(reader->current->entry->run, number);
    double now = ledger_now(reader->stream->ledger);
    bool was_on_disk = step_set_has(run_steps_on_disk(reader->current->entry->run), number) &&
                       !(step && step->number == number);
    double came_at = was_on_disk ? 0 : step ? step->time : now;
    double since = came_at > reader->progress_at ? came_at : reader->progress_at;
    if (now - since > reader->slowest_step)
        reader->slowest_step = now - since;
    reader->progress_at = now;
    if (!reader->viewer)
        reader->stream->progress_at = now;
}

void ledger_finish(ledger_reader *reader, position finished, position passed) {
    claim *c = reader->current;
    if (finished.step == RUN_END && (c ? c->entry->key == finished.run : reader->elsewhere)) {
        leave_run(reader);
        return;
    }
    if (!c)
        return;
    uint64_t key = c->entry->key;
    uint64_t before = c->finished;
    claim_advance(c, finished.run == key ? finished.step : 0, passed.run == key ? passed.step : 0);
    if (c->finished == before)
        return;
    note_progress(reader, c->finished - 1);
    entry_fix_count(c->entry);
}

void ledger_release(ledger_reader *reader, position step) {
    if (!reader->current || reader->current->entry->key != step.run)
        return;
    claim_release(reader->current, step.step);
    note_progress(reader, step.step);
    entry_fix_count(reader->current->entry);
}

/* A viewer in mode `latest` never goes back to an earlier run. */
static void pass_earlier_runs(ledger_reader *reader, const entry *e) {
    for (size_t i = reader->claims.count; i-- > 0;) {
        claim *c = reader->claims.items[i];
        if (c->entry->opened_at < e->opened_at && !entry_facts(c->entry)->writing)
            c->phase = CLAIM_DONE;
    }
}

/* Leaves `current` NULL if this daemon lacks the run. Ranks that a stranger finds here are of its
 * run only if they began it elsewhere. */
static void enter_run(ledger_reader *reader, const seek_request *request) {
    uint64_t key = request->target.run;
    if (reader->current && reader->current->entry->key == key)
        return;
    if (reader->current || (reader->elsewhere && !key))
        leave_run(reader);
    entry *e = key ? stream_find_run(reader->stream, key) : NULL;
    if (e && request->stranger && !e->marks.resumed)
        e = NULL;
    claim *c = reader->current = e ? reader_book(reader, e) : NULL;
    reader->elsewhere = key && !c;
    if (reader->elsewhere || (c && entry_facts(e)->connected))
        reader_unbook_live(reader);
    if (!c)
        return;
    reader->has_entered = true;
    reader->progress_at = entry_now(e);
    if (c->phase == CLAIM_DONE) { /* It seeks in a run whose end it has had. */
        c->finished = c->owed_from = entry_facts(e)->whole;
        c->released.count = 0;
    }
    c->phase = CLAIM_READING;
    if (reader->latest)
        pass_earlier_runs(reader, e);
    ledger_finish(reader, request->finished, request->passed);
}

static uint64_t milliseconds_since(const ledger *l, double then) {
    return (uint64_t)((ledger_now(l) - then) * 1e3) + 1;
}

static void describe_offer(const ledger_reader *reader, seek_answer *answer) {
    offer best = reader_best_offer(reader);
    answer->withheld = best.withheld;
    if (!best.entry)
        return;
    answer->at.run = best.entry->key;
    answer->from = (position){best.entry->key, best.first_step};
    answer->offer = best.reason;
    answer->age_ms = milliseconds_since(reader->stream->ledger, best.entry->opened_at);
}

static uint64_t find_wanted(const run *r, uint64_t from, uint64_t every, bool newest) {
    uint64_t number = newest ? run_step_below(r, NO_STEP) : run_step_from(r, round_up(from, every));
    while (number != NO_STEP && number % every)
        number = newest ? run_step_below(r, number / every * every + 1)
                        : run_step_from(r, round_up(number, every));
    return number >= from ? number : NO_STEP;
}

static void describe_run(const claim *c, seek_answer *answer) {
    const entry *e = c->entry;
    const run_facts *facts = entry_facts(e);
    const run_count *count = stream_find_count(e->stream, e->label, facts->size);
    answer->from = (position){e->key, c->finished};
    answer->size = facts->size;
    answer->ranks = facts->ranks;
    answer->steps = facts->whole;
    /* Their last steps may still wait for room, which only this reader's moving on makes. */
    answer->deserted = !facts->connected;
    answer->had_ended = c->had_ended;
    answer->age_ms = milliseconds_since(e->stream->ledger, e->opened_at);
    answer->marks = e->marks;
    if (count && count->used_since > 0 && !e->is_restored)
        answer->marks.counted_ms = milliseconds_since(e->stream->ledger, count->used_since);
}

static void seek_in_run(const claim *c, const seek_request *request, seek_result *result) {
    const run *r = c->entry->run;
    const run_facts *facts = run_describe(r);
    seek_answer *answer = &result->answer;
    describe_run(c, answer);
    answer->kind = ANSWER_WAIT;
    answer->at = request->target;
    uint64_t number =
        find_wanted(r, request->target.step, request->aim == SEEK_NUMBER ? 1 : request->every,
                    request->aim == SEEK_NEWEST);
    if (number != NO_STEP) {
        answer->kind = ANSWER_STEP;
        answer->at.step = number;
        result->step = run_in_memory(r, number);
        result->needs_disk = !result->step || result->step->parts.count < facts->ranks;
        answer->base = run_check_base(r, answer->at.step, request->base);
        result->run = r;
        result->holds_steps = claim_holds(c) && !c->entry->drops;
    } else if (facts->whole >= facts->end) {
        answer->at.step = facts->end;
        if (run_was_cut_short(r, &answer->lost_rank))
            answer->kind = ANSWER_LOST;
        else if (!facts->writing)
            answer->kind = ANSWER_CLOSED;
    } else if (request->aim == SEEK_NUMBER) {
        answer->at.step = max_u64(request->target.step, facts->whole);
    }
    if (answer->kind != ANSWER_WAIT)
        answer->missed_because =
            run_missed_because(r, min_u64(c->finished, request->target.step), answer->at.step);
}

seek_result ledger_seek(ledger_reader *reader, const seek_request *request) {
    assert(!reader->dismissal);
    const stream *s = reader->stream;
    seek_result result = {.answer.kind = ANSWER_ABSENT};
    seek_answer *answer = &result.answer;
    enter_run(reader, request);
    answer->uptime_ms = milliseconds_since(s->ledger, s->ledger->started_at);
    if (s->entries.count) {
        const entry *newest = s->entries.items[s->entries.count - 1];
        answer->newest.run = newest->key;
        answer->newest.size = entry_facts(newest)->size;
        answer->newest.ranks = entry_facts(newest)->ranks;
        answer->newest.age_ms = milliseconds_since(s->ledger, newest->opened_at);
        answer->superseded = newest->key != request->target.run;
    }
    if (reader->current)
        seek_in_run(reader->current, request, &result);
    else
        describe_offer(reader, answer);
    return result;
}

void ledger_give(ledger_reader *reader, uint64_t number) {
    claim *c = reader->current;
    mark_read(c);
    if (c->open_steps[0] == number + 1)
        return;
    c->open_steps[1] = c->open_steps[0];
    c->open_steps[0] = number + 1;
    entry_outdate_search(c->entry);
}
