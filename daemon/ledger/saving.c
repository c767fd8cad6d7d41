/* Which steps go to the disk, which leave memory once they are there, and which leave the disk. */
#include "daemon/ledger/entries.h"

static bool is_saved_for(const cohort *c, const kept_step *step) {
    VECTOR_EACH (each, &step->parts)
        if (!part_describe(*each)->is_saved && cohort_has_rank(c, part_describe(*each)->rank))
            return false;
    return true;
}

static bool is_due_to_absent(const claim *c) {
    return !c->reader && claim_is_due(c);
}

static bool is_finished(const entry *e, uint64_t number) {
    return !e->records && number < e->finished && !entry_creditor(e, number, claim_is_due);
}

/* Whether the step has to be saved even though there is room in memory. */
static bool must_save(const cohort *c, uint64_t number) {
    const entry *e = c->entry;
    return e->records || (number < c->wanted_below && !is_finished(e, number)) ||
           (e->saves_for &&
            entry_creditor(e, number, e->saves_for == FOR_ALL ? claim_is_due : is_due_to_absent));
}

static void advance_safe(cohort *c) {
    uint64_t whole = cohort_whole(c);
    const kept_step *step = run_in_memory_from(c->entry->run, c->facts.safe);
    while (step && step->number < whole &&
           (is_saved_for(c, step) || is_finished(c->entry, step->number)))
        step = run_in_memory_from(c->entry->run, step->number + 1);
    c->facts.safe = max_u64(c->facts.safe, min_u64(step ? step->number : NO_STEP, whole));
    entry_advance_recording(c->entry);
}

static bool has_new_chunks(const part *p) {
    const part_facts *facts = part_describe(p);
    for (size_t i = facts->tile_count; i-- > 0 && !facts->missed_because;)
        if (facts->tiles[i].home && !facts->tiles[i].address)
            return true;
    return false;
}

/* The next step in memory that the cohort should save, or NULL. With `is_crowded` that is any step
 * that is owed, and also the chunks of one that some of its ranks have yet to end. */
static const kept_step *next_to_save(const cohort *c, uint64_t number, uint64_t whole,
                                     bool is_crowded) {
    const entry *e = c->entry;
    uint64_t end = is_crowded ? NO_STEP : e->records || e->saves_for ? whole : c->wanted_below;
    const kept_step *step;
    for (; (step = run_in_memory_from(e->run, number)) && step->number < end;
         number = step->number + 1) {
        if (step->number < whole && !is_saved_for(c, step) &&
            (must_save(c, step->number) ||
             (is_crowded && entry_creditor(e, step->number, claim_holds))))
            return step;
        for (size_t i = 0; is_crowded && step->number >= whole && i < step->parts.count; i++)
            if (cohort_has_rank(c, part_describe(step->parts.items[i])->rank) &&
                has_new_chunks(step->parts.items[i]))
                return step;
    }
    return NULL;
}

/* A step below `safe` is still to be saved if a reader that came later wants it. */
static const kept_step *first_to_save(const cohort *c, bool is_crowded) {
    const entry *e = c->entry;
    uint64_t first = c->facts.safe;
    if (!e->records && (is_crowded || e->saves_for))
        first = min_u64(first, entry_first_owed(e, is_crowded ? claim_holds : claim_is_due));
    return next_to_save(c, first, cohort_whole(c), is_crowded);
}

static bool has_open_chunks(const ledger_writer *w) {
    return w->open_part && has_new_chunks(w->open_part);
}

bool ledger_has_steps_to_spill(const ledger *l) {
    const entry *e;
    TAILQ_FOREACH (e, &l->entries, link) {
        for (size_t i = 0; entry_facts(e)->in_memory && i < e->cohorts.count; i++)
            if (first_to_save(e->cohorts.items[i], true))
                return true;
        VECTOR_EACH (each, &e->writers)
            if (has_open_chunks(*each))
                return true;
    }
    return false;
}

typedef struct candidate {
    cohort *cohort;
    const kept_step *step;
} candidate;

static int compare_candidates(const void *left, const void *right) {
    const candidate *a = left;
    const candidate *b = right;
    return (a->step->time > b->step->time) - (a->step->time < b->step->time);
}

static void visit_steps(candidate from, bool is_crowded, save_visitor *visit, void *context) {
    uint64_t whole = cohort_whole(from.cohort);
    for (const kept_step *step = from.step; step;
         step = next_to_save(from.cohort, step->number + 1, whole, is_crowded))
        if (!visit(context, &(save_request){from.cohort, step->number, step->parts.items,
                                            step->parts.count, step->number < whole}))
            return;
}

