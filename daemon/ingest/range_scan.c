#include "daemon/ingest/range_scan.h"

#include "daemon/ingest/bounds.h"
#include "daemon/ingest/slab_job.h"

/* A block of more than WHOLE_BYTES is only sampled. The samples' range is no wider than the
 * block's, so the bound that follows from it is no looser than the one asked for. */
enum { WHOLE_BYTES = 32 << 20, MOST_THINNING = 16, SAMPLE_BYTES = 64 << 10, MOST_SLABS = 8192 };

typedef struct scan_job {
    slab_job job;
    block_range *latest;
    VECTOR(gstage_tile) samples;
    VECTOR(size_t) ends; /* for each slab, the index after its last sample */
} scan_job;

/* How a slab's interior is cut into tiles, of which one in every `thinning` is a sample. */
typedef struct sampling {
    box tile;
    uint64_t tiles, thinning;
} sampling;

static sampling plan_samples(const slab *s) {
    const slab_info *info = &s->record.info;
    uint64_t thinning = min_u64(divide_up(slab_block_bytes(s), WHOLE_BYTES), MOST_THINNING);
    uint64_t bytes = thinning > 1 ? SAMPLE_BYTES : GSTAGE_TILE_BYTES;
    box tile =
        box_next_slab((int)info->ndim, s->interior.count, 0, bytes / gstage_type_size(info->type));
    uint64_t tiles = tiling_count((int)info->ndim, s->interior.count, tile.count);
    return (sampling){tile, tiles, thinning};
}

/* The place of each sample is hashed, so that periodic data cannot hide its extremes. */
static void add_samples(scan_job *scan, const slab *s, const sampling *plan) {
    const slab_info *info = &s->record.info;
    int ndim = (int)info->ndim;
    for (uint64_t i = 0;; i++) {
        uint64_t number = i * plan->thinning + ((uint32_t)(i * 0x9E3779B9) * plan->thinning >> 32);
        if (number >= plan->tiles)
            break;
        box place = tiling_box(ndim, s->interior.count, plan->tile.count, number);
        for (int axis = 0; axis < ndim; axis++)
            place.start[axis] += s->interior.start[axis];
        gstage_tile sample = box_as_tile(s->data, info->type, ndim, info->slab.count, &place);
        sample.operation = GSTAGE_OP_FINITE_RANGE;
        sample.has_fill = s->has_fill;
        sample.fill = s->fill;
        must(VECTOR_PUSH(&scan->samples, sample));
    }
    must(VECTOR_PUSH(&scan->ends, scan->samples.count));
}

/* If the backend has failed, no range is known, and the slabs become lossless. */
static void take_ranges(slab_job *job) {
    scan_job *scan = (scan_job *)job;
    block_range *latest = scan->latest;
    const size_t *end = scan->ends.items;
    size_t sample = 0;
    slab *block_start = job->first;
    SLAB_JOB_EACH (each, job) {
        const slab_info *info = &each->record.info;
        if (info->block_id != latest->block_id)
            *latest = (block_range){.block_id = info->block_id};
        for (; sample < *end && !job->base.error.status; sample++)
            range_merge(info->type, &latest->range, &scan->samples.items[sample].range);
        end++;
        if (each != job->last && each->next_in_job->record.info.block_id == info->block_id)
            continue;
        for (; block_start != each; block_start = block_start->next_in_job)
            bounds_apply_range(block_start, &latest->range);
        bounds_apply_range(each, &latest->range);
        block_start = each->next_in_job;
    }
    free(scan->samples.items);
    free(scan->ends.items);
}

void range_scan_start(item *first, block_range *latest) {
    assert(first->slab.state == SLAB_NEEDS_RANGE);
    scan_job *scan = must_allocate(sizeof *scan);
    scan->latest = latest;
    for (item *each = first; each && each->kind != ITEM_END_STEP && scan->ends.count < MOST_SLABS;
         each = item_next(each)) {
        slab *s = item_slab(each);
        if (!s || s->state != SLAB_NEEDS_RANGE || s->engine != first->slab.engine ||
            !slab_has_arrived(s))
            continue;
        sampling plan = plan_samples(s);
        if (scan->samples.count + divide_up(plan.tiles, plan.thinning) > GSTAGE_JOB_TILES)
            break;
        slab_job_add(&scan->job, s, SLAB_SCANNING);
        add_samples(scan, s, &plan);
    }
    scan->job.base.work =
        (gstage_job){.tiles = scan->samples.items, .tile_count = scan->samples.count};
    static const slab_job_kind kind = {.take_results = take_ranges};
    slab_job_start(&scan->job, &kind);
}
