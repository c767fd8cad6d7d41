#include "daemon/encode/burst.h"

#include "common/wire/index.h"
#include "daemon/encode/host_fallback.h"

#include <math.h>

/* Packing takes one kernel for each margin's worth of tiles. */
enum { PACKING_KERNELS = 16 };

/* Jobs wait for this share of the scratch memory, so that a slow bus does not break them up into
 * many small bursts. */
enum { LEAST_SHARE = 8 };

static size_t margin_for(size_t scratch_bytes) {
    return max_u64(gstage_chunk_room(scratch_bytes / PACKING_KERNELS),
                   gstage_chunk_bound(GSTAGE_TILE_BYTES));
}

size_t burst_demand(size_t scratch_bytes) {
    return scratch_bytes ? scratch_bytes + margin_for(scratch_bytes) : 0;
}

/* Packing costs a pass over the chunks. It pays if more tiles need the room, or if chunks are so
 * small that a copy for each would leave the bus idle. */
static bool wants_packing(const encode_job *job) {
    EACH_TILE (tile, job)
        if (gstage_tile_codec(tile) == GSTAGE_CODEC_BOUNDED)
            return true;
    return job->is_followed;
}

burst *burst_gather(job_list *waiting, size_t scratch_bytes, const scratch *memory, int device) {
    size_t demand = burst_demand(scratch_bytes);
    gstage_extent room = scratch_find_room(memory, demand);
    size_t first = STAILQ_FIRST(waiting)->scratch_bytes;
    if (!scratch_is_empty(memory) &&
        room.size < max_u64(first, min_u64(demand, scratch_size(memory) / LEAST_SHARE)))
        return NULL;
    burst *b = must_allocate(sizeof *b);
    STAILQ_INIT(&b->jobs);
    size_t taken = 0;
    size_t tiles = 0;
    bool packs = false;
    for (encode_job *job; (job = STAILQ_FIRST(waiting));) {
        if (tiles && (tiles + job->work.tile_count > GSTAGE_JOB_TILES ||
                      burst_demand(taken + job->scratch_bytes) > room.size))
            break;
        taken += job->scratch_bytes;
        tiles += job->work.tile_count;
        packs = packs || wants_packing(job);
        STAILQ_REMOVE_HEAD(waiting, link);
        STAILQ_INSERT_TAIL(&b->jobs, job, link);
    }
    packs = (packs || !STAILQ_EMPTY(waiting)) && taken && burst_demand(taken) <= room.size;
    b->work = (gstage_job){.device = device,
                           .tiles = must_allocate(tiles * sizeof(gstage_tile)),
                           .scratch = room.data,
                           .margin = packs ? margin_for(taken) : 0};
    if (taken > room.size)
        error_format(&b->failure, GSTAGE_SYSTEM_ERROR, 0, "the GPU has no memory for encoding");
    return b;
}

/* The GPU's tiles are copies of those of the jobs. Blocks get numbers that differ between writers.
 */
static void list_tiles(burst *b) {
    const block_range *last_writer = NULL;
    uint64_t last_block = 0;
    uint64_t blocks = 0;
    const encode_job *job;
    STAILQ_FOREACH (job, &b->jobs, link) {
        EACH_TILE (given, job) {
            if (given->operation == GSTAGE_OP_COPY)
                continue;
            gstage_tile *tile = &b->work.tiles[b->work.tile_count++];
            *tile = *given;
            if (tile->operation == GSTAGE_OP_ENCODE && tile->codec == GSTAGE_CODEC_NONE)
                tile->operation = GSTAGE_OP_RANGE;
            blocks += job->latest_block != last_writer || given->block != last_block;
            last_writer = job->latest_block;
            last_block = given->block;
            tile->block = blocks;
            if (job->latest_block && job->latest_block->block_id == given->block)
                tile->block_range = job->latest_block->range;
        }
    }
}

/* A block that takes several bursts gets the range of all of it that has come so far. */
static void widen_block_range(block_range *latest, const gstage_tile *tile) {
    if (latest->block_id != tile->block)
        *latest = (block_range){.block_id = tile->block};
    if (isfinite(tile->range.min.f) && isfinite(tile->range.max.f))
        range_merge(tile->type, &latest->range, &tile->range);
}

static void take_results(const burst *b) {
    const gstage_tile *done = b->work.tiles;
    const encode_job *job;
    STAILQ_FOREACH (job, &b->jobs, link) {
        EACH_TILE (tile, job) {
            if (tile->operation == GSTAGE_OP_COPY)
                continue;
            gstage_tile given = *tile;
            *tile = *done++;
            tile->operation = given.operation;
            tile->block = given.block;
            if (given.relative_bound > 0)
                widen_block_range(job->latest_block, tile);
        }
    }
}

void burst_run(burst *b, const backend *gpus, const backend *host) {
    if (!b->failure.status) {
        list_tiles(b);
        b->failure.status = gpus->api->encode(gpus->state, &b->work, &b->failure);
    }
    if (!b->failure.status) {
        take_results(b);
        return;
    }
    encode_job *job;
    STAILQ_FOREACH (job, &b->jobs, link)
        job->error.status = host_fallback_encode(gpus, host, &job->work, &job->error);
}

void burst_keep_chunks(burst *b, scratch *memory) {
    encode_job *job;
    STAILQ_FOREACH (job, &b->jobs, link) {
        const uint8_t *start = NULL;
        const uint8_t *end = NULL;
        EACH_TILE (tile, job) {
            if (gstage_tile_codec(tile) == GSTAGE_CODEC_NONE)
                continue;
            assert(tile->chunk_size <= gstage_chunk_bound(gstage_tile_bytes(tile)));
            start = start ? start : tile->chunk;
            end = tile->chunk + tile->chunk_size;
        }
        if (start)
            scratch_keep(memory, &job->hold, start, end);
    }
}

void burst_destroy(burst *b) {
    assert(STAILQ_EMPTY(&b->jobs));
    free(b->work.tiles);
    free(b);
}
