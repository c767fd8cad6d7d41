/* The ledger: which runs each stream has, which of their steps are owed to whom, and what gives way
 * when the store is full; saving.h has its dealings with the disk. docs/promises.md states its
 * rules. It does no I/O and reads no clock, so a test can drive it alone. Only the loop thread uses
 * it. */
#ifndef DAEMON_LEDGER_H
#define DAEMON_LEDGER_H

#include "common/wire/control.h"
#include "common/wire/listing.h"
#include "daemon/config/config.h"
#include "daemon/store/run.h"

#include <gstage/reader.h>

#define MAX_STREAMS 4096
#define MAX_RUNS 4096   /* of one stream */
#define MAX_CLAIMS 8192 /* on one run */

typedef struct ledger ledger;
typedef struct ledger_writer ledger_writer; /* one rank of a run */
typedef struct ledger_reader ledger_reader;
typedef struct ledger_job ledger_job;

/* A line for the users of some jobs. Job 0 stands for writers that belong to none. */
typedef struct ledger_notice {
    const uint64_t *jobs;
    size_t job_count;
    const char *text;
} ledger_notice;

typedef struct ledger_setup {
    store *store;
    const config *settings; /* for the streams of no job, or of one without settings */
    double (*now)(void *context);
    void (*notify)(void *context, const ledger_notice *notice);
    void *context;
} ledger_setup;

/* ledger.c */
ledger *ledger_create(const ledger_setup *setup);

/* Every writer and reader has left, and every job has been closed. */
void ledger_destroy(ledger *l);

/* Lets claims lapse whose time is up, and forgets runs that are of no more use. Returns true if
 * more claims are yet to lapse. */
bool ledger_tick(ledger *l);

/* The owed steps that were lost or refused so far: all of them, or those of no job. */
uint64_t ledger_lost_steps(const ledger *l);
uint64_t ledger_lost_steps_of_no_job(const ledger *l);

/* Why the disk takes no steps; "" if it does, and NULL if there is none. */
const char *ledger_disk_trouble(const ledger *l);

/* writers.c */
gstage_status ledger_open_writer(ledger *l, const control_open *request, ledger_writer **result,
                                 gstage_error *error);

typedef struct writer_standing {
    uint64_t key;
    const config *settings;
    uint64_t delivered; /* no step below this is owed */
    uint64_t dropped;
    uint64_t on_disk; /* every step below this is on the disk, finished or gone */
    bool is_recorded;
} writer_standing;

writer_standing ledger_writer_standing(const ledger_writer *w);

/* Where a run's next step is bound for, which tells whether it pays to compress it. */
typedef enum destination {
    DESTINATION_THIS_NODE,     /* the stream has readers, and all of them are attached here */
    DESTINATION_NO_READER,     /* the stream has none yet */
    DESTINATION_ABSENT_READER, /* steps are kept for one that is away, or has yet to come */
    DESTINATION_OTHER_NODE,
    DESTINATION_DISK,
} destination;

destination ledger_writer_destination(const ledger_writer *w);

/* The part that the writer is filling, whose chunks may go to the disk before it is whole. */
void ledger_note_open_part(ledger_writer *w, uint64_t step, part *p);

/* The writer wants its steps below this number on the disk. */
void ledger_save_steps(ledger_writer *w, uint64_t end);

/* No step from here on can be whole. */
uint64_t ledger_writer_end(const ledger_writer *w);

/* As run_end_step and run_skip_steps. */
bool ledger_end_step(ledger_writer *w, part_list *parts);
void ledger_skip_steps(ledger_writer *w, uint64_t count);

typedef enum writer_end {
    WRITER_CLOSED,
    WRITER_LOST,
    WRITER_LOST_STEPS, /* it went away in a step, or after waiting for room */
} writer_end;

/* The writer's link is gone. The steps that it has ended may still come, until ledger_leave. */
void ledger_disconnect_writer(ledger_writer *w, writer_end how);
void ledger_leave(ledger_writer *w, bool lost);

typedef struct stream_totals {
    uint64_t raw_bytes, stored_bytes;
    double blocked_seconds;
} stream_totals;

void ledger_add_totals(ledger_writer *w, stream_totals added);

/* Counts steps that the writer has ended, and that will never reach the store. */
void ledger_lose_steps(ledger_writer *w, uint64_t count);

/* A step that was ended has turned out to be damaged. If it is kept, readers now miss it. */
void ledger_refuse_step(ledger_writer *w, uint64_t number);

/* Passes a line on to the users of the run's jobs. */
void ledger_tell(const ledger_writer *w, const char *text);

/* readers.c. A reader that had the same name is dismissed. */
gstage_status ledger_attach(ledger *l, const seek_request *request, ledger_reader **result,
                            gstage_error *error);

/* A reader counts as one on another node until this says otherwise. */
void ledger_place_reader(ledger_reader *reader, bool is_on_this_node);

