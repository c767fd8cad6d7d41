/* The ledger's side of the disk: which steps have to go there, which may leave it, and what a later
 * daemon needs to know of their runs. daemon/disk/ does the reading and writing. */
#ifndef DAEMON_LEDGER_SAVING_H
#define DAEMON_LEDGER_SAVING_H

#include "daemon/ledger/ledger.h"

/* Ranks of one run whose parts go to the disk together. These are all that have come by the time
 * the first step is saved; later ones form another cohort, as do those of another daemon. */
typedef struct cohort cohort;
typedef VECTOR(cohort *) cohort_list;

typedef enum disk_state { DISK_NONE, DISK_READY, DISK_FULL, DISK_FAILED } disk_state;

/* Whether the writer with this nonce is open, in a process that this one can see. */
typedef bool writer_probe(uint64_t nonce);

/* cohorts.c. Comes before any run. `directory` is for messages, and outlives the ledger. */
void ledger_add_disk(ledger *l, const char *directory, writer_probe *probe);

/* The disk has just been found in this state. `trouble` says why it takes no steps, or is "". While
 * it `is_writing`, it holds on to the memory of some steps. */
void ledger_set_disk(ledger *l, disk_state state, const char *trouble, bool is_writing);

/* That state has to be confirmed before a step is given up for it. */
void ledger_doubt_disk(ledger *l);

/* Whether a writer or a job is waiting for the disk. */
bool ledger_calls_disk(const ledger *l);

bool ledger_has_writers(const ledger *l);

/* From now on only the runs' states are saved. */
void ledger_stop_saving(ledger *l);

/* Visits the streams that have a reader for which this daemon has no run, or only a part of one. */
void ledger_visit_awaited_streams(const ledger *l, void (*visit)(void *context, const char *stream),
                                  void *context);

/* This changes whenever there may be something new to save. */
uint64_t ledger_changes(const ledger *l);

/* A cohort outlasts its run while it is held, and then has no steps. */
void cohort_acquire(cohort *c);
void cohort_release(cohort *c);

typedef struct cohort_facts {
    void *user;
    const run *run; /* NULL once the ledger has forgotten the run */
    const char *stream;
    uint64_t key;
    run_marks marks;
    double age;
    VECTOR(uint32_t) ranks; /* rising */
    bool is_recorded;
    bool is_restored;    /* none of its ranks has come to this daemon */
    uint64_t first_step; /* that this daemon has had */
    uint64_t safe;       /* every step below this is on the disk, finished or gone */
    uint64_t changes;    /* of what cohort_write_state writes */
} cohort_facts;

const cohort_facts *cohort_describe(cohort *c);
void cohort_set_user(cohort *c, void *user);
bool cohort_has_rank(const cohort *c, uint32_t rank);

/* Whether the run is over, and has no step left to save. */
bool cohort_has_ended(cohort *c);

/* Whether any step in this range, both ends included, needs what the disk has of it. */
bool cohort_needs(const cohort *c, uint64_t first, uint64_t last);

/* The cohorts of the run that a reader is in; and those of all runs that are recorded. */
const cohort_list *ledger_reader_cohorts(const ledger_reader *reader);
void ledger_visit_recorded(const ledger *l, void (*visit)(void *context, cohort *c), void *context);

/* eviction.c. Makes room in a crowded store. Returns true if it still is. */
bool ledger_relieve_store(ledger *l);

/* saving.c. Some ranks' own parts of a step, or the part that one rank is still filling. */
typedef struct save_request {
    cohort *cohort;
    uint64_t step;
    part *const *parts; /* of which only those of the cohort are meant */
    size_t part_count;
    bool is_whole;
} save_request;

/* Returns false if it takes no more of that cohort for now. It must not change the ledger. */
typedef bool save_visitor(void *context, const save_request *request);

/* Visits what should be saved: first the cohort with the oldest such step, and its steps in order.
 * Returns false if that is only a precaution, for which no owed step should be dropped. */
bool ledger_choose_saving(ledger *l, save_visitor *visit, void *context);

/* The disk has taken on a whole step, or the run's end, so no more ranks may join the cohort. */
void cohort_close(cohort *c);

/* The disk has some chunks of a step; or all that the cohort has of it, with the parts marked. */
void cohort_note_chunks(cohort *c, uint64_t step);
void cohort_note_saved(cohort *c, uint64_t step);

/* A recorded step is saved, but the journal by which the next daemon would find it has failed. So
 * writers are not told of it, or of later ones, until the journal lists all steps again. */
void cohort_note_unlisted(cohort *c, uint64_t step);
void cohort_note_listed(cohort *c);

/* The states of all runs, as of the last ledger_choose_saving, are on the disk. */
void ledger_note_settled(ledger *l);

/* The order in which steps give way on a full disk. */
typedef enum disk_tier {
    DISK_UNOWED,
    DISK_UNOWED_IN_VIEW,
    DISK_DROPPABLE,
    DISK_DROPPABLE_IN_VIEW,
    DISK_TIERS
} disk_tier;

/* Takes the steps in this range off the disk, if all of them may go in that tier. */
bool cohort_give_way(cohort *c, uint64_t first, uint64_t last, disk_tier tier);

/* A step cannot be read back, or saved; or the files of the spilled or the recorded steps are gone.
 */
void cohort_lose_step(cohort *c, uint64_t step, const char *cause);
void ledger_lose_disk(ledger *l, bool of_recordings, const char *cause);

/* restoring.c. `first_step` is the lowest that the disk has, or is about to have. */
void cohort_write_state(const cohort *c, uint64_t first_step, wire *out);

typedef struct state_summary {
    name_buffer stream; /* empty if the state is malformed */
    bool was_writing;   /* when the state was written */
    bool is_writing;    /* still, as far as the probe can tell */
} state_summary;

/* Any thread may call this. */
state_summary ledger_summarize_state(span state, writer_probe *probe);

/* Takes up a cohort whose state was written that many seconds ago, and of which the disk has these
 * steps. GSTAGE_CORRUPT if the state is malformed, and GSTAGE_TOO_LARGE past a limit. */
gstage_status ledger_restore(ledger *l, span state, double age, step_set *saved, cohort **result,
                             gstage_error *error);

#endif
