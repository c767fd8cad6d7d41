#include "common/wire/bins.h"

#include "common/wire/index.h"

#include <gstage/backend.h>

void wire_count_request(wire *w, count_request *message) {
    wire_u32(w, &message->type, GSTAGE_COMPLEX128);
    wire_require(w, message->type);
    wire_missing(w, message->type, &message->missing);
    message->bins = wire_words(w, message->edges, message->bins, COUNT_MOST_BINS);
    wire_fixed(w, &message->top, sizeof message->top);
    for (size_t i = 1; i < message->bins; i++)
        wire_require(w, message->edges[i - 1] <= message->edges[i]);
    wire_u32(w, &message->tile_count, COUNT_MOST_TILES);
    for (uint32_t i = 0; i < message->tile_count && !w->failed; i++) {
        counted_tile *each = &message->tiles[i];
        wire_u64(w, &each->part);
        wire_u64(w, &each->tile);
        wire_u32(w, &each->codec, UINT32_MAX);
        wire_u32(w, &each->elements,
                 (uint32_t)(GSTAGE_TILE_BYTES / gstage_type_size(message->type)));
        wire_require(w, each->elements);
    }
    wire_require(w, message->tile_count);
}

void wire_bins_reply(wire *w, uint32_t *status, histogram *result) {
    wire_u32(w, status, GSTAGE_SYSTEM_ERROR);
    wire_fixed(w, &result->least, sizeof result->least);
    wire_fixed(w, &result->most, sizeof result->most);
    wire_tuple(w, (uint32_t)result->bins, result->counts);
}
