/* Chooses the way by which a tile reaches a target on a GPU: a plain copy, or a wave of the GPU's
 * decoder. It leaves the other tiles to the CPU. */
#ifndef READER_DECODE_GPU_ROUTE_H
#define READER_DECODE_GPU_ROUTE_H

#include "client/reader/decode/arrival.h"

typedef struct gpu_route gpu_route;

/* The decoder's plugin is loaded when a read first needs it. */
gpu_route *gpu_route_create(const char *plugin);
void gpu_route_destroy(gpu_route *g); /* safe on NULL */
void gpu_route_forget_mapping(gpu_route *g, const tile_mapping *mapping);

/* Starts a read of this many tiles. */
void gpu_route_begin(gpu_route *g, size_t tiles);

/* Takes a tile that is mapped or on the GPU, if the CPU need not touch its bytes. */
gstage_status gpu_route_take_shared(gpu_route *g, const arrival *tile, bool *is_taken,
                                    gstage_error *error);

/* Takes a tile by copying its chunk through pinned memory. Many threads may do so at once. */
gstage_status gpu_route_take_copy(gpu_route *g, const arrival *tile, bool *is_taken,
                                  gstage_error *error);

/* Waits until the tiles that were taken are in their targets. After a failure, it only waits until
 * the GPUs have stopped working on them. */
gstage_status gpu_route_finish(gpu_route *g, bool has_failed, gstage_error *error);

#endif
