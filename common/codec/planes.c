#include "common/codec/planes.h"

#include "common/simd/unfilter.h"

#include <gstage/backend.h>

enum { LONGEST_BLOCK = 65536 };

_Static_assert(GSTAGE_TILE_BYTES <= FRAMES_BYTES &&
                   GSTAGE_TILE_BYTES / LONGEST_PLANE <= MOST_FRAMES,
               "one call decodes all frames of a tile");

/* A sink gets this much at a time at most, out of the first-level cache. */
enum { PIECE_BYTES = 16384 };

static size_t block_elements(size_t element_size) {
    return min_u64(LONGEST_PLANE, LONGEST_BLOCK / element_size);
}

bool planes_apply(const chunk_header *header) {
    uint32_t size = header->element_size;
    if (!size || size > MOST_PLANES || size & (size - 1) || header->size > GSTAGE_TILE_BYTES)
        return false;
    chunk_header usual = chunk_header_planes(
        header->size, size, (uint32_t)block_elements(size) * size, header->chunk_size);
    return !memcmp(header, &usual, sizeof usual);
}

/* The Zstandard frame of one Blosc2 block, or nothing. Blosc2 takes one that is as long as the
 * block for the block's own bytes. */
static stretch find_frame(stretch chunk, size_t number, size_t block_size) {
    stretch table = chunk;
    uint64_t offset;
    uint64_t size;
    if (!stretch_take(&table, sizeof(chunk_header) + 4 * number) ||
        !stretch_number(&table, 4, &offset) || !stretch_take(&chunk, offset) ||
        !stretch_number(&chunk, 4, &size) || size > chunk.size || size == block_size)
        return (stretch){0};
    return (stretch){chunk.data, size};
}

bool planes_are_one(const chunk_header *header) {
    static const uint8_t none[sizeof header->filters];
    return header->element_size == 1 && header->block_size == header->size &&
           header->flags >> CHUNK_CODEC_SHIFT == CHUNK_FORMAT_ZSTD &&
           !(header->flags & CHUNK_STORED) && !header->more_flags[1] &&
           !memcmp(header->filters, none, sizeof none);
}

bool planes_decode_one(frames_decoder *decoder, const chunk_claim *claim, uint8_t *room) {
    stretch bytes = find_frame((stretch){claim->data, claim->size}, 0, claim->elements);
    return frames_decode_bytes(decoder, bytes, room, claim->elements);
}

static void unfilter_frame(const frame *f, size_t size, size_t first, uint8_t *room,
                           const chunk_sink *sink) {
    uint8_t last[MOST_PLANES] = {0};
    if (!sink) {
        SIMD_BEST(unfilter)(f->planes, size, 0, f->plane_size, last, room + first * size);
        return;
    }
    _Alignas(64) uint8_t values[PIECE_BYTES];
    size_t most = (sink->best_bytes ? min_u64(sink->best_bytes, PIECE_BYTES) : PIECE_BYTES) / size;
    for (size_t at = 0; at < f->plane_size; at += most) {
        size_t count = min_u64(most, f->plane_size - at);
        SIMD_BEST(unfilter)(f->planes, size, at, count, last, values);
        sink->take(sink->context, values, first + at, count);
    }
}

bool planes_decode(frames_decoder *decoder, const chunk_claim *claim, uint8_t *room,
                   const chunk_sink *sink) {
    size_t size = claim->element_size;
    size_t each = block_elements(size);
    size_t first = claim->skip_first / each;
    size_t end = divide_up(claim->elements - claim->skip_last, each);
    frame frames[MOST_FRAMES];
    for (size_t number = first; number < end; number++) {
        frame *f = &frames[number - first];
        f->plane_size = min_u64(each, claim->elements - number * each);
        f->bytes = find_frame((stretch){claim->data, claim->size}, number, f->plane_size * size);
    }
    if (!frames_decode_planes(decoder, claim->data, frames, end - first, size))
        return false;
    for (size_t number = first; number < end; number++)
        unfilter_frame(&frames[number - first], size, number * each, room, sink);
    return true;
}
