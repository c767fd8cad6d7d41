/* The table through which gstaged drives a backend plugin.
 *
 * A plugin named NAME is the file libgstage_backend_NAME.so beside the gstage libraries, and
 * exports one gstage_backend_api called gstage_backend. A backend for host memory encodes tiles
 * straight into the store, and gets many jobs at once. A GPU's backend works in two stages:
 * `encode` leaves the chunks in the GPU's memory, and `fetch` later brings them to the store. A GPU
 * gets one `encode` at a time. Meanwhile the daemon may fetch from it, make or destroy arenas on
 * it, and use other GPUs.
 *
 * A call that returns GSTAGE_GPU_ERROR makes the daemon stop using that GPU. So a lack of memory,
 * which may pass, is reported as GSTAGE_SYSTEM_ERROR. */
#ifndef GSTAGE_BACKEND_H
#define GSTAGE_BACKEND_H

#include <gstage/types.h>

#define GSTAGE_BACKEND_VERSION 4
#define GSTAGE_MAX_DEVICES 16
#define GSTAGE_TILE_BYTES (1u << 20)  /* the size of the largest tile */
#define GSTAGE_SLAB_BYTES (1u << 30)  /* the size of the largest array that a tile lies in */
#define GSTAGE_ARENA_GRAIN (2u << 20) /* arena sizes are multiples of this */
#define GSTAGE_JOB_TILES 8192         /* the most tiles in a job for a GPU */
#define GSTAGE_HEADER_BYTES 32        /* the size of a chunk's header */
#define GSTAGE_CHUNK_ALIGNMENT 64     /* of chunks in a sink, and of packed ones on a GPU */

/* What a backend is to do with a tile. No range counts NaN or the fill value. A GPU is never asked
 * for an uncompressed chunk, since the daemon fetches its values from the arena. */
typedef enum gstage_operation {
    GSTAGE_OP_ENCODE = 0,   /* Make a chunk with the tile's codec, and find the range. */
    GSTAGE_OP_COPY,         /* Make an uncompressed chunk. Its range is known already. */
    GSTAGE_OP_RANGE,        /* Find the range, and make no chunk. */
    GSTAGE_OP_FINITE_RANGE, /* Find the range of the finite values, and make no chunk. */
} gstage_operation;

/* How GSTAGE_OP_ENCODE turns a tile's values into a chunk. */
typedef enum gstage_codec {
    GSTAGE_CODEC_LOSSLESS = 0,
    GSTAGE_CODEC_NONE,    /* The chunk holds the values as they are. */
    GSTAGE_CODEC_BOUNDED, /* Floating-point values may move by up to the tile's `error_bound`. */
} gstage_codec;

typedef struct gstage_extent {
    uint8_t *data;
    size_t size, used;
} gstage_extent;

/* The pieces of the store into which chunks go, in order. Together they have room for
 * gstage_chunk_bound of each tile that names this sink. */
typedef struct gstage_sink {
    gstage_extent *extents;
    size_t current;
} gstage_sink;

/* Of the values that a range counts, and for complex ones of their moduli. If one is infinite, so
 * is the mean, or it is NaN; `squares` is then NaN. */
typedef struct gstage_moments {
    uint64_t count; /* a backend that takes none leaves 0, and readers then fetch the tile */
    double mean;
    double squares; /* the sum of the squared deviations from the mean */
} gstage_moments;

/* A box within a dense array. Its chunk holds the elements with the last axis fastest. A tile that
 * is to have an uncompressed chunk is always contiguous in memory. */
typedef struct gstage_tile {
    const void *data; /* aligned to the element size */
    gstage_type type;
    gstage_operation operation;
    gstage_codec codec; /* for GSTAGE_OP_ENCODE only */
    int ndim;
    uint32_t count[GSTAGE_MAX_DIMS];
    uint64_t pitch[GSTAGE_MAX_DIMS]; /* elements per index; 1 on the last axis */
    double error_bound;              /* `encode` lowers it to what `relative_bound` comes to */
    /* If it is above 0, the bound is at most this share of the range of the block's finite values.
     * The backend takes that range from `block_range`, and from samples of the job's consecutive
     * tiles that have this `block`. Only a backend that has `finds_bounds` gets such tiles. */
    double relative_bound;
    uint64_t block;
    gstage_range block_range; /* of finite values that the block is known to have */
    bool has_fill;            /* never for a complex type */
    uint64_t fill;     /* the bits of an element that is neither rounded nor part of the range */
    gstage_sink *sink; /* for a chunk that is made on the host */
    /* Set by `encode`: */
    gstage_range range;     /* of the values before rounding */
    gstage_moments moments; /* from the same pass */
    uint8_t *chunk;         /* one Blosc2 chunk, in the sink or in a GPU's scratch memory */
    uint8_t header[GSTAGE_HEADER_BYTES]; /* stands for the first bytes of a chunk on a GPU */
    uint32_t chunk_size;
    bool has_checksum; /* a backend may leave the checksum to the daemon */
    uint64_t checksum; /* XXH3-64 of the chunk */
} gstage_tile;

static inline size_t gstage_tile_elements(const gstage_tile *tile) {
    size_t elements = 1;
    for (int axis = 0; axis < tile->ndim; axis++)
        elements *= tile->count[axis];
    return elements;
}

static inline size_t gstage_tile_bytes(const gstage_tile *tile) {
    return gstage_tile_elements(tile) * gstage_type_size(tile->type);
}

static inline bool gstage_tile_is_contiguous(const gstage_tile *tile) {
    uint64_t last = 0;
    for (int axis = 0; axis < tile->ndim; axis++)
        last += (tile->count[axis] - 1) * tile->pitch[axis];
    return last + 1 == gstage_tile_elements(tile);
}

