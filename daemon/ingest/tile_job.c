#include "daemon/ingest/tile_job.h"

#include "daemon/ingest/host_encode.h"
#include "daemon/ingest/slab_job.h"

/* Host jobs are small, to spread over the workers. A GPU job is a whole step if it can be, since
 * each burst of kernels costs the simulation two context switches. */
enum {
    HOST_JOB_BYTES = 4 << 20,
    DOWNLOADED_JOB_BYTES = 256 << 10,
    HOST_JOB_TILES = 256,
    GPU_JOB_TILES = 8192
};

typedef struct tile_job {
    slab_job job;
    ledger_writer *entry;
    admission *admission;
    uint64_t step;
    part *part;
    size_t first_tile; /* the number of tiles[0] in the part */
    VECTOR(gstage_tile) tiles;
    extent_list extents;
    gstage_sink sink;
} tile_job;

item *tile_job_next_slab(const item *it) {
    item *next = item_next(it);
    bool shares = item_slab(next) && next->key == it->key && next->slab.engine == it->slab.engine &&
                  next->slab.host_encodes == it->slab.host_encodes;
    return shares ? next : NULL;
}

static void list_tiles(tile_job *job, const queue *q, size_t store_capacity) {
    const item *it = queue_describe(q)->undispatched;
    bool on_gpu = slab_is_on_gpu(&it->slab);
    size_t most_tiles = on_gpu ? GPU_JOB_TILES : HOST_JOB_TILES;
    size_t most_bytes = on_gpu                  ? store_capacity / 4
                        : it->slab.host_encodes ? DOWNLOADED_JOB_BYTES
                                                : HOST_JOB_BYTES;
    size_t bytes = 0;
    for (uint64_t number = it->slab.submitted_tiles;
         job->tiles.count < most_tiles && bytes < most_bytes;) {
        const slab *s = &it->slab;
        const slab_info *info = &s->record.info;
        gstage_tile tile = tiling_tile(s->data, info->type, (int)info->ndim, info->slab.count,
                                       s->record.tile, number);
        tile.sink = &job->sink;
        tile.operation = host_encode_operation(q, s);
        tile.codec = s->codec;
        tile.error_bound = s->error_bound;
        tile.has_fill = s->has_fill;
        tile.fill = s->fill;
        bytes += gstage_tile_bytes(&tile);
        must(VECTOR_PUSH(&job->tiles, tile));
        if (++number < s->tile_count)
            continue;
        it = tile_job_next_slab(it);
        if (!it || it->slab.state != SLAB_READY || !slab_has_arrived(&it->slab))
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

static void take_chunks(slab_job *done) {
    tile_job *job = (tile_job *)done;
    const gstage_error *error = &done->base.error;
    stream_totals totals = {0};
    if (error->status)
        admission_refuse(job->admission, job->part, job->step, error);
    size_t i = 0;
    VECTOR_EACH (extent, &job->extents) {
        piece *home = part_adopt(job->part, extent);
        for (; !error->status && i < job->tiles.count; i++) {
            const gstage_tile *tile = &job->tiles.items[i];
            if (tile->chunk < extent->data || tile->chunk >= extent->data + extent->used)
                break;
            part_set_tile(job->part, job->first_tile + i,
                          (stored_tile){.chunk = tile->chunk,
                                        .home = home,
                                        .checksum = done->base.checksums[i],
                                        .row = tile_row_make(&tile->range, tile->chunk_size),
                                        .element_size = (uint32_t)gstage_type_size(tile->type)});
            totals.raw_bytes += gstage_tile_bytes(tile);
            totals.stored_bytes += tile->chunk_size;
        }
    }
    ledger_add_totals(job->entry, totals);
    free(done->base.checksums);
    free(job->tiles.items);
    free(job->extents.items);
}

bool tile_job_start(const writer_context *writer, queue *q, admission *a) {
    tile_job *job = must_allocate(sizeof *job);
    list_tiles(job, q, writer->shared->store_capacity);
    job->tiles.count = admission_reserve(a, job->tiles.items, job->tiles.count, &job->extents);
    if (!job->tiles.count) {
        free(job->tiles.items);
        free(job);
        return false;
    }
    job->entry = writer->entry;
    job->admission = a;
    job->step = queue_describe(q)->dispatch_step;
    job->part = queue_describe(q)->undispatched->part;
    job->first_tile = part_add_tiles(job->part, job->tiles.count);
    job->sink.extents = job->extents.items;
    add_slabs(job, q);
    job->job.base.copied_from = job->job.first->copied_from;
    job->job.base.checksums = must_allocate(job->tiles.count * sizeof(uint64_t));
    job->job.base.work = (gstage_job){.tiles = job->tiles.items, .tile_count = job->tiles.count};
    slab_job_start(&job->job, take_chunks);
    return true;
}
