#include "daemon/ingest/slab_job.h"

void slab_job_add(slab_job *job, slab *s, slab_state during) {
    assert(!job->first || s->engine == job->base.engine);
    if (job->first)
        job->last->next_in_job = s;
    else
        job->first = s;
    job->last = s;
    job->base.engine = s->engine;
    slab_begin_job(s, during);
}

static void end_reading(encode_job *base) {
    slab_job *job = (slab_job *)base;
    assert(job->is_reading);
    job->is_reading = false;
    SLAB_JOB_EACH (each, job)
        slab_end_reading(each);
}

static void finish(encode_job *base) {
    slab_job *job = (slab_job *)base;
    if (job->is_reading) /* A download reads to its very end. */
        end_reading(base);
    job->take_results(job);
    SLAB_JOB_EACH (each, job)
        slab_end_job(each);
    free(job);
}

void slab_job_start(slab_job *job, void (*take_results)(slab_job *job)) {
    assert(job->first);
    job->is_reading = true;
    job->take_results = take_results;
    job->base.consumed = end_reading;
    job->base.finished = finish;
    if (job->base.transfer.size)
        engine_download(&job->base);
    else
        engine_submit(&job->base);
}
