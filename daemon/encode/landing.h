/* The second stage of a GPU's jobs: their chunks get places in the store, and are fetched there. */
#ifndef DAEMON_ENCODE_LANDING_H
#define DAEMON_ENCODE_LANDING_H

#include "daemon/encode/job.h"

/* Jobs that are fetched together. */
typedef struct landing {
    task task;
    engine *engine;
    job_list jobs;
    VECTOR(gstage_transfer) transfers;
    size_t bytes;
    gstage_error failure;
} landing;

landing *landing_create(void);
void landing_destroy(landing *l);

/* Gives each chunk of the job its place in the sink. Compressed ones have been made on the GPU. */
void landing_add(landing *l, encode_job *job);

/* Brings the chunks to their places. It is for a thread other than the loop's. */
void landing_run(landing *l, const backend *b, int device);

#endif
