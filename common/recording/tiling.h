/* The tiles of a stream that is recorded. A disk gives whole chunks, whatever is wanted of them, so
 * compressed tiles are as near to cubes as their slab allows. */
#ifndef COMMON_RECORDING_TILING_H
#define COMMON_RECORDING_TILING_H

#include "common/array/box.h"

/* Takes the place of tiling_choose. */
void recording_choose_tile(int ndim, const uint64_t *count, size_t element_size,
                           uint64_t step_bytes, uint64_t *tile);

#endif
