/* The table through which gstaged drives a backend plugin.
 *
 * A plugin named NAME is the file libgstage_backend_NAME.so beside the gstage libraries, and
 * exports one gstage_backend_api called gstage_backend. Different devices may be used at once, as
 * may `encode` and the arena calls. A GPU gets one `encode` at a time; the host gets many.
 *
 * GSTAGE_GPU_ERROR makes the daemon give up on the GPU. A lack of memory is GSTAGE_SYSTEM_ERROR. */
#ifndef GSTAGE_BACKEND_H
#define GSTAGE_BACKEND_H

#include <gstage/types.h>

#define GSTAGE_BACKEND_VERSION 2
#define GSTAGE_MAX_DEVICES 16
#define GSTAGE_TILE_BYTES (1u << 20)  /* no tile is larger */
#define GSTAGE_SLAB_BYTES (1u << 30)  /* nor is the array that a tile lies in */
#define GSTAGE_ARENA_GRAIN (2u << 20) /* arena sizes are multiples of this */

typedef enum gstage_codec {
    GSTAGE_CODEC_LOSSLESS = 0,
    GSTAGE_CODEC_NONE,
    GSTAGE_CODEC_BOUNDED, /* floating-point values may move by up to the tile's `error_bound` */
    GSTAGE_CODEC_COPY,    /* as NONE, but the range may be left unset, so that no kernel runs */
    GSTAGE_CODEC_RANGE,   /* no chunk, only a range */
    GSTAGE_CODEC_SURVEY,  /* the same, and the range skips the infinities too */
} gstage_codec;

static inline bool gstage_codec_makes_chunk(gstage_codec codec) {
    return codec != GSTAGE_CODEC_RANGE && codec != GSTAGE_CODEC_SURVEY;
}

/* Tiles of the other codecs are always contiguous in memory. */
static inline bool gstage_codec_compresses(gstage_codec codec) {
    return codec == GSTAGE_CODEC_LOSSLESS || codec == GSTAGE_CODEC_BOUNDED;
}

typedef struct gstage_extent {
    uint8_t *data;
    size_t size, used;
} gstage_extent;

/* Pieces of the store that hold the bounds of some tiles, taken in order. */
typedef struct gstage_sink {
    gstage_extent *extents;
    size_t current;
} gstage_sink;

/* A brick of a dense array. Its chunk holds the elements with the last axis fastest. */
typedef struct gstage_tile {
    const void *data; /* aligned to the element size */
    gstage_type type;
    gstage_codec codec;
    int ndim;
    uint32_t count[GSTAGE_MAX_DIMS];
    uint64_t pitch[GSTAGE_MAX_DIMS]; /* elements per index; 1 on the last axis */
    double error_bound;
    bool thorough; /* a CPU is to match a GPU's ratio, even if that is slow */
    bool has_fill; /* never for a complex type */
    uint64_t fill; /* the bits of an element that is neither rounded nor part of the range */
    gstage_sink *sink;
    /* Set by `encode`: */
    gstage_range range; /* of the values before rounding */
    uint8_t *chunk;     /* one Blosc2 chunk, in the sink */
    uint32_t chunk_size;
} gstage_tile;

static inline size_t gstage_tile_elements(const gstage_tile *tile) {
    size_t elements = 1;
    for (int axis = 0; axis < tile->ndim; axis++)
        elements *= tile->count[axis];
    return elements;
}

/* The most that a backend may take from the sink for a tile of this many bytes. */
static inline size_t gstage_chunk_bound(size_t bytes) {
    return (bytes + bytes / 64 + 1024 + 63) & ~(size_t)63;
}

/* Where the next chunk goes, if it is at most `size` bytes long. */
static inline uint8_t *gstage_sink_peek(gstage_sink *sink, size_t size) {
    while (sink->extents[sink->current].size - sink->extents[sink->current].used < size)
        sink->current++;
    return sink->extents[sink->current].data + sink->extents[sink->current].used;
}

static inline uint8_t *gstage_sink_take(gstage_sink *sink, size_t size) {
    size = (size + 63) & ~(size_t)63;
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
    uint8_t *store; /* the backend may pin this range; only its trial has a sink outside */
    size_t store_size;
} gstage_backend_setup;

typedef struct gstage_job {
    int device;
    gstage_tile *tiles;
    size_t tile_count;
    size_t scratch_limit;  /* device memory that the backend may hold for its own use */
    double device_seconds; /* set by `encode`: the time for which it occupied the GPU's cores */
} gstage_job;

typedef struct gstage_arena {
    size_t size;
    bool exported; /* a writer is to map it; otherwise UCX fills it */
    /* Set by `create_arena`: */
    void *data;
    int fd; /* for the writer, or -1; the daemon closes it */
} gstage_arena;

/* Rows of bytes. Each side is in ordinary host memory, or on a GPU. */
typedef struct gstage_transfer {
    void *to;
    const void *from;
    size_t size;                 /* of a row */
    size_t rows;                 /* 0 is as 1 */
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
    /* Returns when every tile has its range, and its chunk is in the sink. */
    gstage_status (*encode)(gstage_backend_state *state, gstage_job *job, gstage_error *error);
    /* The rest are NULL in a backend for host memory. */
    gstage_status (*create_arena)(gstage_backend_state *state, int device, gstage_arena *arena,
                                  gstage_error *error);
    void (*destroy_arena)(gstage_backend_state *state, int device, const gstage_arena *arena);
    /* Between an arena and the host. It runs no kernel, and never at once with an `encode` on the
     * device. */
    gstage_status (*transfer)(gstage_backend_state *state, int device,
                              const gstage_transfer *transfer, gstage_error *error);
    /* Makes a device the calling thread's own, so that UCX can receive into its arenas. */
    gstage_status (*enter)(gstage_backend_state *state, int device, gstage_error *error);
    size_t (*scratch_size)(gstage_backend_state *state, int device);
    /* Gives back all that the backend holds on a device that has no arenas, even its context. It
     * is NULL in a backend that cannot. */
    void (*leave)(gstage_backend_state *state, int device);
} gstage_backend_api;

#endif
