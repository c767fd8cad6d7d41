// What the kernels are told about a tile, and what they tell back.
#pragma once

#include "common/codec/chunk_header.h"
#include "plugins/shared/addressing.hpp"
#include "plugins/shared/payload_room.hpp"
#include "plugins/shared/pieces.hpp"
#include "plugins/shared/plan.hpp"
#include "plugins/shared/range.hpp"

#include <gstage/backend.h>

namespace gstage {

constexpr int GRANULE = 32; // bytes of a plane that one thread codes

// One thread block makes one Blosc2 block, of 64 KiB at most.
PORTABLE constexpr int block_elements(size_t element_size) {
    return lesser(16384, static_cast<int>(65536 / element_size));
}

constexpr unsigned long long NO_ORIGIN = ~0ULL; // the bits of a NaN

struct TileResult {
    long long low, high; // the range, as the keys of range.hpp
    uint32_t chunk_size; // blocks take their places in the chunk by adding to this
    uint32_t nans;
    uint32_t payload_size; // of a bounded chunk, and 0 for a plain one
    MomentSums sums;       // the first to add to them replaces NO_ORIGIN by its own origin
    uint64_t checksum;
    bool has_checksum;
    // The rest is for the bounded codec.
    bool is_encoded;                 // the bounded chunk stands, and no lossless one is tried
    uint32_t lossless_size;          // of the planes of a lossless chunk, as the sample suggests it
    uint32_t rival_size;             // of a bounded chunk that waits for the lossless one
    long long block_low, block_high; // in a block's first tile: the range of the block's samples
    double error_bound;              // what a relative bound has come to

