/* Jobs that encode the tiles of slabs into the store, and hand the chunks to the slabs' part. */
#ifndef DAEMON_INGEST_TILE_JOB_H
#define DAEMON_INGEST_TILE_JOB_H

#include "daemon/ingest/admission.h"

/* The item after a slab, if that is a slab that can share its kernels; otherwise NULL. */
item *tile_job_next_slab(const item *it);

/* Submits the next tiles of the queue's first undispatched slab, and of those that can share its
 * job. Returns false if the store has no memory for even one tile. `latest` is as an encode_job
 * has it. */
bool tile_job_start(const writer_context *writer, queue *q, admission *a, block_range *latest);

#endif
