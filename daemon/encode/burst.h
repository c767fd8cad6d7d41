/* The first stage of a GPU's jobs. Each burst of kernels costs the simulation two context switches,
 * however small it is, so all waiting jobs share one as far as the scratch memory goes. */
#ifndef DAEMON_ENCODE_BURST_H
#define DAEMON_ENCODE_BURST_H

#include "daemon/encode/job.h"

typedef struct burst {
    task task;
    engine *engine;
    job_list jobs;
    gstage_job work;
    gstage_error failure; /* if the GPU has failed, so that the host has taken over */
} burst;

/* The scratch memory that a burst takes for tiles that need this much. */
size_t burst_demand(size_t scratch_bytes);

/* Takes jobs from the front of `waiting`, which needs `scratch_bytes` in all. Returns NULL if they
 * should wait for chunks to leave the scratch memory. */
burst *burst_gather(job_list *waiting, size_t scratch_bytes, const scratch *memory, int device);

/* Runs on the GPU's thread. After a failure, the jobs' chunks are in their sinks already. */
void burst_run(burst *b, const backend *gpus, const backend *host);

/* Has each job hold the scratch memory that its chunks lie in. */
void burst_keep_chunks(burst *b, scratch *memory);

/* Its jobs have been taken out. */
void burst_destroy(burst *b);

#endif