static inline bool gstage_tile_makes_chunk(const gstage_tile *tile) {
    return tile->operation == GSTAGE_OP_ENCODE || tile->operation == GSTAGE_OP_COPY;
}

/* The codec that applies to the tile, whatever its operation. */
static inline gstage_codec gstage_tile_codec(const gstage_tile *tile) {
    return tile->operation == GSTAGE_OP_ENCODE ? tile->codec : GSTAGE_CODEC_NONE;
}

/* The room that a chunk takes among others. */
static inline size_t gstage_chunk_room(size_t size) {
    return (size + GSTAGE_CHUNK_ALIGNMENT - 1) & ~(size_t)(GSTAGE_CHUNK_ALIGNMENT - 1);
}

/* The most that a backend may take from the sink for a tile of this many bytes. */
static inline size_t gstage_chunk_bound(size_t bytes) {
    return gstage_chunk_room(bytes + bytes / 64 + 1024);
}

/* Where the next chunk goes, if it is at most `size` bytes long. */
static inline uint8_t *gstage_sink_peek(gstage_sink *sink, size_t size) {
    while (sink->extents[sink->current].size - sink->extents[sink->current].used < size)
        sink->current++;
    return sink->extents[sink->current].data + sink->extents[sink->current].used;
}

static inline uint8_t *gstage_sink_take(gstage_sink *sink, size_t size) {
    size = gstage_chunk_room(size);
    uint8_t *place = gstage_sink_peek(sink, size);
    sink->extents[sink->current].used += size;
    return place;
}

typedef struct gstage_device {
    uint8_t uuid[16];
    char name[96];
    uint64_t memory;
    char unusable[160]; /* empty, or why the daemon must leave this GPU alone */
} gstage_device;

typedef struct gstage_backend_setup {
    uint8_t *store; /* may be pinned */
    size_t store_size;
} gstage_backend_setup;

typedef struct gstage_job {
    /* The GPU that the arrays were put from, or -1. A backend for host memory that is given a GPU
     * gets copies of its tiles, and stands in for it: it uses a GPU's filters and Zstandard, so
     * that an array shrinks alike wherever it is encoded. */
    int device;
    gstage_tile *tiles;
    size_t tile_count;
    /* A GPU's memory for the job: `margin` bytes, and then the `scratch_needed` of each tile in
     * turn. Without a margin, each chunk stays in its tile's share. Otherwise the chunks are
     * packed, in order, from the start of the scratch memory on. A margin is at least
     * gstage_chunk_bound of the largest tile, and a multiple of GSTAGE_CHUNK_ALIGNMENT. */
    uint8_t *scratch;
    size_t margin;
    double device_seconds; /* set by `encode`: the time for which it occupied the GPU's cores */
} gstage_job;

typedef struct gstage_arena {
    size_t size;
    bool exported; /* a writer is to map it; otherwise UCX fills it, or it is scratch memory */
    /* Set by `create_arena`: */
    void *data;
    int fd; /* for the writer, or -1; the daemon closes it */
} gstage_arena;

/* Rows of bytes. Each side is in ordinary host memory, or on a GPU. */
typedef struct gstage_transfer {
    void *to;
    const void *from;
    size_t size;                 /* of a row */
    size_t rows;                 /* 0 means 1 */
    size_t to_pitch, from_pitch; /* bytes from one row to the next */
} gstage_transfer;

typedef struct gstage_backend_state gstage_backend_state;

typedef struct gstage_backend_api {
    uint32_t version;
    /* Lists the GPUs, without taking memory on any. A backend for host memory lists none. */
    gstage_status (*open)(const gstage_backend_setup *setup, gstage_backend_state **state,
                          gstage_device devices[GSTAGE_MAX_DEVICES], int *device_count,
                          gstage_error *error);
    void (*close)(gstage_backend_state *state);
    /* Does each tile's operation, and returns when the ranges are set and the chunks are made. */
    gstage_status (*encode)(gstage_backend_state *state, gstage_job *job, gstage_error *error);
    /* The rest are NULL in a backend for host memory. */
    gstage_status (*create_arena)(gstage_backend_state *state, int device, gstage_arena *arena,
                                  gstage_error *error);
    void (*destroy_arena)(gstage_backend_state *state, int device, const gstage_arena *arena);
    /* Copies between an arena and the host without a kernel. It is never called during an `encode`
     * on the same device. */
    gstage_status (*transfer)(gstage_backend_state *state, int device,
                              const gstage_transfer *transfer, gstage_error *error);
    /* Makes a device the calling thread's current one, so that UCX can receive into its arenas. */
    gstage_status (*enter)(gstage_backend_state *state, int device, gstage_error *error);
    /* The GPU memory that `encode` needs for a tile, which is a multiple of GSTAGE_CHUNK_ALIGNMENT.
     * It may be called at any time. */
    size_t (*scratch_needed)(const gstage_tile *tile);
    /* Copies from arenas into the store, without a kernel, and sleeps until that is done. Several
     * threads may call it at once. */
    gstage_status (*fetch)(gstage_backend_state *state, int device,
                           const gstage_transfer *transfers, size_t count, gstage_error *error);
    /* Gives back all that the backend holds on a device that has no arenas, even its context. It
     * is NULL in a backend that cannot. */
    void (*leave)(gstage_backend_state *state, int device);
    /* Whether `encode` takes tiles with a `relative_bound`. Otherwise the daemon first asks for the
     * range in a job of its own. */
    bool finds_bounds;
} gstage_backend_api;

#endif
