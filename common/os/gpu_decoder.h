/* How a reader decodes on a GPU: through a plugin of its own, so that writers load no decoder. The
 * plugin has the kernels and the driver's calls, and client/reader/decode/ decides what goes where.
 * Every call leaves the thread's current context as it was, and harms no graph that another thread
 * is capturing. */
#ifndef COMMON_OS_GPU_DECODER_H
#define COMMON_OS_GPU_DECODER_H

#include "common/array/copy.h"
#include "common/codec/bounded.h"

#define GPU_DECODER_VERSION 1

enum {
    GPU_LANES = 3,         /* streams, each of which works on one wave of tiles at a time */
    GPU_WAVE_TILES = 1024, /* the most in a wave */
    GPU_CHUNK_ALIGNMENT = 16,
    GPU_CHUNK_MARGIN = 64, /* kernels may read this far before and after a chunk */
};

typedef enum gpu_tile_form {
    GPU_TILE_VALUES,  /* the elements as they are */
    GPU_TILE_STORED,  /* a Blosc2 header, and then the elements as they are */
    GPU_TILE_PLANES,  /* a lossless chunk from one of gstage's own encoders */
    GPU_TILE_BOUNDED, /* a chunk of the bounded codec */
} gpu_tile_form;

/* A tile, and where its wanted elements go. */
typedef struct gpu_tile {
    gpu_tile_form form;
    const char *chunk; /* on the GPU, or in pinned memory */
    uint32_t size;
    bool has_checksum;
    uint64_t checksum;
    uint32_t shape[GSTAGE_MAX_DIMS];
    uint32_t start[GSTAGE_MAX_DIMS], stride[GSTAGE_MAX_DIMS]; /* of the wanted elements */
    strided_copy wanted;                                      /* it has no source */
    char *scratch;                                            /* aligned to 256 bytes */
    uint32_t scratch_size;
    bool may_be_bounded; /* its slab has that codec */
    bounded_header bounded;
} gpu_tile;

static inline uint32_t gpu_tile_elements(const gpu_tile *tile) {
    uint32_t elements = 1;
    for (int axis = 0; axis < tile->wanted.ndim; axis++)
        elements *= tile->shape[axis];
    return elements;
}

/* Streams and memory in one context. */
typedef struct gpu_session gpu_session;

/* Only `upload` may be called while another call runs on the same session. */
typedef struct gpu_decoder_api {
    uint32_t version;
    /* Looks at the start of a compressed chunk in host memory, for a tile that has its size, shape
     * and element size. If the kernels take such chunks, it sets the form, the scratch size and
     * `bounded`. */
    bool (*recognize)(const void *chunk, gpu_tile *tile);
    /* Opens a session in the context that holds `array`. Returns GSTAGE_SYSTEM_ERROR for a lack of
     * memory, and another failure where no kernel can run. */
    gstage_status (*open)(int gpu, const void *array, gpu_session **session, gstage_error *error);
    /* False if the array is in another context, or if the device has been reset. */
    bool (*serves)(gpu_session *session, const void *array);
    void (*close)(gpu_session *session);
    /* Gives an idle lane more memory, up to `wish` bytes, as far as the GPU can spare it. Returns
     * what the lane has then, which may be nothing. */
    gstage_extent (*grow)(gpu_session *session, int lane, size_t wish);
    /* Lets every GPU read this host memory at the same address. It does nothing if the memory is
     * pinned already. A reset of the device undoes it. */
    bool (*pin_read_only)(gpu_session *session, const void *data, size_t size);
    /* These three are queued on the lane, which gets at most one `decode` before each `wait`.
     * `upload` takes up to a chunk's size from any host memory, and has read it when it returns. */
    gstage_status (*upload)(gpu_session *session, int lane, void *to, const void *from, size_t size,
                            gstage_error *error);
    gstage_status (*transfer)(gpu_session *session, int lane, const gstage_transfer *transfer,
                              gstage_error *error);
    gstage_status (*decode)(gpu_session *session, int lane, const gpu_tile *tiles, size_t count,
                            gstage_error *error);
    /* Waits for the lane. Then `(*declined)[i]` is not 0 if tile `i` of its last `decode` is
     * damaged, or is valid in a way that the kernels do not follow. Such a tile's wanted elements
     * are undefined, and no other memory has been touched. */
    gstage_status (*wait)(gpu_session *session, int lane, const uint32_t **declined,
                          gstage_error *error);
} gpu_decoder_api;

#endif
