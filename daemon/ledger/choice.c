/* Which run a reader gets. It books each run that it is going to get, so that its steps stay. */
#include "daemon/ledger/entries.h"

#include <math.h>

/* A writer and its reader that both fail within this time were interrupted together. */
#define TOGETHER_SECONDS 5.0

static claim *own_claim(const ledger_reader *reader, const entry *e) {
    VECTOR_EACH (each, &e->claims)
        if ((*each)->reader == reader)
            return *each;
    return NULL;
}

/* The claim in whose place this reader comes: that of its namesake, or of the last to fail. */
static claim *waiting_claim(const ledger_reader *reader, const entry *e) {
    if (!reader->holder.name[0]) {
        claim *failed = entry_last_failed(e);
        return failed && !failed->lapsed && !reader->viewer ? failed : NULL;
    }
    VECTOR_EACH (each, &e->claims)
        if (!(*each)->reader && !(*each)->holder.is_group &&
            !strcmp((*each)->holder.name, reader->holder.name))
            return *each;
    return NULL;
}

static bool job_writes_stream(const ledger_reader *reader) {
    VECTOR_EACH (each, &reader->stream->entries)
        if (reader->job && entry_has_job(*each, reader->job))
            return true;
    return false;
}

static offer withhold(uint32_t why) {
    return (offer){.withheld = why};
}

/* What a reader that is no viewer has to do with a run that it has not booked. */
static offer judge_for_analysis(const ledger_reader *reader, entry *e, bool is_own) {
    const claim *waiting = waiting_claim(reader, e);
    bool is_named = reader->holder.name[0];
    if (e->left_behind || (waiting && !is_named && e->lost_rank_at > 0 &&
                           fabs(waiting->left_at - e->lost_rank_at) < TOGETHER_SECONDS))
        return withhold(WITHHELD_LEFT_BEHIND);
    /* A named reader that failed after the last step has yet to hear of the end. */
    if (waiting && claim_is_spent(waiting) &&
        (waiting->phase == CLAIM_DONE || waiting->state != HOLDER_FAILED || waiting->lapsed))
        return withhold(WITHHELD_READ);
    if (waiting)
        return (offer){e, waiting->phase == CLAIM_READING ? OFFER_RESUMED : OFFER_UNREAD, 0,
                       is_named ? waiting->finished : 0};
    if (is_own ? !e->read_by_own_job : !e->read)
        return (offer){e, OFFER_UNREAD, 0, 0};
    return entry_facts(e)->writing ? (offer){e, OFFER_LIVE, 0, 0} : withhold(WITHHELD_READ);
}

static offer judge_for_viewer(entry *e) {
    if (e->left_behind)
        return withhold(WITHHELD_LEFT_BEHIND);
    return entry_facts(e)->writing ? (offer){e, OFFER_LIVE, 0, 0} : withhold(WITHHELD_READ);
}

/* A run that is withheld can still be a reader's first. */
static bool wants_ended(const ledger_reader *reader, const entry *e) {
    if (reader->has_entered)
        return false;
    return reader->include_ended || (reader->viewer && !(reader->skip_ended && e->read));
}

static offer judge(const ledger_reader *reader, entry *e, bool keeps_to_job) {
    bool is_own = reader->job && entry_has_job(e, reader->job);
    const claim *own = own_claim(reader, e);
    if (own)
        return own->phase == CLAIM_DONE ? (offer){0} : (offer){e, own->offer, 0, own->finished};
    if (reader->job && !is_own && (keeps_to_job || e->has_own_reader) && !reader->include_ended)
        return withhold(WITHHELD_OTHER_JOB);
    offer made = reader->viewer ? judge_for_viewer(e) : judge_for_analysis(reader, e, is_own);
    if (!made.entry && wants_ended(reader, e)) {
        const claim *left = reader->holder.name[0] ? waiting_claim(reader, e) : NULL;
        made = (offer){e, OFFER_ENDED, 0,
                       left && left->is_waived && left->phase != CLAIM_DONE ? left->finished : 0};
    }
    made.reason += made.entry && is_own ? OFFER_OWN_JOB : 0;
    return made;
}

