/* The part that a run's other daemons have in a deal: they hear of the group's progress, and send
 * what they have of the step. */
#ifndef READER_WORKER_ASSEMBLY_H
#define READER_WORKER_ASSEMBLY_H

#include "client/reader/worker/dealers.h"

/* All zero is the start. */
typedef struct assembler {
    map homes; /* for each run, a bit for each of its daemons; several daemons share a bit */
    VECTOR(daemon_report) reports;
} assembler;

void assembler_free(assembler *a);

/* Works on the deal that was just taken from `from`, and returns its fate. With FATE_OPENED the
 * links have the step's parts. It returns FATE_RETURNED if it is interrupted. */
uint32_t assembler_run(assembler *a, dealers *all, dealer *from, deadline *limit,
                       step_agreement *result);

#endif
