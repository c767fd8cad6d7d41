/* The ledger as a whole, and what the passing of time does to it. */
#include "daemon/ledger/entries.h"

ledger *ledger_create(const ledger_setup *setup) {
    ledger *l = must_allocate(sizeof *l);
    l->setup = *setup;
    l->started_at = ledger_now(l);
    TAILQ_INIT(&l->streams);
    TAILQ_INIT(&l->entries);
    return l;
}

void ledger_destroy(ledger *l) {
    if (!l)
        return;
    assert(!l->jobs.count);
    groups_destroy(l);
    for (stream *s = TAILQ_FIRST(&l->streams), *next; s; s = next) {
        next = TAILQ_NEXT(s, link);
        stream_destroy(s);
    }
    free(l->notes.items);
    free((void *)l->jobs.items);
    free((void *)l->writing.items);
    free(l);
}

/* A claim that has lapsed stays if it marks a named reader's place, or what a failed one misses. */
static void lapse(claim *c) {
    c->lapsed = true;
    c->lapses_at = 0;
    c->entry->stream->version++;
    entry_note_change(c->entry);
    claim *first = entry_find_claim(c->entry, HOLDER_FIRST);
    if (first && c->state == HOLDER_FAILED) /* The first reader has come, and has not come back. */
        first->lapsed = true;
    if (c->state == HOLDER_CLOSED && c->phase == CLAIM_BOOKED)
        claim_destroy(c);
}

/* Time limits are there so that writers need not wait, and none does while the disk has room. */
static bool may_lapse(const claim *c) {
    bool is_booking = c->state == HOLDER_CLOSED && c->phase == CLAIM_BOOKED;
    return c->entry->stream->ledger->disk.state != DISK_READY || is_booking || claim_is_spent(c);
}

/* Gives up on restored ranks whose writers have ended. One on another host has a time limit. */
static void review_awaited(entry *e) {
    ledger *l = e->stream->ledger;
    bool is_late = entry_now(e) >= e->restored_at + e->reader_timeout;
    VECTOR_EACH (c, &e->cohorts) {
        VECTOR_EACH (each, &(*c)->members) {
            const member_facts *rank = run_find_member(e->run, (uint32_t)each->rank);
            if (!rank->is_restored || rank->state != MEMBER_WRITING ||
                (each->is_visible ? member_may_return(l, each) : !is_late))
                continue;
            run_leave(e->run, rank->rank, true);
            if (e->is_restored) /* The steps that this cuts off were not this daemon's. */
                e->counted = entry_facts(e)->counts;
            entry_changed(e);
        }
    }
    if (!entry_facts(e)->writing)
        VECTOR_REMOVE_VALUE(&l->writing, e);
}

bool ledger_tick(ledger *l) {
    double now = ledger_now(l);
    bool more = false;
    groups_tick(l);
    entry *e;
    TAILQ_FOREACH (e, &l->entries, link) {
        for (size_t i = e->claims.count; i-- > 0;) {
            claim *c = e->claims.items[i];
            more |= c->lapses_at > now;
            if (c->lapses_at > 0 && c->lapses_at <= now && may_lapse(c))
                lapse(c);
        }
        if (entry_facts(e)->awaited)
            review_awaited(e);
        if (e->uses_disk)
            entry_release_finished(e);
        more |= entry_facts(e)->awaited > 0;
    }
    stream *s;
    TAILQ_FOREACH (s, &l->streams, link)
        stream_tidy(s);
    return more;
}

uint64_t ledger_lost_steps(const ledger *l) {
    return l->lost;
}

uint64_t ledger_lost_steps_of_no_job(const ledger *l) {
    return l->lost_of_no_job;
}
