#include "daemon/ingest/tile_job.h"

#include "daemon/ingest/slab_job.h"

/* Host jobs are small, to spread over the workers. A GPU's engine says what size it wants. */
enum { HOST_JOB_BYTES = 4 << 20, DOWNLOADED_JOB_BYTES = 256 << 10, JOB_TILES = 256 };

typedef struct tile_job {
    slab_job job;
    const writer_context *writer;
    const queue *queue;
    admission *admission;
    uint64_t step;
    part *part;
    size_t first_tile; /* the number of tiles[0] in the part */
    VECTOR(gstage_tile) tiles;
    extent_list extents;
    gstage_sink sink;
    VECTOR(piece *) landing; /* the pieces that the GPU is still copying to */
} tile_job;

item *tile_job_next_slab(const item *it) {
    item *next = item_next(it);
    bool shares = item_slab(next) && next->key == it->key && next->slab.engine == it->slab.engine &&
                  next->slab.host_encodes == it->slab.host_encodes;
    return shares ? next : NULL;
}

static gstage_tile tile_of(const slab *s, uint64_t number) {
    const slab_info *info = &s->record.info;
    gstage_tile tile =
        tiling_tile(s->data, info->type, (int)info->ndim, info->slab.count, s->record.tile, number);
    tile.codec = s->codec;
    tile.error_bound = s->error_bound;
    tile.relative_bound = s->relative_bound;
    tile.block = info->block_id;
    tile.has_fill = s->has_fill;
    tile.fill = s->fill;
    if (slab_is_only_copied(s)) {
        tile.operation = GSTAGE_OP_COPY;
        put_range_row found = put_ranges_find(&s->put_ranges, number);
        tile.range = found.range;
        tile.moments = found.moments;
    }
    return tile;
}

static void list_tiles(tile_job *job, const item *it) {
    const engine *on = it->slab.engine;
    bool on_gpu = engine_is_gpu(on);
    size_t most = on_gpu                  ? engine_describe(on)->job_size
                  : it->slab.host_encodes ? DOWNLOADED_JOB_BYTES
                                          : HOST_JOB_BYTES;
    size_t cost = 0;
    for (uint64_t number = it->slab.submitted_tiles; job->tiles.count < JOB_TILES;) {
        const slab *s = &it->slab;
        gstage_tile tile = tile_of(s, number);
        tile.sink = &job->sink;
        size_t own = on_gpu ? engine_tile_cost(on, &tile) : gstage_tile_bytes(&tile);
        cost += own;
        if (!job->tiles.count)
            must(VECTOR_RESERVE(&job->tiles, min_u64(s->tile_count - number, most / own)));
        else if (cost > most)
            break;
        must(VECTOR_PUSH(&job->tiles, tile));
        if (++number < s->tile_count)
            continue;
        it = tile_job_next_slab(it);
        if (!it || it->slab.state != SLAB_READY || !slab_has_arrived(&it->slab) ||
            (on_gpu && it->slab.segment != s->segment))
            break;
        number = 0;
    }
}

/* Adds the slabs that the job's tiles are of. Those that it completes are dispatched. */
static void add_slabs(tile_job *job, queue *q) {
    for (size_t added = 0; added < job->tiles.count;) {
        part *p = queue_assign_part(q);
        assert(p == job->part);
        slab *s = &queue_describe(q)->undispatched->slab;
        if (s->state == SLAB_READY)
            s->record.first_tile = job->first_tile + added;
        size_t taken = min_u64(job->tiles.count - added, s->tile_count - s->submitted_tiles);
        s->submitted_tiles += taken;
        added += taken;
        bool is_whole = s->submitted_tiles == s->tile_count;
        slab_job_add(&job->job, s, is_whole ? SLAB_SUBMITTED : SLAB_PARTLY_SUBMITTED);
        if (is_whole)
            queue_mark_dispatched(q);
    }
}

/* The slab that a tile is of, given that of the tile before. */
static slab *slab_of_tile(const tile_job *job, slab *s, size_t index) {
    return job->first_tile + index < s->record.first_tile + s->tile_count ? s : s->next_in_job;
}

