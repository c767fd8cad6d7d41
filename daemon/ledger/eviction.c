/* Which step gives way when the store is full, and how much each run must leave to the others. */
#include "daemon/ledger/entries.h"

#include <math.h>

/* Shares of the store. A run with steps that are owed leaves the first to those without, and a rank
 * that is ahead of others on this daemon leaves them the second. */
#define SHARE_FOR_OTHER_RUNS (1.0 / 8)
#define SHARE_FOR_OTHER_RANKS (1.0 / 3)
#define MOST_SHARE 0.5

/* How long a run whose reader keeps up waits before it takes room from steps that nobody is
 * reading, and for how long it then goes on taking. */
#define STARVED_SECONDS 2.0
#define TAKING_SECONDS 10.0

unsigned ledger_cause_when_full(const ledger_writer *w) {
    const entry *e = w->entry;
    VECTOR_EACH (each, &e->claims)
        if (claim_is_firm(*each))
            return 0;
    return e->drops                      ? GSTAGE_MISSED_DROPPED
           : entry_has_attached(e, true) ? GSTAGE_MISSED_EXPIRED
                                         : 0;
}

/* The run whose owed steps the writer's reader has to get through first, or NULL. */
static const entry *find_backlog(const entry *e) {
    if (entry_owes(e, claim_is_firm))
        return e;
    VECTOR_EACH (each, &e->claims)
        if ((*each)->reader && (*each)->phase == CLAIM_READING)
            return NULL;
    for (entry **earlier = e->stream->entries.items; !e->drops && *earlier != e; earlier++)
        if (entry_has_job(*earlier, e->jobs.items[0]) && entry_owes(*earlier, claim_is_firm))
            return *earlier;
    return NULL;
}

/* An attached reader is owed no more than the step that it is working on. */
static bool keeps_up(const entry *e) {
    uint64_t first = entry_first_owed(e, claim_is_firm);
    return entry_has_attached(e, false) && first != NO_STEP &&
           run_step_from(e->run, first + 1) == NO_STEP;
}

/* Until a reader has had a step, more ranks may be about to come. */
static bool is_ahead(const entry *e, uint64_t step) {
    const run_facts *facts = entry_facts(e);
    bool was_whole = false;
    VECTOR_EACH (each, &e->claims)
        was_whole |= (*each)->finished > 0 && (*each)->state != HOLDER_RECORDING;
    return run_lags(e->run, step) || (facts->ranks < facts->size && facts->kept && !was_whole);
}

double ledger_share_to_leave(const ledger_writer *w, uint64_t step) {
    const entry *e = w->entry;
    const ledger *l = e->stream->ledger;
    double share = is_ahead(e, step) ? SHARE_FOR_OTHER_RANKS : 0;
    if (!find_backlog(e) || keeps_up(e))
        return share;
    double capacity = (double)store_measure(l->setup.store).data_limit;
    share = fmax(share, SHARE_FOR_OTHER_RUNS);
    if (1.125 * (double)l->largest_step_bytes / capacity <= share)
        return share;
    VECTOR_EACH (each, &l->writing) { /* Another run's next step may need more than that. */
        const run_facts *other = entry_facts(*each);
        if (*each != e && !(*each)->drops && !entry_owes(*each, claim_holds))
            share = fmax(share, 1.125 * (double)other->last_step_bytes / capacity);
    }
    return fmin(share, MOST_SHARE);
}

/* A reader may have it open, or a viewer would get it next. */
static bool is_in_view(const entry *e, uint64_t number) {
    VECTOR_EACH (each, &e->claims)
        if (claim_may_have_open(*each, number))
            return true;
    return entry_facts(e)->writing && run_step_from(e->run, number + 1) == NO_STEP;
}

/* The oldest step in memory that no claim which passes the test wants. */
static const kept_step *first_unowed(const entry *e, claim_test *test, bool spare_views) {
    uint64_t end = min_u64(entry_all_owed_from(e, test), entry_facts(e)->whole);
    const kept_step *step = run_in_memory_from(e->run, 0);
    while (step && step->number < end &&
           (entry_creditor(e, step->number, test) || (spare_views && is_in_view(e, step->number))))
        step = run_in_memory_from(e->run, step->number + 1);
    return step && step->number < end ? step : NULL;
}

