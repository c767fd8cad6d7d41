// The backend for host memory. It finds ranges and compresses with c-blosc2, on the caller's
// thread.
#include "common/codec/chunk_header.h"
#include "common/error.h"
#include "plugins/shared/host_table.hpp"
#include "plugins/shared/rounding.hpp"

extern "C" {
#include "common/array/copy.h"
#include "common/codec/chunk.h"
}

#include <gstage/backend.h>

#if !defined(__x86_64__) || defined(__clang__) || defined(__SANITIZE_THREAD__)
#define FOR_EACH_VECTOR_WIDTH
#elif __GNUC__ >= 12
#define FOR_EACH_VECTOR_WIDTH                                                                      \
    __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define FOR_EACH_VECTOR_WIDTH __attribute__((target_clones("avx2", "default")))
#endif

namespace gstage {
namespace {

template <class Element>
FOR_EACH_VECTOR_WIDTH void scan(KeyRange<Element> &found, const void *data, size_t count,
                                RangeRules rules) {
    constexpr size_t GROUP = 16384 / sizeof(typename Element::Bits);
    const auto *values = static_cast<const typename Element::Bits *>(data);
    KeyRange<Element> keys = found;
    for (size_t at = 0; at < count; at += GROUP)
        keys.add(values + at, static_cast<int>(lesser(GROUP, count - at)), rules);
    found = keys;
}

template <class Element>
FOR_EACH_VECTOR_WIDTH void round_all(void *data, size_t count, const Rounding &rounding) {
    const Rounder<Element, true> round(rounding);
    auto *values = static_cast<typename Element::Bits *>(data);
    for (size_t i = 0; i < count; i++)
        values[i] = round(values[i]);
}

void find_range(gstage_tile &tile, const void *values) {
    tile.range = with_element(tile.type, [&](auto element) {
        KeyRange<decltype(element)> keys;
        scan(keys, values, gstage_tile_elements(&tile), range_rules_for(tile));
        return range_from_keys(tile.type, keys.low, keys.high, keys.nans);
    });
}

// Each stretch is scanned while its copy has left it in the cache. A large chunk is written past
// the cache, since the store's memory is seldom there, and would first have to be read.
void copy_with_range(gstage_tile &tile, char *to) {
    constexpr size_t STRETCH = 64 << 10;
    const size_t size = gstage_tile_bytes(&tile);
    const auto *from = static_cast<const char *>(tile.data);
    tile.range = with_element(tile.type, [&](auto element) {
        using Element = decltype(element);
        KeyRange<Element> keys;
        for (size_t at = 0; at < size; at += STRETCH) {
            const size_t bytes = lesser(STRETCH, size - at);
            strided_copy copy = {to + at, from + at, 1, 1, {bytes}, {1}, {1}, size > 2 * STRETCH};
            copy_run_unfenced(&copy);
            scan(keys, from + at, bytes / sizeof(typename Element::Bits), range_rules_for(tile));
        }
        return range_from_keys(tile.type, keys.low, keys.high, keys.nans);
    });
    copy_fence();
}

gstage_status encode_tile(gstage_tile &tile, bool is_from_gpu, gstage_error *error) {
    if (!gstage_tile_makes_chunk(&tile)) {
        find_range(tile, tile.data);
        return GSTAGE_OK;
    }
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
    with_coding(tile.type, codec, [&](auto element, auto rounds) {
        if constexpr (decltype(rounds)::value)
            round_all<decltype(element)>(values, count, rounding_for(tile));
    });
    if (stored) {
        const chunk_header header = chunk_header_stored(size, element_size);
        memcpy(tile.chunk, &header, sizeof header);
        tile.chunk_size = header.chunk_size;
    } else {
        const chunk_effort effort =
            is_from_gpu || codec == GSTAGE_CODEC_BOUNDED ? CHUNK_SMALL : CHUNK_FAST;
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