offer reader_best_offer(const ledger_reader *reader) {
    bool keeps_to_job = job_writes_stream(reader);
    offer best = {0};
    uint32_t withheld = WITHHELD_NONE;
    VECTOR_EACH (each, &reader->stream->entries) {
        offer next = judge(reader, *each, keeps_to_job);
        withheld = next.withheld ? next.withheld : withheld;
        if (next.reason > best.reason || (next.entry && next.reason == best.reason &&
                                          offer_prefers_newest(next.reason, reader->latest)))
            best = next;
    }
    best.withheld = withheld;
    return best;
}

static claim *book(ledger_reader *reader, entry *e, uint32_t reason) {
    claim *waiting = waiting_claim(reader, e);
    claim *c = reader->holder.name[0] ? waiting : NULL;
    if (!c && e->claims.count >= MAX_CLAIMS)
        return NULL;
    if (!c)
        c = claim_create(e, HOLDER_ATTACHED, &reader->holder);
    bool starts_again = reason % OFFER_OWN_JOB == OFFER_ENDED && !c->is_waived;
    if (starts_again || c->phase == CLAIM_DONE) {
        c->phase = CLAIM_BOOKED;
        c->finished = 0;
        c->released.count = 0;
    }
    claim_attach(c, reader);
    c->stands_in = waiting && waiting != c;
    c->offer = reason;
    c->had_ended = !entry_facts(e)->writing;
    e->viewed |= reader->viewer;
    e->has_own_reader |= !reader->viewer && reader->job && entry_has_job(e, reader->job);
    e->stream->version++;
    return c;
}

claim *reader_book(ledger_reader *reader, entry *e) {
    claim *own = own_claim(reader, e);
    if (own)
        return own;
    return book(reader, e, judge(reader, e, false).reason);
}

void reader_book_all(ledger_reader *reader) {
    bool keeps_to_job = job_writes_stream(reader);
    VECTOR_EACH (each, &reader->stream->entries) {
        offer made = judge(reader, *each, keeps_to_job);
        if (made.reason % OFFER_OWN_JOB > OFFER_ENDED && !own_claim(reader, *each))
            book(reader, *each, made.reason);
    }
}

/* A named reader's place stays, and so does a claim that has taken that of the first reader. */
static void unbook(claim *c) {
    if (c->configured || (c->holder.name[0] && c->phase == CLAIM_READING))
        claim_detach(c, HOLDER_CLOSED);
    else if (c->has_had_step && !c->viewer)
        claim_detach(c, HOLDER_FAILED);
    else
        claim_destroy(c);
}

void reader_unbook_live(ledger_reader *reader) {
    for (size_t i = reader->claims.count; i-- > 0;) {
        claim *c = reader->claims.items[i];
        if (c != reader->current && c->phase != CLAIM_DONE && entry_facts(c->entry)->connected)
            unbook(c);
    }
}

/* The reader's job has opened the stream, so the runs of others were not the ones that it meant. */
static void keep_to_job(ledger_reader *reader) {
    for (size_t i = reader->claims.count; i-- > 0;) {
        claim *c = reader->claims.items[i];
        if (c->phase == CLAIM_DONE || entry_has_job(c->entry, reader->job))
            continue;
        if (c->has_had_step && !reader->viewer)
            reader_dismiss(reader, "its own job has now opened the stream, and the steps that it "
                                   "had so far were another job's; give each job a stream name, "
                                   "or a GSTAGE_DIR, of its own");
        if (!c->has_had_step || !reader->viewer)
            unbook(c);
    }
}

static void book_if_free(ledger_reader *reader, entry *e) {
    const claim *current = reader->current;
    if (reader->dismissal || reader->elsewhere || own_claim(reader, e) ||
        (current && entry_facts(current->entry)->connected))
        return;
    offer made = judge(reader, e, job_writes_stream(reader));
    if (made.entry)
        book(reader, e, made.reason);
}

/* The readers of its own job go first, since their coming keeps those of other jobs away. */
void entry_book_readers(entry *e) {
    VECTOR_EACH (each, &e->stream->readers) {
        if (!(*each)->job || !entry_has_job(e, (*each)->job))
            continue;
        keep_to_job(*each);
        book_if_free(*each, e);
    }
    VECTOR_EACH (each, &e->stream->readers)
        book_if_free(*each, e);
}
