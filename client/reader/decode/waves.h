/* The tiles that one GPU decodes, in waves. A wave gathers chunks in a lane's memory until that is
 * full, and then runs one burst of kernels, while the next wave's chunks are already on their way.
 * The CPU decodes any tile that the kernels decline, and so has the last word on damage.
 *
 * The caller lets one thread in at a time, except for waves_upload. */
#ifndef READER_DECODE_WAVES_H
#define READER_DECODE_WAVES_H

#include "client/reader/decode/arrival.h"
#include "common/os/gpu_decoder.h"

typedef struct waves waves;

/* How a chunk reaches the kernels. */
typedef enum wave_source {
    WAVE_IN_PLACE, /* they read it where it is */
    WAVE_PINNED,   /* by DMA from the pinned regions of its mapping */
    WAVE_SMALL,    /* it is copied at once, and uploaded together with the other small ones */
    WAVE_UPLOAD,   /* through waves_upload */
} wave_source;

enum { WAVE_SMALL_CHUNK_BYTES = 32 << 10 }; /* the largest */

/* The waves own the session from now on, even if this returns NULL for a lack of memory. */
waves *waves_create(const gpu_decoder_api *api, gpu_session *session);
void waves_destroy(waves *w); /* safe on NULL */
gpu_session *waves_session(const waves *w);

/* Adds a tile, and sets its `chunk` and `scratch`. `tiles_left` counts it and the rest of the read.
 * `*is_added` is false if the GPU has no memory for it. */
gstage_status waves_add(waves *w, const arrival *from, gpu_tile *tile, wave_source source,
                        size_t tiles_left, bool *is_added, gstage_error *error);

/* Must follow on the same thread once a WAVE_UPLOAD has been added. */
gstage_status waves_upload(waves *w, const arrival *from, const gpu_tile *tile,
                           gstage_error *error);

/* Copies from the pinned regions of a mapping straight to the target. */
gstage_status waves_copy(waves *w, const gstage_transfer *copy, gstage_error *error);

/* Runs the last wave, unless the read has failed. Whatever it returns, the GPU has done with the
 * targets and the mappings. */
gstage_status waves_finish(waves *w, bool has_failed, gstage_error *error);

#endif
