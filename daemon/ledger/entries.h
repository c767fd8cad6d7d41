/* The ledger's entries, which only its own files see. Calls run one way: each of claims.c,
 * cohorts.c, runs.c, choice.c and saving.c uses only those before it, and the rest use these. */
#ifndef LEDGER_ENTRIES_H
#define LEDGER_ENTRIES_H

#include "daemon/ledger/saving.h"

#include <sys/queue.h>

typedef struct stream stream;
typedef struct run_entry entry;
typedef struct worker_group worker_group;

typedef enum claim_phase {
    CLAIM_BOOKED, /* its reader has yet to ask about the run */
    CLAIM_READING,
    CLAIM_DONE, /* it stays, so that the run is not offered again */
} claim_phase;

typedef struct step_range {
    uint64_t first, end;
} step_range;

/* Through this a group of workers learns that its claim, or the run, has changed. */
typedef struct claim_watch {
    struct claim *claim; /* NULL once that is gone */
    bool is_noted;       /* among the ledger's changed ones */
    bool is_open;        /* the group has been in the run, and is not yet done with it */
} claim_watch;

/* A reader's place in a run, and its right to the steps from there on. */
typedef struct claim {
    entry *entry;
    ledger_reader *reader; /* NULL unless the holder is attached */
    holder_name holder;
    holder_state state;
    claim_phase phase;
    uint32_t offer;      /* why the run was offered to it */
    bool latest, viewer; /* neither uses up what is kept for others, and the first holds nothing */
    bool configured;     /* it never lapses */
    bool lapsed;         /* it holds nothing any more */
    bool given_up;       /* nor is anything lost by that: it has been counted */
    bool is_waived;      /* it holds steps while the disk has room, and their loss is no failure */
    bool had_ended;      /* the run, when the claim was booked */
    bool has_had_step;
    bool stands_in;            /* it was booked in the place of a failed reader without a name */
    double left_at, lapses_at; /* or 0 */
    uint64_t every;
    uint64_t finished;           /* every step before this; a reader of that name resumes here */
    uint64_t owed_from;          /* the same, or later while it passes over steps */
    VECTOR(step_range) released; /* after that, and finished out of order */
    uint64_t open_steps[2];      /* plus 1: the last two that it was sent, which give way last */
    uint64_t given_end;          /* a group's workers may have any step open that is below this */
    claim_watch *watch;          /* a group's, or NULL */
} claim;

typedef struct cohort_member {
    uint64_t rank, nonce;
    bool is_visible; /* to the probe, as one on another host is not */
} cohort_member;

struct cohort {
    cohort_facts facts;
    entry *entry; /* or NULL */
    size_t holds;
    VECTOR(cohort_member) members; /* by rank */
    bool is_closed;
    uint64_t wanted_below; /* a writer wants these steps on the disk */
    bool has_unlisted;     /* see cohort_note_unlisted */
    uint64_t first_unlisted;
    uint64_t settled, settling; /* the run's changes for which nothing is left to save */
};

/* Whose steps a run puts on the disk although memory has room for them. */
typedef enum saving_scope { FOR_NOBODY, FOR_ABSENT, FOR_ALL } saving_scope;

/* What a search for a step that may give way has found in one run. There is one for each run, side
 * by side, so that a search looks again only at the runs that have changed. */
typedef struct search_note {
    entry *entry;
    bool is_current;
    double times[2]
                [2]; /* of the oldest such step, or infinite; by dropping, and by sparing views */
} search_note;

