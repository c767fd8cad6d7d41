/* A job for an engine: some tiles to encode or to scan, or one copy to the host. */
#ifndef DAEMON_ENCODE_JOB_H
#define DAEMON_ENCODE_JOB_H

#include "common/os/pool.h"
#include "daemon/encode/scratch.h"

typedef struct engine engine;

/* The range of the finite values in as much of a writer's latest block as has been seen. It starts
 * as all zero. */
typedef struct block_range {
    uint64_t block_id;
    gstage_range range;
} block_range;

typedef struct encode_job {
    /* The caller sets these, and zeroes the rest. */
    engine *engine;
    const engine *copied_from;    /* the GPU whose tiles the host encodes in its place, or NULL */
    gstage_job work;              /* for engine_submit: its tiles, which lie in one segment */
    block_range *latest_block;    /* its writer's, which a GPU's thread then has to itself */
    const gstage_extent *extents; /* of the tiles' sink */
    size_t extent_count;
    bool is_followed;         /* more of its step has yet to be put */
    gstage_transfer transfer; /* for engine_download */
    /* These run on the loop thread. The first two are called only if their news comes before the
     * job's end, in either order. */
    void (*placed)(struct encode_job *job);   /* the tiles have their ranges and their places in the
                                                 store, but the chunks are still on their way */
    void (*consumed)(struct encode_job *job); /* the tiles' data is no longer needed */
    void (*finished)(struct encode_job *job); /* it may free the job */
    gstage_error error;                       /* the outcome */
    /* The rest is the engine's own. */
    task task;
    STAILQ_ENTRY(encode_job) link;
    size_t bytes, scratch_bytes;
    scratch_hold hold;
} encode_job;

#define EACH_TILE(tile, job)                                                                       \
    for (gstage_tile * (tile) = (job)->work.tiles;                                                 \
         (tile) < (job)->work.tiles + (job)->work.tile_count; (tile)++)

typedef STAILQ_HEAD(job_list, encode_job) job_list;

#endif
