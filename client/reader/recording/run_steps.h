/* Which steps of a recorded run are whole, and how the run has ended. This does no I/O. */
#ifndef READER_RECORDING_RUN_STEPS_H
#define READER_RECORDING_RUN_STEPS_H

#include "client/reader/recording/matching.h"

#define NO_STEP UINT64_MAX

/* Whether a share has a part in that step. A rank's later share goes before its earlier one. */
bool run_takes_share(const matched_run *run, size_t index, uint64_t number);

/* The first whole step from `first` on, and the last, of the multiples of `every`; or NO_STEP. */
uint64_t run_first_step(const matched_run *run, uint64_t first, uint64_t every);
uint64_t run_last_step(const matched_run *run, uint64_t first, uint64_t every);

/* The GSTAGE_MISSED_ bits for the steps from `first` up to `end` that are not whole. */
unsigned run_gap_causes(const matched_run *run, uint64_t first, uint64_t end);

/* The first share whose journal is damaged, or NULL. */
const run_share *run_damaged_share(const matched_run *run);

typedef enum run_outcome {
    RUN_GOES_ON,
    RUN_CLOSED,
    RUN_RANK_LOST,
    RUN_DAEMON_LOST,
    RUN_LACKS_RANKS, /* they may yet come */
    RUN_AMBIGUOUS,
} run_outcome;

typedef struct run_end {
    run_outcome outcome;
    uint64_t steps;         /* that it has had, whole or not */
    const run_share *cause; /* of a loss */
} run_end;

run_end run_find_end(const matched_run *run);

/* Says why a run that has not closed has no more steps. */
phrase run_explain_end(const matched_run *run, const run_end *end);

typedef struct step_range {
    uint64_t first, end;
} step_range;

/* The next stretch of whole steps from this number on. It is empty if there is none. */
step_range run_next_range(const matched_run *run, uint64_t first);

#endif