typedef struct victim {
    entry *entry;
    const kept_step *step;
} victim;

/* The order in which steps give way. */
typedef enum tier { TIER_UNOWED, TIER_ONLY_VIEWED, TIER_DROPPABLE, TIERS } tier;

static const kept_step *first_to_give_way(const entry *e, bool is_dropping, bool spare_views) {
    if (!entry_facts(e)->in_memory || (is_dropping && !e->drops))
        return NULL;
    return first_unowed(e, is_dropping ? claim_is_firm : claim_holds, spare_views);
}

static void renew_note(search_note *note) {
    for (int is_dropping = 0; is_dropping < 2; is_dropping++) {
        for (int spare_views = 0; spare_views < 2; spare_views++) {
            const kept_step *step = first_to_give_way(note->entry, is_dropping, spare_views);
            note->times[is_dropping][spare_views] = step ? step->time : INFINITY;
        }
    }
    note->is_current = true;
}

/* A step may have left memory or come into view unnoted, so the one that is chosen is checked. */
static victim oldest_of_any_run(ledger *l, tier which, bool spare_views) {
    bool is_dropping = which == TIER_DROPPABLE;
    while (!l->is_searched_in_vain[is_dropping][spare_views]) {
        search_note *oldest = NULL;
        double time = INFINITY;
        VECTOR_EACH (each, &l->notes) {
            if (!each->is_current)
                renew_note(each);
            if (each->times[is_dropping][spare_views] < time)
                time = (oldest = each)->times[is_dropping][spare_views];
        }
        l->is_searched_in_vain[is_dropping][spare_views] = !oldest;
        if (!oldest)
            break;
        const kept_step *step = first_to_give_way(oldest->entry, is_dropping, spare_views);
        if (step && step->time <= time)
            return (victim){oldest->entry, step};
        oldest->is_current = false;
    }
    return (victim){0};
}

static victim oldest_in_tier(entry *own, tier which, bool spare_views) {
    if (which == TIER_ONLY_VIEWED)
        return (victim){own, own->drops ? NULL : first_unowed(own, claim_is_firm, spare_views)};
    return oldest_of_any_run(own->stream->ledger, which, spare_views);
}

/* Frees a step whose leaving memory costs nobody anything. */
static bool free_harmlessly(ledger *l) {
    if (l->disk.state && ledger_unload_step(l))
        return true;
    victim chosen = oldest_of_any_run(l, TIER_UNOWED, true);
    if (chosen.step)
        entry_evict(chosen.entry, chosen.step->number, GSTAGE_MISSED_EXPIRED);
    return chosen.step;
}

bool ledger_relieve_store(ledger *l) {
    bool is_ready = l->disk.state == DISK_READY;
    while (is_ready && ledger_is_crowded(l) && free_harmlessly(l))
        continue;
    return is_ready && ledger_is_crowded(l);
}

/* The oldest step in memory that a claim holds, or NO_STEP. */
static uint64_t first_held_in_memory(const entry *e) {
    const kept_step *step = run_in_memory_from(e->run, entry_first_owed(e, claim_holds));
    while (step && !entry_creditor(e, step->number, claim_holds))
        step = run_in_memory_from(e->run, step->number + 1);
    return step && step->number < entry_facts(e)->whole ? step->number : NO_STEP;
}

static bool has_moving_reader(const entry *e) {
    VECTOR_EACH (each, &e->claims) {
        const ledger_reader *reader = (*each)->reader;
        if (reader && claim_holds(*each) &&
            entry_now(e) - reader->progress_at < fmax(e->reader_timeout, 4 * reader->slowest_step))
            return true;
    }
    return false;
}

/* Steps that only the recording has take no room that a reader could give back. */
static bool is_out_of_the_way(const entry *e) {
    return e->records && first_held_in_memory(e) == NO_STEP;
}

static bool cannot_be_taken_from(const entry *e) {
    return has_moving_reader(e) || first_held_in_memory(e) == NO_STEP;
}

/* Of the other runs that are not passed over, the one whose owed steps take the most memory. */
static entry *largest_other(const entry *own, bool (*passed_over)(const entry *)) {
    entry *largest = NULL;
    entry *e;
    TAILQ_FOREACH (e, &own->stream->ledger->entries, link)
        if (e != own && entry_owes(e, claim_holds) && !passed_over(e) &&
            (!largest || entry_facts(e)->bytes > entry_facts(largest)->bytes))
            largest = e;
    return largest;
}