/* A run, and the claims on it. */
struct run_entry {
    TAILQ_ENTRY(run_entry) link;
    stream *stream;
    run *run;
    uint64_t key;         /* the same on every daemon that has the run */
    size_t note;          /* its place among the ledger's search notes */
    uint64_t label, team; /* see control_open */
    run_marks marks;
    VECTOR(uint64_t) jobs;  /* of its ranks, each once */
    VECTOR(claim *) claims; /* those of absent holders are in the order of their leaving */
    bool drops;             /* its steps may be given up, which is no failure */
    coding coding;          /* of the variables that have no rule of their own */
    double reader_timeout;
    bool read;            /* by a reader that is no viewer */
    bool read_by_own_job; /* and by one of its own job */
    bool has_own_reader;  /* such a reader has come, so those of other jobs leave it alone */
    bool viewed, left_behind;
    double opened_at, active_at;
    double lost_rank_at; /* or 0 */
    double starved_at;   /* when it last had to take room from others' owed steps; or 0 */
    step_counts counted; /* what of the run's counts has been accounted for */
    uint64_t lost;
    uint64_t finished; /* some reader that is no viewer has finished the steps below this */
    /* The rest stays zero without a disk. */
    cohort_list cohorts;
    VECTOR(ledger_writer *) writers;
    step_set begun; /* the disk has some of their chunks */
    bool records, uses_disk;
    bool is_restored; /* it was begun with an earlier daemon, and no rank has come back */
    bool is_put_away; /* its job has ended, and has left steps on the disk */
    saving_scope saves_for;
    uint64_t changes, due;  /* the first counts, and the second is the count that has to be saved */
    uint64_t ended_changes; /* the count when its last rank left */
    double restored_at, damage_told_at;
};

/* How many runs have been opened under a label. */
typedef struct run_count {
    uint64_t label;
    uint32_t size;
    uint64_t runs;
    double used_since; /* when the first of them was read, or lost a rank; or 0 */
} run_count;

struct stream {
    const char *name; /* first, for the search tree */
    TAILQ_ENTRY(stream) link;
    ledger *ledger;
    VECTOR(entry *) entries; /* in the order of their opening */
    VECTOR(ledger_reader *) readers;
    VECTOR(run_count) run_counts;
    uint64_t version;
    double progress_at; /* of any reader */
    stream_totals totals;
    step_counts counts;
};

struct ledger_reader {
    stream *stream;
    holder_name holder;
    uint64_t job, every;
    bool latest, viewer, skip_ended, include_ended;
    bool is_on_this_node;
    VECTOR(claim *) claims;
    claim *current; /* on the run that it is in, or NULL */
    bool elsewhere; /* it is in a run that this daemon lacks */
    bool has_entered, has_finished_run;
    double attached_at, progress_at;
    double slowest_step; /* seconds */
    char *dismissal;
};

struct ledger_writer {
    entry *entry;
    uint32_t rank;
    ledger_job *job; /* or NULL */
    cohort *cohort;  /* NULL without a disk */
    part *open_part; /* or NULL */
    uint64_t open_step;
    bool awaits_disk;
};

struct ledger_job {
    ledger *ledger;
    uint64_t id;
    config *settings;
    size_t running; /* holders whose commands have not ended */
    size_t holders;
    size_t users; /* holders and writers */
    uint64_t lost;
};

struct ledger {
    ledger_setup setup;
    double started_at;
    void *stream_tree;
    TAILQ_HEAD(, stream) streams;
    size_t stream_count;
    TAILQ_HEAD(, run_entry) entries;
    VECTOR(entry *) writing;   /* those with ranks that have steps to come */
    VECTOR(ledger_job *) jobs; /* that have a holder */
    VECTOR(search_note) notes;
    bool is_searched_in_vain[2][2]; /* since the last change; as a note's times */
    size_t largest_step_bytes;      /* so far */
    VECTOR(worker_group *) groups;
    VECTOR(claim_watch *) changed;
    uint64_t deals;
    uint64_t lost, lost_of_no_job;
    uint64_t changes;
    struct {
        disk_state state;
        bool is_outdated; /* steps may have left the disk since it was found in that state */
        bool is_awaited;  /* by a writer that has no room */
        bool is_called;   /* by someone who waits until steps are on it */
        bool is_writing, has_stopped;
        const char *directory;
        writer_probe *probe;
        char trouble[500];
    } disk;
};

static inline bool ledger_has_hope_of_disk(const ledger *l) {
    return l->disk.state == DISK_READY || (l->disk.state && l->disk.is_outdated);
}

