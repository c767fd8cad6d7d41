/* Any kernel of the daemon costs the simulation two context switches, 0.3 ms, whereas the copy
 * engines work beside it. So a small step is copied to the host as it is, and encoded there; and of
 * an uncompressed one, the host takes the ranges. A step that comes before the last one is stored
 * stays on the GPU, where such steps share a burst. */
#include "daemon/ingest/ingest.h"

/* A worker needs a few milliseconds for this. */
enum { BYTES_PER_WORKER = 1 << 20, MOST_BYTES = 16 << 20 };

/* Of the store's size: the most that copies may take at once. */
enum { SHARE_OF_STORE = 32 };

/* Slabs that lie this close together are copied in one piece. */
enum { ALIGNMENT = 16, WIDEST_GAP = 4096 };

typedef struct download {
    encode_job job;
    item *first, *last;
} download;

static bool is_on_gpu(const item *each) {
    return each->kind == ITEM_SLAB && each->engine && each->engine->device >= 0;
}

void detour_choose(writer *w) {
    if (w->open_steps || w->owner->settings->small_steps == SMALL_STEPS_GPU)
        return;
    uint64_t bytes = 0;
    for (const item *each = w->undispatched; each; each = each->next)
        bytes += is_on_gpu(each) ? slab_bytes(each) : 0;
    uint64_t workers = (uint64_t)w->owner->encoder->worker_count;
    if (!bytes || bytes > min_u64(workers * BYTES_PER_WORKER, MOST_BYTES))
        return;
    for (item *each = w->undispatched; each; each = each->next)
        each->detours = is_on_gpu(each) && !each->jobs && !each->tiles_given &&
                        each->codec != GSTAGE_CODEC_NONE;
}

/* With a backlog the simulation is waiting anyway, and the CPUs are needed for the readers. */
gstage_operation detour_operation(const writer *w, const item *slab) {
    bool only_copies = slab->codec == GSTAGE_CODEC_NONE && is_on_gpu(slab) && w->open_steps <= 1;
    return only_copies ? GSTAGE_OP_COPY : GSTAGE_OP_ENCODE;
}

/* If the copy has failed, the GPU gets the slabs after all, and reports what is wrong with it. */
static void download_finished(encode_job *done) {
    download *d = (download *)done;
    const char *start = d->first->data;
    for (item *each = d->first; each != d->last->next; each = each->next) {
        each->jobs--;
        each->readers--;
        each->detours = !done->error.status;
        if (!each->detours)
            continue;
        each->data = d->last->copy + (each->data - start);
        each->copied_from = each->engine;
        each->engine = &done->owner->engines[0];
    }
    free(d);
}

static bool is_followed_closely(const item *slab) {
    const item *next = slab->next;
    if (!next || !next->detours || next->segment != slab->segment)
        return false;
    size_t distance = (size_t)(next->data - slab->data);
    return distance % ALIGNMENT == 0 && distance - slab_bytes(slab) < WIDEST_GAP;
}

bool detour_start(writer *w, item *first) {
    if (!first->detours || !is_on_gpu(first))
        return false;
    ingest *in = w->owner;
    item *last = first;
    while (is_followed_closely(last) && slab_is_ready(w, last->next))
        last = last->next;
    size_t size = (size_t)(last->data - first->data) + slab_bytes(last);
    bool fits = size && in->copied_bytes + size <= in->store_capacity / SHARE_OF_STORE &&
                (last->copy = malloc(size));
    for (item *each = first; each != last->next; each = each->next) {
        each->detours = fits;
        each->jobs += fits;
        each->readers += fits;
    }
    if (!fits)
        return false;
    in->copied_bytes += last->copy_size = size;
    download *d = must_allocate(sizeof *d);
    *d = (download){{.engine = first->engine, .finished = download_finished}, first, last};
    d->job.transfer = (gstage_transfer){.to = last->copy, .from = first->data, .size = size};
    encoder_download(in->encoder, &d->job);
    return true;
}
