/* A cut is the strided box of a tile's elements that a request wants. */
#ifndef COMMON_CODEC_CUT_H
#define COMMON_CODEC_CUT_H

#include "common/array/copy.h"
#include "common/codec/codec.h"
#include "common/wire/protocol.h"

/* Decodes into `room` as much of a whole tile as the cut needs, and makes the cut the source of
 * `copy`, whose `ndim` and `element_size` are set. The cut of an uncompressed, mapped tile stays
 * where it lies, and `room` is not used. */
gstage_status cut_decode(const chunk_codec *codec, const fetch_request *request, chunk_claim claim,
                         char *room, strided_copy *copy, gstage_error *error);

/* Makes a chunk of only the cut's elements, which the tile's own codec decodes to the same bits.
 * `chunk` has room for gstage_chunk_bound of their size. This uses both of the thread's buffers. */
gstage_status cut_encode(const fetch_request *request, chunk_claim claim, void *chunk,
                         uint32_t *chunk_size, gstage_error *error);

#endif
