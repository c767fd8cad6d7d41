/* What the ledger keeps of a group. Calls in this directory run one way: each of runs.c, booking.c,
 * dealing.c, outcomes.c, members.c and upkeep.c uses only those before it. */
#ifndef LEDGER_GROUPS_STATE_H
#define LEDGER_GROUPS_STATE_H

#include "common/map.h"
#include "daemon/ledger/entries.h"
#include "daemon/ledger/groups.h"

/* What one job has to do with a group. Id 0 stands for all processes that belong to none. */
typedef struct group_job {
    uint64_t id;
    size_t workers, remote_workers; /* at present */
    size_t runs;
    bool has_had_workers; /* so those of other jobs leave its runs alone */
} group_job;

/* A group's share in one run. It outlasts the run, so that `expect` can count it. */
typedef struct group_run {
    claim_watch watch; /* first, so that it leads back here */
    worker_group *group;
    group_job *job;
    char *stream;
    uint64_t id;
    ledger_reader *reader; /* holds the claim while there are workers for the run; or NULL */
    TAILQ_ENTRY(group_run) turn;
    uint32_t supply; /* a work_supply; the run waits for its turn unless that is SUPPLY_NONE */
    uint32_t state;  /* an outcome_state */
    bool deals;      /* this daemon has rank 0, or keeps the outcome for the one that had */
    bool is_void;    /* the group has lost its claim, and the run does not count */
    bool is_cut_off, is_postponed;
    double postponed_at, retry_at; /* the first is when that began */
    bool has_news;                 /* that the run's other daemons have yet to be told */
    bool has_told_end;             /* to them */
    size_t dealt;                  /* deals that workers have */
    uint64_t next;                 /* the first step that has never been dealt */
    step_set returned;             /* below that, and to be dealt again */
    uint64_t missed;               /* that no worker has been told of */
    uint32_t missed_because;
    uint64_t ending;       /* the group's count, just after the run ended */
    double seen_ending_at; /* or 0, if no worker was there */
    double round_over_at;  /* or 0 */
} group_run;

struct worker_group {
    ledger *ledger;
    holder_name holder;
    name_buffer pattern;
    VECTOR(ledger_worker *) workers;
    VECTOR(group_run *) runs; /* in the order of their booking */
    map runs_by_id;
    map jobs_by_id;
    VECTOR(group_job *) jobs;
    VECTOR(group_job *) staffed; /* those that have workers */
    TAILQ_HEAD(, group_run) turns;
    uint64_t endings;
    double progress_at, slowest_step;
    double left_at;                 /* when the last worker did */
    bool has_failed, is_round_over; /* as that worker left it */
};

struct ledger_worker {
    worker_group *group;
    group_job *job;
    bool is_on_this_node;
    bool has_foreign_steps; /* of another job's runs */
    double started_at;
    char *dismissal;
    group_run *run; /* of its deal, or NULL */
    deal deal;
    buffer progress;
    double dealt_at;
    ledger_reader view;
};

/* A worker keeps to its own job's runs if there are any, and leaves a job that has workers of its
 * own alone. */
static inline bool job_may_take(const group_job *of_worker, const group_job *of_run) {
    return of_worker == of_run || !of_worker->id || !of_run->id ||
           (!of_worker->runs && !of_run->has_had_workers);
}

static inline bool group_run_is_spread(const group_run *r) {
    const run_facts *facts = entry_facts(r->watch.claim->entry);
    return facts->ranks < facts->size;
}

/* runs.c. Takes over the name. `c` is NULL for an outcome that is only kept. */
group_run *group_run_create(worker_group *g, group_job *job, char *name, uint64_t id, claim *c);
void group_run_destroy(group_run *r); /* The caller takes it out of the group's list. */

/* Attaches or detaches the claim, as there are workers for the run or not. */
void group_run_staff(group_run *r);

/* The step that is next to be dealt, or NO_STEP. */
uint64_t group_run_next_step(const group_run *r);
void group_run_mark_dealt(group_run *r, uint64_t number);

/* Whether the run has ended, and the group has finished all of it. */
bool group_run_is_finished(const group_run *r);
void group_run_end(group_run *r, uint32_t state);

/* Brings the runs up to date whose claims have changed. */
void groups_review(ledger *l);

/* booking.c */
group_job *group_get_job(worker_group *g, uint64_t id);

/* The group's share in a run, which is booked if it has none. NULL past MAX_CLAIMS. */
group_run *group_book(worker_group *g, entry *e);

/* Books the runs that a worker which has just come is to get. */
void group_book_all(const ledger_worker *w);
void worker_dismiss(ledger_worker *w, const char *why);

#endif
