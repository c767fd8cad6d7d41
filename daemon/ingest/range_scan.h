/* Jobs that take the ranges of blocks, to turn relative error bounds into absolute ones. They
 * are for blocks with ghost cells, and for engines that cannot do so while they encode. */
#ifndef DAEMON_INGEST_RANGE_SCAN_H
#define DAEMON_INGEST_RANGE_SCAN_H

#include "daemon/ingest/queue.h"

/* Scans `first`, which needs a range, together with the step's later slabs that need one and have
 * arrived on the same engine. `latest` must outlive the job. */
void range_scan_start(item *first, block_range *latest);

#endif