/* From here on, steps go to the disk so that no writer has to wait for it. */
static inline bool ledger_is_crowded(const ledger *l) {
    store_usage usage = store_measure(l->setup.store);
    return usage.data - usage.stranded > usage.data_limit / 4 * 3 ||
           usage.index > usage.index_limit / 4 * 3;
}

static inline bool member_may_return(const ledger *l, const cohort_member *m) {
    return !m->is_visible || l->disk.probe(m->nonce);
}

static inline double ledger_now(const ledger *l) {
    return l->setup.now(l->setup.context);
}

static inline double entry_now(const entry *e) {
    return ledger_now(e->stream->ledger);
}

static inline const run_facts *entry_facts(const entry *e) {
    return run_describe(e->run);
}

/* To be called after any change to which of the run's steps may give way. */
static inline void entry_outdate_search(const entry *e) {
    ledger *l = e->stream->ledger;
    l->notes.items[e->note].is_current = false;
    memset(l->is_searched_in_vain, 0, sizeof l->is_searched_in_vain);
}

/* To be called after any change to what a later daemon would have to know of the run. */
static inline void entry_note_change(entry *e) {
    ledger *l = e->stream->ledger;
    entry_outdate_search(e);
    e->changes = ++l->changes;
    l->disk.is_outdated |= e->uses_disk;
}

/* claims.c */
claim *claim_create(entry *e, holder_state state, const holder_name *holder);
void claim_destroy(claim *c);
void claim_attach(claim *c, ledger_reader *reader);
void claim_detach(claim *c, holder_state state);
void claim_advance(claim *c, uint64_t finished, uint64_t passed);
void claim_release(claim *c, uint64_t number);
void claim_note_change(const claim *c);
void claim_drop_watch(claim *c);

/* The run has found its first reader. */
void entry_mark_read(entry *e, bool by_own_job);

static inline bool claim_is_absent(const claim *c) {
    return !c->reader && c->state != HOLDER_RECORDING;
}

/* Whether the claim keeps steps from giving way. */
bool claim_holds(const claim *c);

/* Whether the step is one that the holder has yet to finish; and the first kept one that is, or
 * NO_STEP. */
bool claim_wants(const claim *c, uint64_t number);
uint64_t claim_first_wanted(const claim *c);
uint64_t claim_first_wanted_from(const claim *c, uint64_t from);

static inline bool claim_wants_any(const claim *c) {
    return claim_first_wanted(c) != NO_STEP;
}

/* Whether the run has ended, and the holder has finished all of it. */
bool claim_is_spent(const claim *c);

/* Whether it is a failure if a step that the claim wants is given up. */
bool claim_insists(const claim *c);

/* Whether a writer waits rather than have such a step give way. */
bool claim_is_firm(const claim *c);

/* Whether such a step is to outlast the daemon. */
bool claim_is_due(const claim *c);

typedef bool claim_test(const claim *c);

/* Of the claims that pass the test and want the step, the one that tells users the most. */
const claim *entry_creditor(const entry *e, uint64_t number, claim_test *test);

/* The oldest kept step that a claim which passes the test wants, or NO_STEP; and their number. */
uint64_t entry_first_owed(const entry *e, claim_test *test);
uint64_t entry_count_owed(const entry *e, claim_test *test);
uint64_t claim_count_owed(const claim *c);

static inline bool entry_owes(const entry *e, claim_test *test) {
    return entry_first_owed(e, test) != NO_STEP;
}

/* The step from which one claim that passes the test wants them all, or NO_STEP. */
uint64_t entry_all_owed_from(const entry *e, claim_test *test);

/* Whether the holder may have the step open; and whether any may, or has been sent it ahead. */
bool claim_may_have_open(const claim *c, uint64_t number);
bool entry_has_given(const entry *e, uint64_t number);
bool entry_has_attached(const entry *e, bool viewer);

/* `e` is a run of the stream, or NULL. */
destination stream_destination(const stream *s, const entry *e);

