/* A round lasts until as many streams have ended as the worker expects. Each daemon knows only of
 * the runs that it deals, so the worker adds them up. */
#ifndef READER_WORKER_ROUND_H
#define READER_WORKER_ROUND_H

#include "client/reader/worker/dealers.h"
#include "client/reader/worker/tally.h"

typedef struct work_round {
    uint64_t expect; /* or 0 */
    stream_tally tally;
    bool knows_unfinished; /* that count of the tally is as of the last refresh */
    uint64_t keeper;   /* the id of the daemon that keeps the outcomes of those that have gone */
    size_t kept_bytes; /* of those */
} work_round;

/* When the last round of this group was over in this process; or else when the process began. */
double round_find_start(const char *group);

/* Asks all daemons for their news, at the end of a wait. False if interrupted. */
bool round_refresh(work_round *r, dealers *all, deadline *limit);

/* Takes in what the daemons have said. That may put new questions to them. Returns GSTAGE_OK while
 * the round goes on, GSTAGE_END_OF_STREAM once the next has begun, or GSTAGE_INTERRUPTED. */
gstage_status round_review(work_round *r, dealers *all, deadline *limit);

#endif
