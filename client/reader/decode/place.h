/* From a chunk to the caller's array, on the host or on a GPU. */
#ifndef READER_DECODE_PLACE_H
#define READER_DECODE_PLACE_H

#include "client/reader/decode/arrival.h"
#include "common/os/gpu_decoder.h"

/* Checks and decodes a tile, and puts its wanted elements into the target. Runs on any thread. */
gstage_status place_tile(const arrival *tile, gstage_error *error);

/* Completes the tiles that this thread has placed in host memory. */
void place_finish(void);

/* Whether the tile's rows end inside cache lines that the slab's next tile goes on with. It is then
 * cheaper to place that one on the same thread, before place_finish. */
bool place_shares_lines(const arrival *tile);

/* The shape of the array in a tile's chunk, and which of its elements are wanted. A cut from the
 * daemon is a tile of its own, which has only those. `*wanted` becomes their box in the target. */
fetch_request place_request(const arrival *tile, box *wanted);

/* The same for the GPU's decoder. The chunk is taken for a compressed one, and has no address. */
gpu_tile place_on_gpu(const arrival *tile, const fetch_request *request, const box *wanted);

/* Makes the wanted ones among a whole tile's values the source of `copy`. */
void place_select(const fetch_request *request, const void *values, strided_copy *copy);

/* Sets every element of the target to one value. */
gstage_status place_fill_value(const read_target *t, const void *value, gstage_error *error);

#endif
