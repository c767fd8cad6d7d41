/* Blosc2 chunks on the CPU. Each thread keeps its own Blosc2 contexts and buffers. */
#ifndef COMMON_CHUNK_H
#define COMMON_CHUNK_H

#include <gstage/types.h>

uint64_t chunk_checksum(const void *data, size_t size);

/* `chunk` has room for gstage_chunk_bound(size) bytes. */
gstage_status chunk_encode(const void *data, size_t size, size_t element_size, void *chunk,
                           uint32_t *chunk_size, gstage_error *error);

/* Checks the checksum, that the chunk uses only what gstage writes, and that it holds exactly
 * `elements` elements of `element_size` bytes. Sets `*values` to them: to `room`, or to a place
 * inside the chunk if they are stored there as they are. */
gstage_status chunk_decode(const void *chunk, size_t chunk_size, uint64_t checksum, size_t elements,
                           size_t element_size, void *room, const void **values,
                           gstage_error *error);

/* One of the calling thread's two buffers of GSTAGE_TILE_BYTES, or NULL if memory ran out. */
char *chunk_thread_buffer(int which);

#endif
