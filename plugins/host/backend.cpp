// The backend for host memory. It finds ranges and moments, and encodes, on the caller's thread.
// Its lossless chunks are made by c-blosc2.
#include "common/codec/chunk_header.h"
#include "common/error.h"
#include "plugins/host/bounded_encoder.hpp"
#include "plugins/shared/host_table.hpp"
#include "plugins/shared/sweep.hpp"

extern "C" {
#include "common/array/copy.h"
#include "common/codec/chunk.h"
}

#include <gstage/backend.h>

namespace gstage {
namespace {

// What has been seen of a tile.
template <class Element>
struct Survey {
    KeyRange<Element> keys;
    MomentSums sums;

    void report(gstage_tile &tile) const {
        tile.range = range_from_keys(tile.type, keys.low, keys.high, keys.nans);
        tile.moments = sums.moments(tile.type, tile.range);
    }
};

template <class Element>
FOR_EACH_VECTOR_WIDTH void scan(Survey<Element> &found, const void *data, size_t count,
                                RangeRules rules) {
    Survey<Element> own = found;
    sweep(static_cast<const typename Element::Bits *>(data), static_cast<int>(count), rules,
          own.keys, own.sums);
    found = own;
}

void find_range(gstage_tile &tile, const void *values) {
    with_element(tile.type, [&](auto element) {
        Survey<decltype(element)> survey;
        scan(survey, values, gstage_tile_elements(&tile), range_rules_for(tile));
        survey.report(tile);
    });
}

gstage_status find_only_range(gstage_tile &tile, gstage_error *error) {
    const void *values = tile.data;
    if (!gstage_tile_is_contiguous(&tile)) {
        char *gathered = chunk_thread_buffer(0);
        if (!gathered)
            return FAIL_MEMORY(error);
        tile_gather(&tile, gathered);
        values = gathered;
    }
    find_range(tile, values);
    return GSTAGE_OK;
}

// Each stretch is scanned while its copy has left it in the cache. A large chunk is written past
// the cache, since the store's memory is seldom there, and would first have to be read.
void copy_with_range(gstage_tile &tile, char *to) {
    constexpr size_t STRETCH = SWEEP_AHEAD;
    constexpr size_t LARGE = 128 << 10;
    const size_t size = gstage_tile_bytes(&tile);
    const auto *from = static_cast<const char *>(tile.data);
    with_element(tile.type, [&](auto element) {
        using Element = decltype(element);
        Survey<Element> survey;
        for (size_t at = 0; at < size; at += STRETCH) {
            const size_t bytes = lesser(STRETCH, size - at);
            strided_copy copy = {to + at, from + at, 1, 1, {bytes}, {1}, {1}, size > LARGE};
            copy_run_unfenced(&copy);
            scan(survey, from + at, bytes / sizeof(typename Element::Bits), range_rules_for(tile));
        }
        survey.report(tile);
    });
    copy_fence();
}

// Makes the smaller of the tile's bounded and lossless chunks. The latter costs little where it is
// much larger, since Blosc2 then gives up early.
gstage_status encode_within_bound(gstage_tile &tile, const char *values, chunk_effort effort,
                                  gstage_error *error) {
    static_assert(int{PAYLOAD_WRITING_BYTES} <= int{CHUNK_WORKSPACE_BYTES});
    constexpr size_t SLACK = 256; // compressors give up a little before their room is full
    char *spare = chunk_thread_buffer(1);
    char *workspace = chunk_thread_workspace();
    if (!spare || !workspace)
        return FAIL_MEMORY(error);
    tile.chunk_size = with_number(tile.type, [&](auto number) {
        return encode_bounded<decltype(number)>(tile, values, spare, workspace);
    });
    const size_t size = gstage_tile_bytes(&tile);
    const size_t element_size = gstage_type_size(tile.type);
    if (!tile.chunk_size)
        return chunk_encode(values, size, element_size, effort, tile.chunk, &tile.chunk_size,
                            error);
    uint32_t lossless_size = 0;
    TRY(chunk_encode_below(tile.chunk_size + SLACK, values, size, element_size, effort, spare,
                           &lossless_size, error));
    if (lossless_size && lossless_size <= tile.chunk_size)
        memcpy(tile.chunk, spare, tile.chunk_size = lossless_size);
    return GSTAGE_OK;
}

gstage_status encode_tile(gstage_tile &tile, bool is_from_gpu, gstage_error *error) {
    if (!gstage_tile_makes_chunk(&tile))
        return find_only_range(tile, error);
    const size_t count = gstage_tile_elements(&tile);
    const size_t element_size = gstage_type_size(tile.type);
    const size_t size = count * element_size;
    const gstage_codec codec = gstage_tile_codec(&tile);
    const bool stored = codec == GSTAGE_CODEC_NONE || size <= 256;
    tile.chunk = gstage_sink_peek(tile.sink, gstage_chunk_bound(size));
    char *values = stored ? reinterpret_cast<char *>(tile.chunk) + sizeof(chunk_header)
                          : chunk_thread_buffer(0);
    if (!values)
        return FAIL_MEMORY(error);
    if (codec == GSTAGE_CODEC_NONE) {
        copy_with_range(tile, values);
    } else {
        tile_gather(&tile, values); // a private copy, which the writer cannot change any more
        find_range(tile, values);
    }
    const chunk_effort effort = is_from_gpu ? CHUNK_SMALL : CHUNK_FAST;
    if (stored) {
        const chunk_header header = chunk_header_stored(size, element_size);
        memcpy(tile.chunk, &header, sizeof header);
        tile.chunk_size = header.chunk_size;
    } else if (takes_bound(tile.type, codec)) {
        TRY(encode_within_bound(tile, values, effort, error));
    } else {
        TRY(chunk_encode(values, size, element_size, effort, tile.chunk, &tile.chunk_size, error));
    }
    gstage_sink_take(tile.sink, tile.chunk_size);
    return GSTAGE_OK;
}

gstage_status encode(gstage_backend_state *, gstage_job *job, gstage_error *error) {
    for (size_t i = 0; i < job->tile_count; i++)
        TRY(encode_tile(job->tiles[i], job->device >= 0, error));
    return GSTAGE_OK;
}

} // namespace
} // namespace gstage

PLUGIN_TABLE gstage_backend_api gstage_backend = gstage::host_backend_table(gstage::encode);
