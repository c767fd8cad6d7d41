/* What one daemon has of a run: the ranks that came here, and their steps as they become whole. It
 * knows nothing of readers.
 *
 * A step that is kept is in memory, on the disk, or both. Of one that is only on the disk the run
 * has just the number. If a rank adds to it later, only that rank's part is in memory. */
#ifndef DAEMON_RUN_H
#define DAEMON_RUN_H

#include "daemon/store/step_set.h"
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
    uint32_t awaited;                   /* of those writing, the ones that are to come back */
    bool has_lost_rank;
    uint64_t whole; /* every rank here has ended the steps below this */
    uint64_t end;   /* no step from here on can be whole; UINT64_MAX while all are writing */
    uint64_t kept;  /* steps, whole or not */
    uint64_t in_memory, on_disk; /* of those */
    size_t bytes;                /* that they take of the store and its index */
    size_t last_step_bytes;
    step_counts counts;
} run_facts;

/* A step that is in memory. */
typedef struct kept_step {
    uint64_t number;
    double time; /* when its last part came */
    part_list parts;
} kept_step;

typedef enum member_state { MEMBER_WRITING, MEMBER_CLOSED, MEMBER_LOST } member_state;

/* A rank that came to this daemon, or to an earlier one whose steps are on the disk. */
typedef struct member_facts {
    uint32_t rank;
    uint32_t state; /* a member_state */
    bool connected;
    bool is_restored; /* it has not come to this daemon itself */
    uint64_t ended;   /* steps */
} member_facts;

run *run_create(store *s, uint32_t size);
void run_destroy(run *r);
const run_facts *run_describe(const run *r);

/* `first_step` is above 0 for a rank that wrote the earlier ones elsewhere, or nowhere. The rank
 * is new, or restored. */
void run_join(run *r, uint32_t rank, uint64_t first_step);
const member_facts *run_find_member(const run *r, uint32_t rank); /* or NULL */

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

/* The first whole step that is kept from this number on, and the last below it; or NO_STEP. */
uint64_t run_step_from(const run *r, uint64_t number);
uint64_t run_step_below(const run *r, uint64_t number);

/* The number of whole steps that are kept from this one on. */
uint64_t run_count_steps(const run *r, uint64_t first);

/* A step that is in memory, whole or not: the one with this number, or the first from it on. NULL
 * if there is none. Each is valid until the run changes. */
const kept_step *run_in_memory(const run *r, uint64_t number);
const kept_step *run_in_memory_from(const run *r, uint64_t number);

void run_remove_step(run *r, uint64_t number, unsigned missed_because);

/* The GSTAGE_MISSED_ bits for the steps from `first` up to `end` that are gone. */
unsigned run_missed_because(const run *r, uint64_t first, uint64_t end);

/* The disk. These are the steps of which at least one rank's part is saved. */
const step_set *run_steps_on_disk(const run *r);

/* Some of the parts of a step that is in memory have been marked as saved. */
void run_mark_on_disk(run *r, uint64_t number);

/* Whether all that has come of a kept step is on the disk. */
bool run_is_saved(const run *r, uint64_t number);

/* Frees the memory of a step that is saved, or only the chunks that are on the disk. The second
 * returns false if there are none in memory. */
void run_unload_step(run *r, uint64_t number);
bool run_displace_step(run *r, uint64_t number);

/* Leaves a step in memory alone. False, with nothing changed, if it cannot do without the disk. */
bool run_forget_disk(run *r, uint64_t number);

/* Adds ranks that an earlier daemon had, and the steps that it has saved of them. */
void run_restore(run *r, const member_facts *ranks, size_t count, const step_set *saved);

/* Writes why steps are gone; or reads that, and adds it to what is known. */
void run_wire_gaps(run *r, wire *w);

/* A base is the number, plus 1, of a step whose attributes and static variables a reader has; or 0.
 * This returns the base if they can be brought up to those of `step` by adding some, or else 0. */
uint64_t run_check_base(const run *r, uint64_t step, uint64_t base);

/* Visits the attributes and static variables that apply to a step, and not to a checked base. The
 * step is in memory, and so are the parts of the ranks whose versions are visited. */
void run_visit_versions(const run *r, uint64_t step, uint64_t base, part_visitor *visit,
                        void *context);

#endif
