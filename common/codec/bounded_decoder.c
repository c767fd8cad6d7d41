/* The payload is first decompressed into the thread's own memory. Nothing after that reads the
 * chunk, so a mapped chunk that changes can do no harm here. */
#include "common/codec/bounded_decoder.h"

#include "common/codec/payload.h"
#include "common/error.h"
#include "common/util.h"

#include <gstage/backend.h>
#include <stdatomic.h>

_Static_assert(GSTAGE_TILE_BYTES + PAYLOAD_READING_BYTES + 128 <= CHUNK_WORKSPACE_BYTES, "");

typedef struct open_tile {
    bounded_header header;
    uint32_t numbers;
    size_t number_size;
    size_t first, end; /* of the numbers that are wanted */
    const uint8_t *payload;
    payload_pass pass;
} open_tile;

/* Returns 0 for a plain chunk. */
static size_t payload_size_of(const chunk_claim *claim) {
    chunk_header header;
    if (claim->element_size == 1 || claim->size < sizeof header)
        return 0;
    memcpy(&header, claim->data, sizeof header);
    atomic_signal_fence(memory_order_seq_cst); /* keeps the compiler from reading it again */
    return chunk_is_bounded(&header) ? header.size : 0;
}

static gstage_status open_payload(const chunk_claim *claim, size_t size, open_tile *tile,
                                  gstage_error *error) {
    size_t tile_bytes = claim->elements * claim->element_size;
    if (size < sizeof tile->header || size >= tile_bytes || tile_bytes > GSTAGE_TILE_BYTES)
        return FAIL(error, GSTAGE_CORRUPT, "its header is not that of the tile asked for");
    char *memory = chunk_thread_workspace();
    chunk_claim bytes = *claim;
    bytes.elements = size;
    bytes.element_size = 1;
    bytes.skip_first = bytes.skip_last = 0;
    TRY(chunk_decode(&bytes, memory, NULL, error));
    memcpy(&tile->header, memory, sizeof tile->header);
    tile->payload = (const uint8_t *)memory;
    tile->number_size = bounded_number_size(tile->header.type);
    if (!bounded_header_is_valid(&tile->header, (uint32_t)tile_bytes) ||
        claim->element_size % tile->number_size || claim->element_size > 2 * tile->number_size)
        return FAIL(error, GSTAGE_CORRUPT, "its payload is not that of the tile asked for");
    size_t parts = claim->element_size / tile->number_size;
    tile->numbers = (uint32_t)(claim->elements * parts);
    tile->first = claim->skip_first * parts;
    tile->end = tile->numbers - claim->skip_last * parts;
    if (bounded_stream_start(&tile->header, tile->numbers, BOUNDED_STREAMS) != size ||
        !payload_begin_reading(&tile->pass, &tile->header, tile->numbers, (uint8_t *)memory,
                               memory + round_up(size + RESIDUALS_OVERRUN, 64)))
        return FAIL(error, GSTAGE_CORRUPT, "its payload does not have the size that it states");
    return GSTAGE_OK;
}

/* A sink gets each stretch from the start of `room`, which so stays in the cache. */
static void read_stretches(open_tile *tile, bool as_integers, char *room, const chunk_sink *sink,
                           size_t parts) {
    for (size_t at = 0; at < tile->end; at += RESIDUALS_STRETCH) {
        size_t count = min_u64(RESIDUALS_STRETCH, tile->end - at);
        payload_read(&tile->pass, count);
        if (at + count <= tile->first)
            continue;
        char *to = sink ? room : room + at * tile->number_size;
        if (as_integers)
            memcpy(to, tile->pass.integers, count * tile->number_size);
        else
            tile->pass.loops->restore(&tile->header, tile->pass.integers, count, to);
        if (sink)
            sink->take(sink->context, to, at / parts, count / parts);
    }
}

static gstage_status place_exceptions(const open_tile *tile, char *room, gstage_error *error) {
    const bounded_header *header = &tile->header;
    const uint8_t *positions =
        tile->payload + bounded_stream_start(header, tile->numbers, BOUNDED_STREAM_POSITIONS);
    const uint8_t *values =
        tile->payload + bounded_stream_start(header, tile->numbers, BOUNDED_STREAM_VALUES);
    for (size_t i = 0; i < header->exceptions; i++) {
        uint32_t position;
        memcpy(&position, positions + i * sizeof position, sizeof position);
        if (position >= tile->numbers)
            return FAIL(error, GSTAGE_CORRUPT, "one of its exact values lies outside it");
        memcpy(room + position * tile->number_size, values + i * tile->number_size,
               tile->number_size);
    }
    return GSTAGE_OK;
}

gstage_status bounded_decode(const chunk_claim *claim, void *room, const chunk_sink *sink,
                             gstage_error *error) {
    size_t size = payload_size_of(claim);
    if (!size)
        return chunk_decode(claim, room, sink, error);
    if (!room)
        return FAIL_MEMORY(error);
    open_tile tile;
    TRY(open_payload(claim, size, &tile, error));
    /* Exceptions come in any order, so a tile that has some goes to the sink whole. */
    bool has_exceptions = tile.header.exceptions;
    read_stretches(&tile, false, room, has_exceptions ? NULL : sink,
                   claim->element_size / tile.number_size);
    TRY(place_exceptions(&tile, room, error));
    if (sink && has_exceptions)
        sink->take(sink->context, room, 0, claim->elements);
    return GSTAGE_OK;
}

gstage_status bounded_decode_integers(const chunk_claim *claim, void *room, bounded_header *header,
                                      gstage_error *error) {
    *header = (bounded_header){0};
    size_t size = payload_size_of(claim);
    if (!size)
        return chunk_decode(claim, room, NULL, error);
    open_tile tile;
    TRY(open_payload(claim, size, &tile, error));
    if (!tile.header.exceptions && tile.number_size == tile.pass.loops->width)
        *header = tile.header;
    read_stretches(&tile, header->type, room, NULL, 1);
    return place_exceptions(&tile, room, error);
}
