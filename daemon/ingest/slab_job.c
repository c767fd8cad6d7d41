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

static void end_placing(encode_job *base) {
    slab_job *job = (slab_job *)base;
    assert(job->is_placing);
    job->is_placing = false;
    job->kind->take_results(job);
    SLAB_JOB_EACH (each, job)
        slab_end_placing(each);
}

static void finish(encode_job *base) {
    slab_job *job = (slab_job *)base;
    job->has_ended = true;
    if (job->is_placing)
        end_placing(base);
    if (job->kind->finish)
        job->kind->finish(job);
    if (job->is_reading)
        end_reading(base);
    SLAB_JOB_EACH (each, job)
        slab_end_job(each);
    free(job);
}

void slab_job_start(slab_job *job, const slab_job_kind *kind) {
    assert(job->first);
    job->is_reading = job->is_placing = true;
    job->kind = kind;
    job->base.placed = end_placing;
    job->base.consumed = end_reading;
    job->base.finished = finish;
    if (job->base.transfer.size)
        engine_download(&job->base);
    else
        engine_submit(&job->base);
}