bool ledger_choose_saving(ledger *l, save_visitor *visit, void *context) {
    bool is_pressing = l->disk.is_awaited;
    bool is_crowded = is_pressing || ledger_is_crowded(l);
    l->disk.is_awaited = l->disk.is_called = false;
    if (l->disk.has_stopped)
        return false;
    VECTOR(candidate) found = {0};
    entry *e;
    TAILQ_FOREACH (e, &l->entries, link) {
        VECTOR_EACH (each, &e->cohorts) {
            advance_safe(*each);
            const kept_step *needed = first_to_save(*each, false);
            is_pressing |= needed != NULL;
            (*each)->settling = needed ? (*each)->settled : e->changes;
            const kept_step *step = is_crowded ? first_to_save(*each, true) : NULL;
            step = !step || (needed && needed->number < step->number) ? needed : step;
            if (step)
                must(VECTOR_PUSH(&found, (candidate){*each, step}));
        }
    }
    VECTOR_SORT(&found, compare_candidates);
    VECTOR_EACH (each, &found)
        visit_steps(*each, is_crowded, visit, context);
    free(found.items);
    for (size_t i = 0; is_crowded && i < l->writing.count; i++)
        VECTOR_EACH (each, &l->writing.items[i]->writers)
            if (has_open_chunks(*each))
                visit(context, &(save_request){(*each)->cohort, (*each)->open_step,
                                               &(*each)->open_part, 1, false});
    return is_pressing;
}

void ledger_note_settled(ledger *l) {
    entry *e;
    TAILQ_FOREACH (e, &l->entries, link)
        VECTOR_EACH (each, &e->cohorts)
            (*each)->settled = (*each)->settling;
}

void cohort_note_chunks(cohort *c, uint64_t step) {
    if (!c->entry)
        return;
    step_set_add(&c->entry->begun, step);
    c->entry->uses_disk = true;
}

void cohort_note_saved(cohort *c, uint64_t step) {
    entry *e = c->entry;
    if (!e || !run_in_memory(e->run, step))
        return;
    run_mark_on_disk(e->run, step);
    if (run_is_saved(e->run, step))
        step_set_remove(&e->begun, step);
    e->uses_disk = true;
    advance_safe(c);
    /* Whoever waits for these steps waits for the next ones too. */
    e->stream->ledger->disk.is_called |= c->facts.safe < c->wanted_below || e->saves_for;
}

void cohort_note_unlisted(cohort *c, uint64_t step) {
    c->first_unlisted = c->has_unlisted ? min_u64(c->first_unlisted, step) : step;
    c->has_unlisted = true;
}

void cohort_note_listed(cohort *c) {
    c->has_unlisted = false;
}

/* The first step from this number on that is both in memory and on the disk. */
static const kept_step *next_in_both(const entry *e, uint64_t number) {
    for (const kept_step *step; (step = run_in_memory_from(e->run, number));)
        if ((number = step_set_from(run_steps_on_disk(e->run), step->number)) == step->number)
            return step;
    return NULL;
}

bool ledger_unload_step(ledger *l) {
    entry *holder = NULL;
    const kept_step *oldest = NULL;
    entry *e;
    TAILQ_FOREACH (e, &l->entries, link) {
        const kept_step *step = entry_facts(e)->on_disk ? next_in_both(e, 0) : NULL;
        while (step && (entry_has_given(e, step->number) || !run_is_saved(e->run, step->number)))
            step = next_in_both(e, step->number + 1);
        if (step && (!oldest || step->time < oldest->time)) {
            oldest = step;
            holder = e;
        }
    }
    if (oldest)
        run_unload_step(holder->run, oldest->number);
    return oldest;
}

bool ledger_displace_chunks(ledger *l, bool of_open_parts) {
    entry *e;
    TAILQ_FOREACH (e, &l->entries, link) {
        for (uint64_t number = 0; (number = step_set_from(&e->begun, number)) != NO_STEP; number++)
            if (run_in_memory(e->run, number) && run_displace_step(e->run, number))
                return true;
        for (size_t i = 0; of_open_parts && i < e->writers.count; i++)
            if (e->writers.items[i]->open_part && part_displace(e->writers.items[i]->open_part))
                return true;
    }
    TAILQ_FOREACH (e, &l->entries, link)
        for (const kept_step *step = next_in_both(e, 0); step;
             step = next_in_both(e, step->number + 1))
            if (run_displace_step(e->run, step->number))
                return true;
    return false;
}

/* The first step from this number on of which the disk has anything. */
static uint64_t next_using_disk(const entry *e, uint64_t number) {
    return min_u64(step_set_from(run_steps_on_disk(e->run), number),
                   step_set_from(&e->begun, number));
}

