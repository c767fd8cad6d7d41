/* The table of codecs. A codec says how a chunk turns back into a tile's elements, and the index
 * names each slab's codec by its id. */
#ifndef COMMON_CODEC_CODEC_H
#define COMMON_CODEC_CODEC_H

#include "common/codec/chunk.h"

/* An id is part of the protocol, so it is never given to another codec. */
typedef enum codec_id {
    CODEC_ID_BLOSC2,  /* a Blosc2 chunk of the elements themselves */
    CODEC_ID_BOUNDED, /* such a chunk, or one that holds the payload of bounded.h */
    CODEC_ID_COUNT,
} codec_id;

typedef struct chunk_codec {
    /* Has the contract of chunk_decode, and may be called on any thread. */
    gstage_status (*decode)(const chunk_claim *claim, void *room, const chunk_sink *sink,
                            gstage_error *error);
} chunk_codec;

/* Returns NULL for an id that this release does not know. */
const chunk_codec *codec_find(uint32_t id);

#endif
