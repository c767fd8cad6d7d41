/* Jobs that take the ranges of blocks, to turn relative error bounds into absolute ones. */
#ifndef DAEMON_INGEST_RANGE_SCAN_H
#define DAEMON_INGEST_RANGE_SCAN_H

#include "daemon/ingest/queue.h"

/* The range of as much of a writer's latest block as has been scanned. It starts as all zero. */
typedef struct block_range {
    uint64_t block_id;
    gstage_range range;
} block_range;

/* Scans `first`, which needs a range, together with the step's later slabs that need one and have
 * arrived on the same engine. `latest` must outlive the job. */
void range_scan_start(item *first, block_range *latest);

#endif