/* A step that memory has all of stays there. */
static void take_off_disk(entry *e, uint64_t number, unsigned missed_because) {
    bool is_kept = run_in_memory(e->run, number) || run_is_saved(e->run, number);
    step_set_remove(&e->begun, number);
    if (is_kept && !run_forget_disk(e->run, number))
        entry_evict(e, number, missed_because);
    entry_note_change(e);
}

void entry_release_finished(entry *e) {
    uint64_t end =
        min_u64(min_u64(e->finished, entry_facts(e)->whole), entry_first_owed(e, claim_is_due));
    /* The recording has those in memory too, and must not get them a second time. */
    for (uint64_t number = 0; (number = next_using_disk(e, number)) < end; number++)
        if (!entry_creditor(e, number, claim_holds) && !entry_has_given(e, number) &&
            !(e->records && run_in_memory(e->run, number)))
            take_off_disk(e, number, GSTAGE_MISSED_EXPIRED);
}

bool cohort_give_way(cohort *c, uint64_t first, uint64_t last, disk_tier tier) {
    entry *e = c->entry;
    bool spares_views = tier == DISK_UNOWED || tier == DISK_DROPPABLE;
    claim_test *test = tier < DISK_DROPPABLE || !(e->drops || entry_facts(e)->writing)
                           ? claim_holds
                           : claim_is_firm;
    for (uint64_t number = first; (number = next_using_disk(e, number)) <= last; number++)
        if (number >= entry_facts(e)->whole || entry_creditor(e, number, test) ||
            (spares_views && entry_has_given(e, number)))
            return false;
    for (uint64_t number = first; (number = next_using_disk(e, number)) <= last; number++) {
        bool is_dropped = e->drops && entry_creditor(e, number, claim_holds);
        unsigned because = is_dropped ? GSTAGE_MISSED_DROPPED : GSTAGE_MISSED_EXPIRED;
        /* One that stayed in memory and is still owed would only come back. */
        if (run_step_from(e->run, number) == number && entry_creditor(e, number, claim_holds))
            entry_evict(e, number, because);
        take_off_disk(e, number, because);
    }
    return true;
}

/* Returns true if the step was kept. */
static bool lose_step(entry *e, uint64_t number) {
    step_set_remove(&e->begun, number);
    if (!run_in_memory(e->run, number) && !run_is_saved(e->run, number))
        return false;
    const claim *creditor = entry_creditor(e, number, claim_insists);
    /* A recording that nobody has asked for is the user's to move away. */
    if (creditor && !(e->records && creditor->state == HOLDER_FIRST))
        entry_count_lost(e, 1);
    run_remove_step(e->run, number, GSTAGE_MISSED_DAMAGED);
    entry_changed(e);
    return true;
}

void cohort_lose_step(cohort *c, uint64_t step, const char *cause) {
    entry *e = c->entry;
    if (!e || !lose_step(e, step) ||
        (e->damage_told_at > 0 && entry_now(e) < e->damage_told_at + 10))
        return;
    e->damage_told_at = entry_now(e);
    entry_tell(e, "step %" PRIu64 " of stream %s is lost, and others may be: %s", step,
               text_quote(e->stream->name).text, cause);
}

static void lose_disk(entry *e, const char *cause) {
    uint64_t lost = 0;
    for (uint64_t number = 0; (number = next_using_disk(e, number)) != NO_STEP; number++)
        lost += !run_forget_disk(e->run, number) && lose_step(e, number);
    step_set_clear(&e->begun);
    VECTOR_EACH (each, &e->writers) {
        part *open = (*each)->open_part;
        if (open && part_describe(open)->is_displaced) {
            part_fail(open, GSTAGE_MISSED_DAMAGED);
            entry_count_lost(e, !e->drops);
            lost++;
        }
    }
    bool cuts_recording = false;
    VECTOR_EACH (each, &e->cohorts) {
        cuts_recording |= e->records && !(*each)->facts.is_restored &&
                          (*each)->facts.safe > (*each)->facts.first_step &&
                          (entry_facts(e)->writing || (*each)->settled < e->ended_changes);
        (*each)->facts.safe = e->records ? (*each)->facts.safe : 0;
    }
    if (cuts_recording) {
        entry_tell(e, "the recording of stream %s lacks its steps so far: %s",
                   text_quote(e->stream->name).text, cause);
        entry_count_lost(e, !e->drops);
    } else if (lost && !e->records) {
        entry_tell(e, "%" PRIu64 " steps of stream %s are lost: %s", lost,
                   text_quote(e->stream->name).text, cause);
    }
    entry_changed(e);
}

void ledger_lose_disk(ledger *l, bool of_recordings, const char *cause) {
    entry *e;
    TAILQ_FOREACH (e, &l->entries, link)
        if (e->uses_disk && e->records == of_recordings)
            lose_disk(e, cause);
}
