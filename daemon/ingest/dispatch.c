/* Makes jobs for the engines out of a writer's slabs, and hands their chunks to the step's parts.
 */
#include "daemon/ingest/ingest.h"

/* Host jobs are small, to spread over the workers. A GPU job is a whole step if it can be, since
 * each burst of kernels costs the simulation two context switches. */
enum {
    HOST_JOB_BYTES = 4 << 20,
    DETOUR_JOB_BYTES = 256 << 10,
    HOST_JOB_TILES = 256,
    GPU_JOB_TILES = 8192
};

/* How long the GPU of a writer that is gone gets to finish its copies. */
#define GRACE_SECONDS 1.0

typedef struct slab_job {
    encode_job job;
    writer *writer;
    part *part;
    item *first, *last;
    size_t first_tile;
    VECTOR(gstage_tile) tiles;
    extent_list extents;
    gstage_sink sink;
} slab_job;

static void job_free(slab_job *job) {
    free(job->job.checksums);
    free(job->tiles.items);
    free(job->extents.items);
    free(job);
}

static void job_consumed(encode_job *done) {
    const slab_job *job = (slab_job *)done;
    for (item *each = job->first; each != job->last->next; each = each->next)
        each->readers--;
}

static void job_finished(encode_job *done) {
    slab_job *job = (slab_job *)done;
    stream_totals totals = {0};
    if (done->error.status)
        room_refuse(job->writer, job->part, &done->error);
    size_t i = 0;
    VECTOR_EACH (extent, &job->extents) {
        piece *home = part_adopt(job->part, extent);
        for (; !done->error.status && i < job->tiles.count; i++) {
            const gstage_tile *tile = &job->tiles.items[i];
            if (tile->chunk < extent->data || tile->chunk >= extent->data + extent->used)
                break;
            part_set_tile(job->part, job->first_tile + i,
                          (stored_tile){tile->chunk, home, done->checksums[i],
                                        tile_row_make(&tile->range, tile->chunk_size),
                                        (uint32_t)gstage_type_size(tile->type)});
            totals.raw_bytes += gstage_tile_bytes(tile);
            totals.stored_bytes += tile->chunk_size;
        }
    }
    ledger_add_totals(job->writer->entry, totals);
    for (item *each = job->first; each != job->last->next; each = each->next)
        each->jobs--;
    job_free(job);
}

static part *part_for(writer *w, const item *next) {
    part *p = next->key ? map_get(&w->parts_by_key, next->key) : w->own_part;
    if (p)
        return p;
    persistent_name name = {next->record.info.name, next->attribute};
    p = part_create(w->owner->store, w->rank, next->key ? &name : NULL);
    must(VECTOR_PUSH(&w->parts, p) && (!next->key || map_put(&w->parts_by_key, next->key, p)));
    if (!next->key)
        w->own_part = p;
    return p;
}

static bool shares_job(const item *slab, const item *next) {
    return next && next->kind == ITEM_SLAB && next->key == slab->key &&
           next->engine == slab->engine && next->detours == slab->detours;
}

/* A GPU's job waits for all of its slabs; a host job takes those that are there, and a survey
 * those of a block. */
static bool can_start(const writer *w, const item *slab) {
    for (; slab_is_ready(w, slab); slab = slab->next)
        if (!shares_job(slab, slab->next) ||
            (slab->engine->device < 0 &&
             (slab->relative_bound <= 0 ||
              slab->next->record.info.block_id != slab->record.info.block_id)))
            return true;
    return false;
}

static void list_tiles(const writer *w, const item *slab, slab_job *job) {
    bool on_host = slab->engine->device < 0;
    size_t most_tiles = on_host ? HOST_JOB_TILES : GPU_JOB_TILES;
    size_t most_bytes = !on_host        ? w->owner->store_capacity / 4
                        : slab->detours ? DETOUR_JOB_BYTES
                                        : HOST_JOB_BYTES;
    size_t bytes = 0;
    for (uint64_t number = slab->tiles_given;
         job->tiles.count < most_tiles && bytes < most_bytes;) {
        const slab_info *info = &slab->record.info;
        gstage_tile tile = tiling_tile(slab->data, info->type, (int)info->ndim, info->slab.count,
                                       slab->record.tile, number);
        tile.sink = &job->sink;
        tile.operation = detour_operation(w, slab);
        tile.codec = slab->codec;
        tile.error_bound = slab->error_bound;
        tile.has_fill = slab->has_fill;
        tile.fill = slab->fill;
        bytes += gstage_tile_bytes(&tile);
        must(VECTOR_PUSH(&job->tiles, tile));
        if (++number < slab->tile_count)
            continue;
        if (!shares_job(slab, slab->next) || !slab_is_ready(w, slab->next) ||
            slab->next->relative_bound > 0)
            break;
        slab = slab->next;
        number = 0;
    }
}