/* The last resort of a run whose reader keeps up: a step that is owed to someone who is not
 * reading. A step that can never fit takes nothing from others. */
static bool take_owed_step(entry *own, const room_request *request) {
    double now = entry_now(own);
    bool is_starved = request->waited >= STARVED_SECONDS ||
                      (own->starved_at > 0 && now - own->starved_at < TAKING_SECONDS);
    if (own->drops || !entry_has_attached(own, false) || !is_starved ||
        request->bytes > store_measure(own->stream->ledger->setup.store).data_limit)
        return false;
    entry *other = largest_other(own, cannot_be_taken_from);
    if (!other)
        return false;
    own->starved_at = now;
    entry_evict(other, first_held_in_memory(other), GSTAGE_MISSED_EXPIRED);
    return true;
}

/* A run that has had only viewers waits for its first reader no longer than for one that left. */
static void start_waiting(const entry *e) {
    claim *first = e->viewed ? entry_find_claim(e, HOLDER_FIRST) : NULL;
    if (first && !first->lapsed && first->lapses_at <= 0 && claim_wants_any(first))
        first->lapses_at = entry_now(e) + e->reader_timeout;
}

bool ledger_make_room(ledger_writer *w, const room_request *request) {
    entry *own = w->entry;
    ledger *l = own->stream->ledger;
    w->awaits_disk = false;
    if (l->disk.state) {
        /* While encoding is under way, ingest may still look at a chunk of an open part. */
        if (free_harmlessly(l) || ledger_displace_chunks(l, request->may_drop))
            return true;
        w->awaits_disk =
            l->disk.is_writing || (ledger_has_hope_of_disk(l) && ledger_has_steps_to_spill(l));
        l->disk.is_awaited |= w->awaits_disk && !l->disk.is_writing;
        if (w->awaits_disk)
            return false;
    }
    /* Room that is only to be left to others is not worth a step that someone is looking at. */
    bool is_urgent = ledger_share_to_leave(w, request->step) <= 0 || l->disk.state == DISK_READY;
    for (int spare_views = 1; spare_views >= !is_urgent; spare_views--) {
        for (tier which = TIER_UNOWED; which < TIERS; which++) {
            if (which != TIER_UNOWED && !request->may_drop)
                return false;
            victim chosen = oldest_in_tier(own, which, spare_views);
            if (!chosen.step)
                continue;
            entry_evict(chosen.entry, chosen.step->number,
                        which == TIER_DROPPABLE ? GSTAGE_MISSED_DROPPED : GSTAGE_MISSED_EXPIRED);
            return true;
        }
    }
    const entry *backlog = find_backlog(own);
    if (backlog)
        start_waiting(backlog);
    return is_urgent && !backlog && take_owed_step(own, request);
}

bool ledger_awaits_disk(const ledger_writer *w) {
    return w->awaits_disk;
}

bool ledger_has_backlog(const ledger_writer *w) {
    return entry_owes(w->entry, claim_is_firm);
}

bool ledger_explain(const ledger_writer *w, char *text, size_t size) {
    assert(w->entry);
    const entry *e = find_backlog(w->entry);
    e = e ? e : largest_other(w->entry, is_out_of_the_way);
    if (!e)
        return false;
    const claim *recording = entry_find_claim(e, HOLDER_RECORDING);
    if (recording && claim_holds(recording) && claim_wants_any(recording)) {
        snprintf(text, size, "step %" PRIu64 " of stream %s is still to be recorded",
                 claim_first_wanted(recording), text_quote(e->stream->name).text);
        return true;
    }
    uint64_t number = entry_first_owed(e, claim_holds);
    const claim *c = entry_creditor(e, number, claim_holds);
    char who[700];
    holder_describe(&c->holder, c->state, who, sizeof who);
    bool is_first = c->state == HOLDER_FIRST;
    snprintf(text, size,
             "step %" PRIu64 " of stream %s is kept for %s; `gstage discard %s%s%s` gives it up",
             number, text_quote(e->stream->name).text, who, text_quote(e->stream->name).text,
             is_first ? "" : " --reader ",
             is_first ? "" : text_quote(holder_label(&c->holder).text).text);
    return true;
}