claim *entry_find_claim(const entry *e, holder_state state); /* or NULL */

/* The claim of the last reader without a name that failed before the run's end, or NULL. */
claim *entry_last_failed(const entry *e);
bool entry_has_job(const entry *e, uint64_t job);

/* cohorts.c */
cohort *cohort_create(entry *e);
void cohort_add_member(cohort *c, cohort_member added);
cohort *entry_join_cohort(entry *e, const control_open *request);

/* Each of its ranks has ended the steps below this. */
uint64_t cohort_whole(const cohort *c);

/* Brings the recording's claim up to date with the cohorts. */
void entry_advance_recording(entry *e);

/* Whether the disk is still to take something that the run's jobs wait for. */
bool entry_is_saving(const entry *e);

/* runs.c */
void stream_destroy(stream *s);

/* Forgets the runs that are of no more use. */
void stream_tidy(stream *s);

/* Another key, for a restored run whose own is taken. All daemons come to the same. */
uint64_t key_after(uint64_t key);
stream *stream_find(const ledger *l, const char *name);
gstage_status stream_get(ledger *l, const char *name, stream **result, gstage_error *error);
entry *stream_find_run(const stream *s, uint64_t key);
run_count *stream_find_count(const stream *s, uint64_t label, uint32_t size);
gstage_status entry_create(stream *s, uint32_t size, entry **result, gstage_error *error);
ledger_job *ledger_find_job(const ledger *l, uint64_t id);
void job_release(ledger_job *job);

/* Notes that the count by which the run's ranks were matched can no longer start afresh. */
void entry_fix_count(const entry *e);

/* To be called after any change to the run: accounts for the steps that it has lost. */
void entry_changed(entry *e);

/* Tells the run's jobs; and counts steps as lost for them, which makes them fail. */
__attribute__((format(printf, 2, 3))) void entry_tell(const entry *e, const char *format, ...);
void entry_count_lost(entry *e, uint64_t steps);

/* Removes a step, which is a loss if a claim insists on it. */
void entry_evict(entry *e, uint64_t number, unsigned missed_because);
void reader_dismiss(ledger_reader *reader, const char *why);

/* choice.c */
typedef struct offer {
    entry *entry; /* or NULL */
    uint32_t reason, withheld;
    uint64_t first_step;
} offer;

/* The run that the reader should take next. */
offer reader_best_offer(const ledger_reader *reader);

/* The reader's claim on a run, which is booked if it has none. NULL past MAX_CLAIMS. */
claim *reader_book(ledger_reader *reader, entry *e);

/* Books every run that the reader is going to get; and one new run for all that are. */
void reader_book_all(ledger_reader *reader);
void entry_book_readers(entry *e);

/* Gives up the bookings that would hold up live runs while the reader is in another. */
void reader_unbook_live(ledger_reader *reader);

/* saving.c. Whether the disk could take anything that would make room in memory. */
bool ledger_has_steps_to_spill(const ledger *l);

/* Frees the oldest step that the disk has and no reader has open; or only chunks. False if there
 * are none. */
bool ledger_unload_step(ledger *l);
bool ledger_displace_chunks(ledger *l, bool of_open_parts);

/* Takes the steps off the disk that their readers have finished. */
void entry_release_finished(entry *e);

/* groups/booking.c. Books a new run for the groups that are to get it. */
void entry_book_groups(entry *e);

/* groups/upkeep.c */
void groups_tick(ledger *l);
void groups_destroy(ledger *l);

/* Adds the number of workers, if it is a group's claim. */
void groups_list_claim(const claim *c, claim_listing *listed);

/* Visits the groups that have workers. `idle` is NULL if the group has a run to work on. */
typedef void group_visitor(void *context, const char *pattern, claim_listing *idle);
void groups_visit_staffed(const ledger *l, group_visitor *visit, void *context);

/* Dismisses a group's workers, and forgets which streams have ended. False if there is no such
 * group. */
bool groups_discard(ledger *l, const char *pattern, const char *name);

#endif
