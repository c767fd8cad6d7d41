#include "daemon/ingest/dispatch.h"

#include "daemon/ingest/host_encode.h"
#include "daemon/ingest/range_scan.h"
#include "daemon/ingest/tile_job.h"

/* Encoding this much takes about as long as the context switches of its burst. */
enum { EARLY_BURST_BYTES = 192 << 20 };

struct dispatcher {
    const writer_context *writer;
    queue *queue;
    admission *admission;
    uint64_t arrived_sequence; /* no slab up to this one has to wait for bytes */
    block_range scanned_block;
    block_range encoded_blocks[GSTAGE_MAX_DEVICES]; /* for GPUs that find bounds themselves */
};

typedef enum outcome {
    PROGRESSED,
    WAITS,           /* for a job, or for memory in the store */
    WAITS_FOR_BYTES, /* of a slab */
} outcome;

dispatcher *dispatcher_create(const writer_context *writer, queue *q, admission *a) {
    dispatcher *d = must_allocate(sizeof *d);
    *d = (dispatcher){.writer = writer, .queue = q, .admission = a};
    return d;
}

void dispatcher_destroy(dispatcher *d) {
    free(d);
}

/* Whether the slabs have arrived that the next job must have. Kernels wait for all that can share
 * their burst, and a scan on the host for those of one block. Any other job takes what is there.
 * In the middle of a step, the writer is probably waiting for its arena. A burst then starts early,
 * so that one part of the arena is filled again while another is being encoded. */
static bool job_has_arrived(dispatcher *d, const item *it) {
    const queue_facts *queued = queue_describe(d->queue);
    bool is_in_step = queued->dispatch_step == queued->writing_step;
    uint64_t bytes = 0;
    if (it->sequence <= d->arrived_sequence)
        return true;
    for (const item *next; slab_has_arrived(&it->slab); it = next) {
        const slab *s = &it->slab;
        bytes += slab_bytes(s);
        next = tile_job_next_slab(it);
        bool is_scanned = s->state == SLAB_NEEDS_RANGE || s->state == SLAB_SCANNING;
        bool needs_next =
            next &&
            (is_scanned
                 ? slab_is_on_gpu(s) || next->slab.record.info.block_id == s->record.info.block_id
                 : slab_needs_kernel(s) && !(is_in_step && bytes >= EARLY_BURST_BYTES));
        if (!needs_next) {
            d->arrived_sequence = it->sequence;
            return true;
        }
    }
    return false;
}

static outcome on_full_store(dispatcher *d, part *p) {
    return admission_apply_full_policy(d->admission, p) == FULL_WAIT ? WAITS : PROGRESSED;
}

/* Starts the next job that a slab needs. */
static outcome start_job(dispatcher *d, item *it) {
    ingest_context *shared = d->writer->shared;
    const slab *s = &it->slab;
    if (engine_is_busy(s->engine) || s->state == SLAB_SCANNING || s->state == SLAB_DOWNLOADING ||
        host_encode_download(shared, it))
        return WAITS;
    if (s->state == SLAB_NEEDS_RANGE) {
        range_scan_start(it, &d->scanned_block);
        return s->state == SLAB_READY ? PROGRESSED : WAITS; /* A tiny scan has finished already. */
    }
    assert(s->state == SLAB_READY || s->state == SLAB_PARTLY_SUBMITTED);
    int device = engine_describe(s->engine)->device;
    block_range *latest = device < 0 ? NULL : &d->encoded_blocks[device];
    if (admission_check_index(d->admission) &&
        tile_job_start(d->writer, d->queue, d->admission, latest))
        return PROGRESSED;
    return on_full_store(d, it->part);
}

static outcome dispatch_item(dispatcher *d, item *it) {
    if (it->discarded || it->kind == ITEM_SKIP) {
        queue_mark_dispatched(d->queue);
        return PROGRESSED;
    }
    slab *s = item_slab(it);
    if (s && s->engine && !job_has_arrived(d, it))
        return WAITS_FOR_BYTES;
    part *p = queue_assign_part(d->queue);
    const part_facts *facts = part_describe(p);
    bool ends_step = it->kind == ITEM_END_STEP;
    /* This rank may have cancelled the step, or another may have left before it. */
    if ((ends_step && it->end_step.cancelled) ||
        queue_describe(d->queue)->dispatch_step >= ledger_writer_end(d->writer->entry))
        part_fail(p, GSTAGE_MISSED_CANCELLED);
    if (!facts->missed_because) {
        if (s && s->engine)
            return start_job(d, it);
        /* Empty steps must check the index budget too, or they pile up without limit. */
        bool was_admitted = ends_step && (facts->tile_count || facts->records.size);
        if (!was_admitted && !admission_check_index(d->admission))
            return on_full_store(d, p);
    }
    if (s) /* Either it has no tiles to submit, or its part has failed. */
        slab_set_state(s, facts->missed_because ? SLAB_DROPPED : SLAB_SUBMITTED);
    queue_mark_dispatched(d->queue);
    return PROGRESSED;
}

bool dispatcher_run(dispatcher *d) {
    for (item *next; (next = queue_describe(d->queue)->undispatched);) {
        outcome result = dispatch_item(d, next);
        if (result != PROGRESSED)
            return result == WAITS_FOR_BYTES;
        admission_unblock(d->admission);
    }
    return false;
}