static void submit(writer *w, part *p, slab_job *job) {
    job->writer = w;
    job->part = p;
    job->first = w->undispatched;
    job->first_tile = part_add_tiles(p, job->tiles.count);
    for (size_t left = job->tiles.count; left;) {
        item *slab = job->last = w->undispatched;
        size_t taken = min_u64(left, slab->tile_count - slab->tiles_given);
        if (!slab->tiles_given)
            slab->record.first_tile = job->first_tile + job->tiles.count - left;
        slab->part = p;
        slab->jobs++;
        slab->readers++;
        slab->tiles_given += taken;
        left -= taken;
        if (slab->tiles_given == slab->tile_count)
            w->undispatched = slab->next;
    }
    job->job.engine = job->first->engine;
    job->job.copied_from = job->first->copied_from;
    job->job.consumed = job_consumed;
    job->job.finished = job_finished;
    job->job.checksums = must_allocate(job->tiles.count * sizeof(uint64_t));
    job->sink.extents = job->extents.items;
    job->job.work = (gstage_job){.tiles = job->tiles.items, .tile_count = job->tiles.count};
    encoder_submit(w->owner->encoder, &job->job);
}

/* Each of the following returns true if it made headway. */

static bool dispatch_tiles(writer *w, item *slab, part *p) {
    if (engine_is_busy(slab->engine))
        return false;
    if ((slab->jobs && !slab->tiles_given) || detour_start(w, slab))
        return false;
    if (slab->relative_bound > 0) {
        bounds_survey(w, slab);
        return !slab->jobs; /* A tiny survey is finished on return. */
    }
    if (!room_for_index(w))
        return room_is_out(w, p);
    slab_job *job = must_allocate(sizeof *job);
    list_tiles(w, slab, job);
    job->tiles.count = room_reserve(w, job->tiles.items, job->tiles.count, &job->extents);
    if (!job->tiles.count) {
        job_free(job);
        return room_is_out(w, p);
    }
    submit(w, p, job);
    return true;
}

/* The data of a writer that is gone may never come. Nothing from there on is kept. */
static bool abandon(writer *w) {
    if (w->link || clock_now() < w->gone_at + GRACE_SECONDS)
        return false;
    for (item *each = w->undispatched; each; each = each->next)
        each->kind = ITEM_DISCARDED;
    w->closed = false;
    return true;
}

static bool dispatch_next(writer *w) {
    item *next = w->undispatched;
    if (next->kind == ITEM_DISCARDED || next->kind == ITEM_SKIP) {
        w->step += next->kind == ITEM_SKIP ? next->skipped : 0;
        next->part = NULL;
        w->undispatched = next->next;
        return true;
    }
    if (next->segment && !can_start(w, next)) {
        w->owner->awaits_flags = true;
        return abandon(w);
    }
    part *p = part_for(w, next);
    const part_facts *facts = part_describe(p);
    /* This rank may have cancelled the step, or another may have left before it. */
    if (next->cancelled || w->step >= ledger_writer_end(w->entry))
        part_fail(p, GSTAGE_MISSED_CANCELLED);
    if (!facts->missed_because && next->segment)
        return dispatch_tiles(w, next, p);
    /* Empty steps must check the index budget too, or they pile up without limit. */
    bool has_room = next->kind == ITEM_END_STEP && (facts->tile_count || facts->records.size);
    if (!facts->missed_because && !has_room && !room_for_index(w))
        return room_is_out(w, p);
    if (next->kind == ITEM_END_STEP) {
        next->parts = w->parts;
        w->parts = (part_list){0};
        w->own_part = NULL;
        map_clear(&w->parts_by_key);
        w->step++;
    }
    next->part = p;
    w->undispatched = next->next;
    return true;
}

void writer_dispatch(writer *w) {
    while (w->undispatched && dispatch_next(w))
        if (w->blocked_since > 0 || w->blocked_by[0])
            room_set_blocked(w, "");
}
