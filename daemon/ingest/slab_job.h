/* Work on some slabs of one writer: a download, a scan for ranges, or the encoding of tiles. Every
 * such job completes here, which is what moves its slabs on. */
#ifndef DAEMON_INGEST_SLAB_JOB_H
#define DAEMON_INGEST_SLAB_JOB_H

#include "daemon/ingest/slab.h"

/* This is the first member of each kind of job, which comes from malloc. */
typedef struct slab_job {
    encode_job base;
    slab *first, *last;
    bool is_reading;
    /* Takes the job's results, even after a failure, and frees what the kind has added to it. */
    void (*take_results)(struct slab_job *job);
} slab_job;

/* Adds a slab, which enters the state `during`. All slabs of a job are on one engine. */
void slab_job_add(slab_job *job, slab *s, slab_state during);

/* Starts `base.transfer` if that is set, and otherwise `base.work`. The job is freed when it has
 * finished, which for a tiny one is before this returns. */
void slab_job_start(slab_job *job, void (*take_results)(slab_job *job));

/* A slab can end one job and begin the next, so the chain is followed only as far as `last`. */
#define SLAB_JOB_EACH(each, job)                                                                   \
    for (slab * (each) = (job)->first; (each);                                                     \
         (each) = (each) == (job)->last ? NULL : (each)->next_in_job)

#endif
