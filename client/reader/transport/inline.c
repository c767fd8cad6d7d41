#include "client/reader/transport/inline.h"

static gstage_status inline_fetch(transfer *t, gstage_error *error) {
    for (tile_fetch *fetch = t->fetches; fetch < t->fetches + t->count; fetch++) {
        const carried_tile *carried = transfer_carried(t, fetch);
        if (!carried || fetch->slab->located)
            continue;
        arrival *tile = decoder_prepare(t->decoder, fetch, carried->checksum);
        if (!tile)
            return FAIL_MEMORY(error);
        tile->chunk = carried->chunk;
        TRY(decoder_submit(t->decoder, error));
    }
    return GSTAGE_OK;
}

const tile_transport inline_transport = {.fetch = inline_fetch};
