/* Decodes the chunks of a bounded slab on a CPU. */
#ifndef COMMON_CODEC_BOUNDED_DECODER_H
#define COMMON_CODEC_BOUNDED_DECODER_H

#include "common/codec/bounded.h"
#include "common/codec/chunk.h"

/* Has the contract of chunk_decode, and passes plain chunks on to it. */
gstage_status bounded_decode(const chunk_claim *claim, void *room, const chunk_sink *sink,
                             gstage_error *error);

/* The same, without a sink. But where a tile's integers can stand for its numbers, it leaves those
 * in `room` instead, and gives the header that turns them into numbers. For other tiles the
 * header's `type` is 0. */
gstage_status bounded_decode_integers(const chunk_claim *claim, void *room, bounded_header *header,
                                      gstage_error *error);

#endif
