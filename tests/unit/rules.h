/* The rules of docs/promises.md as a reference model. It has room for a small world, keeps all of
 * it in plain arrays, and shares no code with the ledger. */
#ifndef TESTS_RULES_H
#define TESTS_RULES_H

#include <stdbool.h>
#include <stdint.h>

enum {
    RUNS = 24,
    RANKS = 2,
    STEPS = 24,
    STREAMS = 2,
    JOBS = 12,
    ORPHANS = 32,
    READER_TIMEOUT = 60
};

/* The cast of readers. Jobs with an odd number have NAMED in their configuration. */
enum { PLAIN, OTHER_PLAIN, NAMED, VIEWER, READERS };

typedef enum rank_state { ABSENT, OPEN, CLOSED, LOST } rank_state;
typedef enum debt_phase { NO_DEBT, BOOKED, READING, DONE } debt_phase;
typedef enum whereabouts { HERE, EXPECTED, WENT, FAILED } whereabouts;
typedef enum preference { WITHHELD, ON_REQUEST, LIVE, UNREAD, RESUMED, OWN_JOB = 8 } preference;

/* What one run owes to one reader. */
typedef struct debt {
    debt_phase phase;
    whereabouts where;
    int preference;
    bool configured, lapsed, given_up, had_step, stands_in;
    double left_at, lapses_at;
    int next, every;
    bool released[STEPS];
} debt;

typedef struct model_run {
    int stream, size;
    uint64_t label;
    int team;
    unsigned jobs; /* a bit for each; bit 0 is for no job */
    rank_state ranks[RANKS];
    int ended[RANKS];
    bool kept[STEPS], gone[STEPS];
    bool drops, read, read_at_home, has_own_reader, viewed, behind, forgotten;
    double lost_at;
    debt first, debts[READERS], orphans[ORPHANS];
} model_run;

typedef struct model_reader {
    bool attached, latest, include_ended, has_entered, has_finished_run, dismissed;
    int stream, job, every;
    int run; /* that it is in, or -1 */
    int arrival;
} model_reader;

typedef struct model {
    double now;
    model_run runs[RUNS];
    int run_count, arrivals;
    model_reader readers[READERS];
    bool job_open[JOBS], job_failed[JOBS];
} model;

typedef struct opening {
    int stream, job, rank, size, team;
    uint64_t label;
    bool best_effort;
    double started_at;
} opening;

enum { REFUSED = -1 };

/* Returns the run that the rank is of. */
int rules_open(model *m, const opening *o);
void rules_end_step(model *m, int run, int rank, bool cancelled, bool refused);
void rules_leave(model *m, int run, int rank, bool lost);
bool rules_is_live(const model_run *r);
int rules_whole(const model_run *r);
int rules_end(const model_run *r); /* STEPS + 1 while no rank has left */

void rules_attach(model *m, int who, model_reader reader);
void rules_detach(model *m, int who, bool failed);

/* The run that the reader gets next, or -1. */
int rules_choose(const model *m, int who);
void rules_enter(model *m, int who, int run);
void rules_give(model *m, int who);
void rules_finish(model *m, int who, int next);
void rules_release(model *m, int who, int step);
void rules_finish_run(model *m, int who);

bool rules_is_owed(const model_run *r, int step);

/* Whether the step has to stay even though the writer of `needy` has to wait for that. */
bool rules_must_stay(const model_run *r, int step, const model_run *needy);
void rules_evict(model *m, int run, int step);
void rules_writer_waits(model *m, int run);

void rules_pass_time(model *m, double seconds);
void rules_interrupt(model *m, int job);
void rules_give_up(model *m, int job);
void rules_discard(model *m, int stream);

#endif
