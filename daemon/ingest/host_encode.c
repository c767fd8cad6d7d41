#include "daemon/ingest/host_encode.h"

#include "daemon/ingest/slab_job.h"

/* A step is small if it has at most this much for each worker, which takes a few milliseconds. */
enum { BYTES_PER_WORKER = 1 << 20, MOST_BYTES = 16 << 20 };

/* All copies together may take the store's size divided by this. */
enum { SHARE_OF_STORE = 32 };

/* Slabs that lie this close together are copied in one piece. */
enum { ALIGNMENT = 16, WIDEST_GAP = 4096 };

static slab *kernel_slab(item *it) {
    slab *s = item_slab(it);
    return s && slab_needs_kernel(s) ? s : NULL;
}

void host_encode_choose(const ingest_context *shared, const queue *q) {
    const queue_facts *facts = queue_describe(q);
    if (facts->open_steps || shared->settings->small_steps == SMALL_STEPS_GPU)
        return;
    uint64_t bytes = 0;
    for (item *each = facts->undispatched; each; each = item_next(each))
        bytes += kernel_slab(each) ? slab_bytes(&each->slab) : 0;
    uint64_t workers = (uint64_t)encoder_describe(shared->encoder)->worker_count;
    if (!bytes || bytes > min_u64(workers * BYTES_PER_WORKER, MOST_BYTES))
        return;
    for (item *each = facts->undispatched; each; each = item_next(each)) {
        slab *s = kernel_slab(each);
        if (s)
            s->host_encodes = slab_is_waiting(s);
    }
}

/* If the copy has failed, the GPU gets the slabs after all, and reports what is wrong with it. */
static void move_to_host(slab_job *job) {
    const char *start = job->first->data;
    SLAB_JOB_EACH (each, job) {
        each->host_encodes = !job->base.error.status;
        if (!each->host_encodes)
            continue;
        each->data = job->last->host_copy + (each->data - start);
        each->copied_from = each->engine;
        each->engine = engine_host(each->engine);
    }
}

static bool can_join_download(const slab *last, const slab *next) {
    if (!next || !next->host_encodes || !slab_is_waiting(next) || next->engine != last->engine ||
        next->segment != last->segment)
        return false;
    size_t distance = (size_t)(next->data - last->data);
    return distance % ALIGNMENT == 0 && distance - slab_bytes(last) < WIDEST_GAP &&
           slab_has_arrived(next);
}

bool host_encode_download(ingest_context *shared, item *first) {
    if (!first->slab.host_encodes || !slab_is_on_gpu(&first->slab))
        return false;
    slab *last = &first->slab;
    item *end = item_next(first);
    for (; can_join_download(last, item_slab(end)); end = item_next(end))
        last = &end->slab;
    size_t size = (size_t)(last->data - first->slab.data) + slab_bytes(last);
    assert(size && !last->host_copy);
    if (shared->host_copy_bytes + size > shared->store_capacity / SHARE_OF_STORE ||
        !(last->host_copy = malloc(size))) {
        for (item *each = first; each != end; each = item_next(each))
            each->slab.host_encodes = false;
        return false;
    }
    shared->host_copy_bytes += last->host_copy_size = size;
    slab_job *job = must_allocate(sizeof *job);
    for (item *each = first; each != end; each = item_next(each))
        slab_job_add(job, &each->slab, SLAB_DOWNLOADING);
    job->base.transfer =
        (gstage_transfer){.to = last->host_copy, .from = first->slab.data, .size = size};
    static const slab_job_kind kind = {.take_results = move_to_host};
    slab_job_start(job, &kind);
    return true;
}

void host_encode_free(ingest_context *shared, slab *s) {
    assert(shared->host_copy_bytes >= s->host_copy_size);
    shared->host_copy_bytes -= s->host_copy_size;
    free(s->host_copy);
    s->host_copy = NULL;
    s->host_copy_size = 0;
}
