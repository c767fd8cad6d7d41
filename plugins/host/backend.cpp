// The backend for host memory: vectorized statistics, and c-blosc2, on the caller's thread.
#include "common/chunk_header.h"
#include "common/error.h"
#include "plugins/shared/range.hpp"

extern "C" {
#include "common/chunk.h"
#include "common/copy.h"
}

#include <gstage/backend.h>

#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define FOR_EACH_VECTOR_WIDTH                                                                      \
    __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define FOR_EACH_VECTOR_WIDTH
#endif

namespace gstage {
namespace {

template <class Element>
FOR_EACH_VECTOR_WIDTH KeyRange<Element> scan(const void *data, size_t count) {
    constexpr size_t GROUP = 16384 / sizeof(typename Element::Bits);
    const auto *values = static_cast<const typename Element::Bits *>(data);
    KeyRange<Element> keys;
    for (size_t at = 0; at < count; at += GROUP)
        keys.add(values + at, static_cast<int>(lesser(GROUP, count - at)));
    return keys;
}

gstage_status encode_tile(gstage_tile &tile, gstage_sink &sink, gstage_error *error) {
    const size_t count = gstage_tile_elements(&tile);
    const size_t element_size = gstage_type_size(tile.type);
    const size_t size = count * element_size;
    const bool stored = tile.codec == GSTAGE_CODEC_NONE || size <= 256;
    tile.chunk = gstage_sink_peek(&sink, gstage_chunk_bound(size));
    char *values = stored ? reinterpret_cast<char *>(tile.chunk) + sizeof(chunk_header)
                          : chunk_thread_buffer(0);
    if (!values)
        return FAIL_MEMORY(error);
    tile_gather(&tile, values); // a private copy, which the writer cannot change any more
    tile.range = with_element(tile.type, [&](auto element) {
        const auto keys = scan<decltype(element)>(values, count);
        return range_from_keys(tile.type, keys.low, keys.high, keys.nans);
    });
    if (stored) {
        const chunk_header header = chunk_header_stored(size, element_size);
        memcpy(tile.chunk, &header, sizeof header);
        tile.chunk_size = header.chunk_size;
    } else {
        TRY(chunk_encode(values, size, element_size, tile.chunk, &tile.chunk_size, error));
    }
    gstage_sink_take(&sink, tile.chunk_size);
    return GSTAGE_OK;
}

gstage_status open(const gstage_backend_setup *, gstage_backend_state **state, gstage_device *,
                   int *device_count, gstage_error *) {
    *state = nullptr;
    *device_count = 0;
    return GSTAGE_OK;
}

void close(gstage_backend_state *) {}

gstage_status encode(gstage_backend_state *, gstage_job *job, gstage_error *error) {
    for (size_t i = 0; i < job->tile_count; i++)
        TRY(encode_tile(job->tiles[i], job->sink, error));
    return GSTAGE_OK;
}

} // namespace
} // namespace gstage

GSTAGE_API const gstage_backend_api gstage_backend = {GSTAGE_BACKEND_VERSION,
                                                      gstage::open,
                                                      gstage::close,
                                                      gstage::encode,
                                                      nullptr,
                                                      nullptr,
                                                      nullptr,
                                                      nullptr};
