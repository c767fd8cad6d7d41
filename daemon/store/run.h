/* What one daemon has of a run: the ranks that came here, and their steps as they become whole. It
 * knows nothing of readers. */
#ifndef DAEMON_RUN_H
#define DAEMON_RUN_H

#include "daemon/store/versions.h"

typedef struct run run;

typedef struct step_counts {
    uint64_t written, dropped, refused;
    uint64_t skipped; /* by a best-effort writer */
    uint64_t cut;     /* that other ranks wrote after one had left */
} step_counts;

typedef struct run_facts {
    uint32_t size;                      /* ranks on all daemons */
    uint32_t ranks, writing, connected; /* here: in all, with steps to come, and with a link */
    bool has_lost_rank;
    uint64_t whole; /* every rank here has ended the steps below this */
    uint64_t end;   /* no step from here on can be whole; UINT64_MAX while all are writing */
    uint64_t kept;  /* steps, whole or not */
    size_t bytes;   /* that those take of the store and its index */
    size_t last_step_bytes;
    step_counts counts;
} run_facts;

typedef struct kept_step {
    uint64_t number;
    double time; /* when its last part came */
    size_t data_bytes;
    part_list parts;
} kept_step;

run *run_create(store *s, uint32_t size);
void run_destroy(run *r);
const run_facts *run_describe(const run *r);

/* `first_step` is above 0 for a rank that wrote the earlier ones elsewhere, or nowhere. */
void run_join(run *r, uint32_t rank, uint64_t first_step);
bool run_has_rank(const run *r, uint32_t rank);
bool run_is_connected(const run *r, uint32_t rank);

/* Whether a rank that is still writing has ended fewer steps than this. */
bool run_lags(const run *r, uint64_t steps);

/* Ends the rank's next step, and takes over its parts. False if the step is refused because its
 * attributes and static variables would take more than their share of the index. */
bool run_end_step(run *r, uint32_t rank, part_list *parts, double now);

/* Ends steps that the rank has given up. */
void run_skip_steps(run *r, uint32_t rank, uint64_t count);

/* The steps that the rank has ended may still come after this, until run_leave. */
void run_disconnect(run *r, uint32_t rank);
void run_leave(run *r, uint32_t rank, bool lost);

/* After the last whole step: whether a rank has cut the run short, and which left first. */
bool run_was_cut_short(const run *r, uint32_t *rank);

/* The first whole step from this number on, and the last below it. NULL if none is kept. Each is
 * valid until the run changes. */
const kept_step *run_step_from(const run *r, uint64_t number);
const kept_step *run_step_below(const run *r, uint64_t number);

void run_remove_step(run *r, uint64_t number, unsigned missed_because);

/* The GSTAGE_MISSED_ bits for the steps from `first` up to `end` that are gone. */
unsigned run_missed_because(const run *r, uint64_t first, uint64_t end);

/* A base is the number, plus 1, of a step whose attributes and static variables a reader has; or 0.
 * This returns the base if they can be brought up to those of `step` by adding some, or else 0. */
uint64_t run_check_base(const run *r, uint64_t step, uint64_t base);

/* Visits the attributes and static variables that apply to a step, and not to a checked base. */
void run_visit_versions(const run *r, uint64_t step, uint64_t base, part_visitor *visit,
                        void *context);

#endif
