/* A quicker way through the chunks that GPUs write. Blosc2 undoes their two filters in two passes
 * that together take as long as Zstandard; this does both in one, a block at a time. */
#ifndef COMMON_CODEC_PLANES_H
#define COMMON_CODEC_PLANES_H

#include "common/codec/chunk.h"
#include "common/codec/frames.h"

bool planes_apply(const chunk_header *header);

/* `*decoder` starts as NULL. Without a sink, the elements go to `room`. */
gstage_status planes_decode(frames_decoder **decoder, const chunk_header *header,
                            const chunk_claim *claim, uint8_t *room, const chunk_sink *sink,
                            gstage_error *error);

#endif
