/* Work on some slabs of one writer: a download, a scan for ranges, or the encoding of tiles. Every
 * such job completes here, which is what moves its slabs on. */
#ifndef DAEMON_INGEST_SLAB_JOB_H
#define DAEMON_INGEST_SLAB_JOB_H

#include "daemon/ingest/slab.h"

typedef struct slab_job slab_job;

typedef struct slab_job_kind {
    /* Takes the job's results as soon as they are known, even after a failure. */
    void (*take_results)(slab_job *job);
    /* Comes at the job's end, and frees what the kind has added to it. It may be NULL. */
    void (*finish)(slab_job *job);
} slab_job_kind;

/* This is the first member of each kind of job, which comes from malloc. */
struct slab_job {
    encode_job base;
    const slab_job_kind *kind;
    slab *first, *last;
    bool is_reading, is_placing;
    bool has_ended;
};

/* Adds a slab, which enters the state `during`. All slabs of a job are on one engine. */
void slab_job_add(slab_job *job, slab *s, slab_state during);

/* Starts `base.transfer` if that is set, and otherwise `base.work`. The job is freed when it has
 * finished, which for a tiny one is before this returns. */
void slab_job_start(slab_job *job, const slab_job_kind *kind);

/* A slab can end one job and begin the next, so the chain is followed only as far as `last`. */
#define SLAB_JOB_EACH(each, job)                                                                   \
    for (slab * (each) = (job)->first; (each);                                                     \
         (each) = (each) == (job)->last ? NULL : (each)->next_in_job)

#endif
