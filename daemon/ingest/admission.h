/* Admits a writer's steps to the store: it reserves their memory, and when the store is full it
 * decides whether the writer waits or the step is given up. */
#ifndef DAEMON_INGEST_ADMISSION_H
#define DAEMON_INGEST_ADMISSION_H

#include "daemon/ingest/context.h"
#include "daemon/ingest/queue.h"

typedef struct admission admission;
typedef VECTOR(gstage_extent) extent_list;

typedef struct admission_facts {
    double blocked_since; /* 0 unless the writer is waiting for the store */
    bool was_blocked;     /* at any time */
    char blocked_by[900]; /* the cause that it was last told; empty if it is not waiting */
} admission_facts;

admission *admission_create(const writer_context *writer, const queue *q);
void admission_destroy(admission *a);
const admission_facts *admission_describe(const admission *a);

/* The next three are about the first undispatched item of the queue, and may evict other steps. */

/* Reserves the worst case of the first tiles, and returns for how many there was memory. */
size_t admission_reserve(admission *a, const gstage_tile *tiles, size_t count,
                         extent_list *extents);

/* Returns whether the index is within its budget. */
bool admission_check_index(admission *a);

typedef enum full_outcome { FULL_WAIT, FULL_PART_FAILED } full_outcome;

/* Called when one of those two has failed. */
full_outcome admission_apply_full_policy(admission *a, part *p);

/* Dispatching has made progress, so a writer that was waiting no longer is. */
void admission_unblock(admission *a);

/* Tells the writer and its job that a step is not kept, once for each step. */
void admission_report_refusal(admission *a, uint64_t step, const gstage_error *cause);

/* Fails a part of that step and reports it, unless the part has failed already. */
void admission_refuse(admission *a, part *p, uint64_t step, const gstage_error *cause);

#endif