static void add_tile(tile_job *job, size_t index, slab *s, piece *home) {
    const gstage_tile *tile = &job->tiles.items[index];
    bool is_in_arena = s->is_published_early && !job->job.has_ended;
    uint64_t number = job->first_tile + index - s->record.first_tile;
    slab_describe_tile(s, number, tile);
    part_set_tile(job->part, job->first_tile + index,
                  (stored_tile){.chunk = tile->chunk,
                                .home = home,
                                .checksum = tile->checksum,
                                .lacks_checksum = !tile->has_checksum,
                                .row = s->rows[number],
                                .element_size = (uint32_t)gstage_type_size(tile->type),
                                .in_arena = is_in_arena ? tile->data : NULL});
}

/* The store gets back at once what compression has saved, even if the chunks have yet to land. */
static void take_chunks(slab_job *done) {
    tile_job *job = (tile_job *)done;
    stream_totals totals = {0};
    slab *s = done->first;
    size_t i = 0;
    VECTOR_EACH (extent, &job->extents) {
        piece *home = part_adopt(job->part, extent);
        if (home && !done->has_ended) {
            piece_begin_landing(home);
            must(VECTOR_PUSH(&job->landing, home));
        }
        for (; !done->base.error.status && i < job->tiles.count; i++) {
            const gstage_tile *tile = &job->tiles.items[i];
            if (tile->chunk < extent->data || tile->chunk >= extent->data + extent->used)
                break;
            s = slab_of_tile(job, s, i);
            add_tile(job, i, s, home);
            totals.raw_bytes += gstage_tile_bytes(tile);
            totals.stored_bytes += tile->chunk_size;
        }
    }
    ledger_add_totals(job->writer->entry, totals);
}

static void finish(slab_job *done) {
    tile_job *job = (tile_job *)done;
    const gstage_error *error = &done->base.error;
    slab *early = NULL;
    SLAB_JOB_EACH (each, done)
        early = !early && each->is_published_early ? each : early;
    VECTOR_EACH (each, &job->landing) {
        if (early && !error->status)
            must(VECTOR_PUSH(&early->landed, *each));
        else
            piece_end_landing(job->writer->shared->store, *each, !error->status);
    }
    if (error->status && job->step < queue_describe(job->queue)->recorded_steps) {
        /* The step has been published. Readers that are in it fail, and later ones miss it. */
        admission_report_refusal(job->admission, job->step, error);
        ledger_refuse_step(job->writer->entry, job->step);
    } else if (error->status) {
        admission_refuse(job->admission, job->part, job->step, error);
    }
    free((void *)job->landing.items);
    free(job->tiles.items);
    free(job->extents.items);
}

bool tile_job_start(const writer_context *writer, queue *q, admission *a, block_range *latest) {
    static const slab_job_kind kind = {take_chunks, finish};
    const queue_facts *queued = queue_describe(q);
    tile_job *job = must_allocate(sizeof *job);
    list_tiles(job, queued->undispatched);
    job->tiles.count = admission_reserve(a, job->tiles.items, job->tiles.count, &job->extents);
    if (!job->tiles.count) {
        free(job->tiles.items);
        free(job);
        return false;
    }
    job->writer = writer;
    job->queue = q;
    job->admission = a;
    job->step = queued->dispatch_step;
    job->part = queued->undispatched->part;
    job->first_tile = part_add_tiles(job->part, job->tiles.count);
    job->sink.extents = job->extents.items;
    add_slabs(job, q);
    encode_job *base = &job->job.base;
    base->copied_from = job->job.first->copied_from;
    base->work = (gstage_job){.tiles = job->tiles.items, .tile_count = job->tiles.count};
    base->latest_block = latest;
    base->extents = job->extents.items;
    base->extent_count = job->extents.count;
    base->is_followed = job->step == queued->writing_step;
    slab_job_start(&job->job, &kind);
    return true;
}
