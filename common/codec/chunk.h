/* Blosc2 chunks on the CPU. Each thread keeps its own Blosc2 contexts and buffers. */
#ifndef COMMON_CODEC_CHUNK_H
#define COMMON_CODEC_CHUNK_H

#include <gstage/types.h>
#include <stdbool.h>

uint64_t chunk_checksum(const void *data, size_t size);

/* CHUNK_FAST is LZ4. CHUNK_SMALL is Zstandard on the differences between bytes, and
 * CHUNK_UNFILTERED is Zstandard on the bytes as they are. */
typedef enum chunk_effort { CHUNK_FAST, CHUNK_SMALL, CHUNK_UNFILTERED } chunk_effort;

/* `chunk` has room for gstage_chunk_bound(size) bytes. */
gstage_status chunk_encode(const void *data, size_t size, size_t element_size, chunk_effort effort,
                           void *chunk, uint32_t *chunk_size, gstage_error *error);

/* The same, but it gives up once the chunk would have `limit` bytes or more. The chunk's size is
 * then 0. */
gstage_status chunk_encode_below(size_t limit, const void *data, size_t size, size_t element_size,
                                 chunk_effort effort, void *chunk, uint32_t *chunk_size,
                                 gstage_error *error);

/* A chunk, with the checksum and size that the index or the daemon claims for it. */
typedef struct chunk_claim {
    const void *data;
    size_t size;
    uint64_t checksum;
    size_t elements, element_size;
    size_t skip_first, skip_last; /* elements at each end that need not be decoded */
    /* The chunk lies in a daemon's store. It has no checksum, and its bytes may change while it is
     * decoded. That gives wrong elements or an error, and does no other harm. */
    bool is_mapped;
} chunk_claim;

/* Returns the elements of an uncompressed, mapped chunk where they lie, and otherwise NULL. */
const void *chunk_mapped_values(const chunk_claim *claim);

/* Takes a chunk's elements in order, a stretch at a time. */
typedef struct chunk_sink {
    void (*take)(void *context, const void *values, size_t first, size_t count);
    void *context;
    size_t best_bytes; /* the size of stretch that suits it, if that is below 16 KiB; or 0 */
} chunk_sink;

/* Checks the claim, and that the chunk uses only what gstage writes. The elements go to the sink,
 * with `room` as a place to work in; or, if the sink is NULL, to `room`. */
gstage_status chunk_decode(const chunk_claim *claim, void *room, const chunk_sink *sink,
                           gstage_error *error);

/* One of the calling thread's three buffers for a tile or its chunk, or NULL if memory ran out. */
char *chunk_thread_buffer(int which);

/* A further buffer of the calling thread, for the bounded codec alone, or NULL. */
enum { CHUNK_WORKSPACE_BYTES = 6 << 20 };
char *chunk_thread_workspace(void);

#endif
