/* A read of an array that a rig has encoded, as the index and a transport would set it up. */
#ifndef TESTS_GPU_DECODER_READING_H
#define TESTS_GPU_DECODER_READING_H

#include "client/reader/decode/arrival.h"
#include "tests/support/rig.h"

typedef struct reading {
    const rig *source;
    tile_mapping store;
    slab slab;
    tile_row *rows;
    read_target target;
    tile_fetch_list fetches;
} reading;

/* Encodes an array that lies `offset` bytes into the rig's arena, and moves the chunks to `store`,
 * which is as large as the rig's own, and which the backend has not pinned. The target selects all
 * of the array, and is dense, but has no memory yet. */
gstage_status reading_open(reading *r, rig *source, size_t offset, char *store,
                           const gstage_array *array, const gstage_tile *like, gstage_error *error);
void reading_close(reading *r);

/* Lists the tiles of which the target wants elements. */
void reading_plan(reading *r);

/* A tile's chunk in the store, as a mapped tile or else with its checksum. */
arrival reading_arrival(const reading *r, tile_fetch *fetch, bool is_mapped);

/* Copies between the host and a GPU, and waits. The host's side is pinned. */
gstage_status reading_copy(const gpu_access *access, void *to, const void *from, size_t size,
                           gstage_error *error);

#endif
