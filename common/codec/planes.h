/* A quicker way through the chunks that GPUs write than Blosc2's. It decodes the Huffman streams of
 * several blocks at once, and undoes both filters in one pass. */
#ifndef COMMON_CODEC_PLANES_H
#define COMMON_CODEC_PLANES_H

#include "common/codec/chunk.h"
#include "common/codec/chunk_header.h"
#include "common/codec/frames.h"

bool planes_apply(const chunk_header *header);

/* The elements go to the sink, or to `room` if that is NULL. Returns false, and passes on no
 * element, if a block is malformed or unlike a GPU's. */
bool planes_decode(frames_decoder *decoder, const chunk_claim *claim, uint8_t *room,
                   const chunk_sink *sink);

/* The same for a chunk of single bytes in one block, without filters. */
bool planes_are_one(const chunk_header *header);
bool planes_decode_one(frames_decoder *decoder, const chunk_claim *claim, uint8_t *room);

#endif
