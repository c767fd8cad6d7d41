/* Counting the streams that have ended, from what the daemons say of their runs. It does no I/O. */
#ifndef READER_WORKER_TALLY_H
#define READER_WORKER_TALLY_H

#include "common/wire/work.h"

/* All zero is an empty one. It points into the bytes that were added. */
typedef VECTOR(work_outcome) outcome_list;

typedef struct stream_tally {
    uint64_t ended, unfinished; /* streams */
    uint64_t old;               /* streams of which earlier workers had finished a whole run */
    uint64_t cut_short;         /* of those that have ended: no run of theirs was closed */
    name_buffer first_cut_short;
    uint64_t missed; /* steps, at the ends of runs */
    unsigned missed_because;
} stream_tally;

/* Adds any number of work_outcome, up to the first that is malformed. False if memory ran out. */
bool outcomes_add(outcome_list *list, const buffer *bytes);

/* A stream has ended if all of its runs have. This sorts the list. */
stream_tally outcomes_count(outcome_list *list);

#endif
