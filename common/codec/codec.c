#include "common/codec/codec.h"

#include "common/codec/bounded_decoder.h"

static const chunk_codec codecs[CODEC_ID_COUNT] = {
    [CODEC_ID_BLOSC2] = {.decode = chunk_decode},
    [CODEC_ID_BOUNDED] = {.decode = bounded_decode},
};

const chunk_codec *codec_find(uint32_t id) {
    return id < CODEC_ID_COUNT ? &codecs[id] : NULL;
}