/* Frees the reader. */
void ledger_detach(ledger_reader *reader, bool failed);

/* Why the reader gets nothing more, or NULL. It is still to be detached. */
const char *ledger_dismissal(const ledger_reader *reader);

/* This changes whenever the answer to a question about the reader's stream may have. */
uint64_t ledger_version(const ledger_reader *reader);

typedef struct seek_result {
    seek_answer answer;    /* all but `serial`, `daemon` and `continues` */
    const run *run;        /* with ANSWER_STEP, until the ledger changes */
    const kept_step *step; /* the same; NULL if the step is only on the disk */
    bool needs_disk;       /* for the parts of some ranks, or of all */
    bool holds_steps;      /* later steps of the run stay until this reader has finished them */
} seek_result;

/* Asking about a run enters it, and is done with the one that the reader was in. */
seek_result ledger_seek(ledger_reader *reader, const seek_request *request);

/* The reader has been sent the step that ledger_seek has just found. */
void ledger_give(ledger_reader *reader, uint64_t number);

/* Every step before `finished` is finished, and none before `passed` is owed to the reader. */
void ledger_finish(ledger_reader *reader, position finished, position passed);
void ledger_release(ledger_reader *reader, position step);

/* eviction.c. What a writer needs room for. */
typedef struct room_request {
    uint64_t step;
    size_t bytes;  /* that its step is known to need in all */
    bool may_drop; /* nothing is under way that would free room without it */
    double waited; /* seconds */
} room_request;

/* The share of the store, and of its index, that the writer has to leave to others. */
double ledger_share_to_leave(const ledger_writer *w, uint64_t step);

/* Frees the memory of the one step that is first to give way. False if none has to. */
bool ledger_make_room(ledger_writer *w, const room_request *request);

/* Whether the last such call made no room because the disk is going to. */
bool ledger_awaits_disk(const ledger_writer *w);

/* The GSTAGE_MISSED_ cause with which a step is given up that finds no room; 0 if it waits. */
unsigned ledger_cause_when_full(const ledger_writer *w);

/* Whether the writer waits for steps of its own run, rather than have them give way. */
bool ledger_has_backlog(const ledger_writer *w);

/* Says for whom the steps are kept that are in the writer's way. False if there are none. */
bool ledger_explain(const ledger_writer *w, char *text, size_t size);

/* jobs.c. Takes over `settings`, which may be NULL. Opening a job that is open adds a holder. */
ledger_job *ledger_open_job(ledger *l, uint64_t id, config *settings);
const config *ledger_job_settings(const ledger *l, uint64_t id); /* NULL if it is not open */

/* Whether steps are lost for the job, or would be if the daemon died now. */
bool ledger_job_is_at_risk(const ledger_job *job);

/* A holder's command has ended. True if it was the last. */
bool ledger_end_job(ledger_job *job);

/* The job leaves its runs behind: readers that come later get them only on request. */
void ledger_interrupt_job(const ledger_job *job);

/* Returns the number of steps that were lost for the job. Each holder closes it. */
uint64_t ledger_close_job(ledger_job *job);

/* Waiting for readers before the runs of a job, or with NULL of the daemon, are given up. */
typedef struct drain {
    const ledger_job *job;
    double since, timeout;
    bool stopping; /* only attached readers are waited for, and no writer */
} drain;

/* The time until which it is worth waiting, as things stand. */
double ledger_drain_deadline(const ledger *l, const drain *d);
uint64_t ledger_drain_steps(const ledger *l, const drain *d); /* that are waited for */

typedef enum saving_stage {
    SAVING_BESIDE_READERS, /* those that are attached may yet take their steps */
    SAVING_AFTER_READERS,
    SAVING_AT_EXIT, /* no more steps come, even from writers that are connected */
} saving_stage;

/* Has the disk take what those runs owe. Returns true until it has, or has been found unable to.
 * The second only waits for a job's recordings. */
bool ledger_save_owed(ledger *l, const drain *d, saving_stage stage);
bool ledger_finish_recordings(ledger *l, const ledger_job *job);

/* What is still owed of the runs of a job, or with NULL of all, is lost unless it is on the disk.
 */
void ledger_give_up(ledger *l, const ledger_job *job);

/* listing.c */
typedef struct stream_listing {
    const char *name;
    bool drops, records;
    coding coding;           /* of the variables that have no rule of their own */
    destination destination; /* of the latest run */
    stream_totals totals;
    step_counts counts;
    VECTOR(run_listing) runs;
    claim_listings readers; /* each reader once, with its sums over the runs */
} stream_listing;

void ledger_list(const ledger *l, void (*visit)(void *context, stream_listing *stream),
                 void *context);

/* discard.c. Gives up a stream's steps, or the claims of the readers with that label. Returns
 * whether there was such a stream or reader, and sets the number of steps that were owed. */
bool ledger_discard(ledger *l, const char *stream, const char *reader, uint64_t *steps);

#endif