    // Forgets what a second pass over the values would count twice.
    PORTABLE void start_over() {
        nans = 0;
        sums = {bits_as<double>(NO_ORIGIN)};
    }
};

struct TileTask {
    const char *data;
    uint32_t elements;
    bool in_quads; // four elements at a time can be loaded as aligned vectors
    bool is_contiguous;
    Addressing<uint32_t> addressing; // in elements
    PlaneCode *codes;                // one for each byte of an element
    uint8_t *chunk;
    uint8_t *checksum_sums; // 64 bytes for each KiB of the chunk
    RangeRules rules;
    // The rest is for the bounded codec.
    TileShape shape;
    double error_bound;
    bool has_fill;
    uint64_t fill;
    uint8_t *payload; // a PayloadRoom, and afterwards the place where a rival waits
    double relative_bound;
    gstage_range block_range;
    uint32_t tiles_before; // in the writer's block. Their tasks and results precede this one's.
    uint64_t block_size;   // in a block's first tile: the bytes of all its tiles in the job
};

// Tiles of one type, operation and codec, which share their kernel launches. With
// GSTAGE_CODEC_NONE the kernels only find ranges.
struct TileGroup {
    gstage_type type;
    gstage_codec codec;
    const TileTask *tasks;
    TileResult *results;
    unsigned count, most_elements;
};

inline size_t checksum_sums_size(const gstage_tile &tile) {
    return (gstage_chunk_bound(gstage_tile_bytes(&tile)) / 1024 + 1) * 64;
}

inline size_t scratch_needed(const gstage_tile &tile) {
    const size_t size = gstage_type_size(tile.type);
    if (gstage_tile_codec(&tile) == GSTAGE_CODEC_NONE)
        return 0;
    const size_t lossless = size * sizeof(PlaneCode) +
                            gstage_chunk_bound(gstage_tile_bytes(&tile)) + checksum_sums_size(tile);
    if (!takes_bound(tile.type, gstage_tile_codec(&tile)))
        return lossless;
    const TileShape shape = TileShape::of(tile);
    return lossless +
           PayloadRoom(nullptr, shape.numbers, static_cast<uint32_t>(size / shape.parts)).size();
}

inline void prepare_task(const gstage_tile &tile, uint8_t *scratch, TileTask &task,
                         TileResult &result) {
    const size_t size = gstage_type_size(tile.type);
    uint64_t count[GSTAGE_MAX_DIMS] = {1};
    int64_t strides[GSTAGE_MAX_DIMS] = {1};
    for (int axis = 0; axis < tile.ndim; axis++) {
        count[axis] = tile.count[axis];
        strides[axis] = static_cast<int64_t>(tile.pitch[axis]);
    }
    task.data = static_cast<const char *>(tile.data);
    task.elements = static_cast<uint32_t>(gstage_tile_elements(&tile));
    task.addressing = Addressing<uint32_t>::of(greater(tile.ndim, 1), count, strides);
    const auto &where = task.addressing;
    const uint64_t places =
        reinterpret_cast<uintptr_t>(tile.data) | (where.jumps[0].by | where.jumps[1].by) * size;
    task.in_quads = places % lesser<size_t>(4 * size, 16) == 0 && where.jump_count <= 2 &&
                    (where.row % 4 == 0 || where.jump_count == 0);
    task.is_contiguous = gstage_tile_is_contiguous(&tile);
    task.codes = reinterpret_cast<PlaneCode *>(scratch);
    task.chunk = scratch + size * sizeof(PlaneCode);
    task.checksum_sums = task.chunk + gstage_chunk_bound(gstage_tile_bytes(&tile));
    task.rules = range_rules_for(tile);
    task.shape = TileShape::of(tile);
    task.error_bound = tile.error_bound;
    task.has_fill = tile.has_fill;
    task.fill = tile.fill;
    task.payload = task.checksum_sums + checksum_sums_size(tile);
    task.relative_bound = tile.relative_bound;
    task.block_range = tile.block_range;
    task.tiles_before = 0;
    task.block_size = gstage_tile_bytes(&tile);
    const uint32_t blocks = (task.elements - 1) / block_elements(size) + 1;
    result = {};
    result.start_over();
    result.low = result.block_low = KEY_MAX<long long>;
    result.high = result.block_high = KEY_MIN<long long>;
    result.chunk_size = static_cast<uint32_t>(sizeof(chunk_header) + blocks * sizeof(uint32_t));
}

inline bool share_bound(const gstage_tile &earlier, const gstage_tile &tile) {
    return earlier.relative_bound > 0 && tile.relative_bound > 0 && earlier.block == tile.block;
}

// Has a task that was just prepared share its relative bound with the one before it in memory.
inline void continue_block(TileTask *task) {
    task->tiles_before = task[-1].tiles_before + 1;
    (task - task->tiles_before)->block_size += task->block_size;
}

// Gives the tile its range and its place in the sink, and writes its header there. Returns where
// the rest of the chunk is on the GPU.
inline const void *finish_tile(const TileTask &task, const TileResult &result, gstage_tile &tile) {
    tile.range = range_from_keys(tile.type, result.low, result.high, result.nans);
    tile.moments = result.sums.moments(tile.type, tile.range);
    tile.chunk_size = 0;
    if (tile.relative_bound > 0)
        tile.error_bound = result.error_bound;
    tile.checksum = result.checksum;
    tile.has_checksum = result.has_checksum;
    if (!gstage_tile_makes_chunk(&tile))
        return nullptr;
    const auto size = static_cast<uint32_t>(gstage_type_size(tile.type));
    const bool stored = gstage_tile_codec(&tile) == GSTAGE_CODEC_NONE;
    const chunk_header header =
        stored                ? chunk_header_stored(task.elements * size, size)
        : result.payload_size ? BoundedFrame::header(result.payload_size, result.chunk_size)
                              : chunk_header_planes(task.elements * size, size,
                                                    block_elements(size) * size, result.chunk_size);
    tile.chunk_size = header.chunk_size;
    tile.chunk = gstage_sink_take(tile.sink, header.chunk_size);
    memcpy(tile.chunk, &header, sizeof header);
    return stored ? tile.data : task.chunk + sizeof header;
}

} // namespace gstage
