/* A tile on its way from a transport to the decoder. */
#ifndef READER_DECODE_ARRIVAL_H
#define READER_DECODE_ARRIVAL_H

#include "client/reader/shared/tile_fetch.h"

/* Memory of a daemon's store that the reader has mapped. The decoder may pin it for DMA, and a GPU
 * then keeps seeing the pages that were there at that time. So the daemon must not give any of them
 * back to the system while a ticket vouches for it. */
typedef struct tile_mapping {
    const char *base; /* this and the size are multiples of the page size */
    size_t size;
    uint64_t number; /* is never used twice */
} tile_mapping;

/* A tile that a transport hands over. It stays at one address until it has been released. */
typedef struct arrival {
    tile_fetch *fetch;
    uint64_t checksum;
    span chunk;
    /* The chunk lies in `mapping`. It has no checksum and may change at any time, so the transport
     * checks after decoder_finish that it has not. */
    bool is_mapped;
    tile_mapping mapping;
    /* `chunk` is the bare values of the whole tile, on the GPU that holds the target. They have no
     * checksum either. */
    bool on_gpu;
    /* If this is not NULL, the decoding thread calls it to get `chunk`. It loads this tile and any
     * of the `most - 1` after it, and returns how many. A tile whose chunk it leaves without data,
     * or that does not decode, is marked `must_refetch` and is no failure. */
    size_t (*load)(struct arrival *tiles, size_t most);
    void (*release)(struct arrival *tile); /* or NULL */
    void *transport_state[8];
} arrival;

/* A tile that is mapped or on the GPU is never a cut: it comes whole, whatever is wanted of it. */
static inline bool arrival_is_shared(const arrival *tile) {
    return tile->is_mapped || tile->on_gpu;
}

#endif
