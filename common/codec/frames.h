/* Gets the byte planes out of the Zstandard frames of a chunk that a GPU wrote. */
#ifndef COMMON_CODEC_FRAMES_H
#define COMMON_CODEC_FRAMES_H

#include "common/codec/chunk_header.h"

#include <gstage/backend.h>

enum { FRAME_BYTES = 65536, MOST_FRAMES = GSTAGE_TILE_BYTES / FRAME_BYTES, MOST_PLANES = 8 };

typedef struct frames_decoder frames_decoder;

/* The byte planes of one Blosc2 block. They lie in the chunk, or in the decoder until its next
 * call. */
typedef struct frame_planes {
    size_t size; /* of each plane */
    const uint8_t *at[MOST_PLANES];
} frame_planes;

frames_decoder *frames_create(void); /* NULL if memory ran out */
void frames_free(frames_decoder *decoder);

/* Decodes some of the blocks from `first` up to `end`, and returns how many: 0 if they are
 * malformed. The elements have 4 or 8 bytes. */
size_t frames_decode(frames_decoder *decoder, const chunk_header *header, const uint8_t *chunk,
                     size_t first, size_t end, frame_planes planes[MOST_FRAMES]);

#endif
