// What the decoder's kernels are told about a tile, and how its scratch memory is laid out.
#pragma once

#include "plugins/cuda/decode/frame.cuh"
#include "plugins/cuda/decode/placement.cuh"
#include "plugins/cuda/decode/sums.cuh"
#include "plugins/shared/pieces.hpp"

namespace gstage::decode {

// One thread block decodes up to this many pieces, which share a tree.
constexpr uint32_t PIECES_AT_ONCE = 16;

// Whatever the kernels put into scratch memory starts at a multiple of this, and they may read up
// to twice as far outside it.
constexpr uint32_t SCRATCH_GRAIN = 32;

PORTABLE uint32_t parts_of(uint32_t size, uint32_t part) {
    return (size + part - 1) / part;
}

PORTABLE uint32_t in_grains(uint32_t size) {
    return parts_of(size, SCRATCH_GRAIN) * SCRATCH_GRAIN;
}

// One byte plane of one block of a lossless chunk. The scratch memory starts with these.
struct alignas(16) PlaneSource {
    const uint8_t *literals; // null for a plane of zeros
    uint32_t segments_at;    // in the scratch memory; see decode_segments
    uint32_t runs;
};

struct BoundedTask {
    bounded_header header;
    uint32_t numbers;
    uint32_t stream_at[BOUNDED_STREAMS]; // in the scratch memory
    SumPlan sums;
};

struct Task {
    gpu_tile_form form;
    uint32_t size, elements, element_size;
    const uint8_t *chunk;
    uint8_t *scratch;
    uint64_t checksum;
    uint32_t has_checksum;
    uint32_t scratch_size, scratch_used;
    uint32_t first_block, end_block; // those with wanted elements
    uint32_t piece_groups;           // the thread blocks that decode its pieces
    Placement placement;
    BoundedTask bounded;

    PORTABLE uint32_t elements_in(uint32_t block) const {
        const uint32_t most = block_elements(element_size);
        return lesser(elements - block * most, most);
    }
    PORTABLE PlaneSource *sources_of(uint32_t block) const {
        return reinterpret_cast<PlaneSource *>(scratch) + block * element_size;
    }
};

// The tasks of one burst of kernels follow this in memory.
struct alignas(16) Wave {
    uint32_t declined[GPU_WAVE_TILES];
    SequenceCodes codes;

    PORTABLE Task *tasks() {
        return reinterpret_cast<Task *>(this + 1);
    }
};

inline uint32_t plane_count(const gpu_tile &tile) {
    const auto size = static_cast<uint32_t>(tile.wanted.element_size);
    return parts_of(gpu_tile_elements(&tile), block_elements(size)) * size;
}

// Returns the size of the scratch memory.
inline uint32_t lay_out_bounded(const gpu_tile &tile, BoundedTask &task) {
    task.header = tile.bounded;
    const uint32_t number_size = bounded_number_size(task.header.type);
    task.numbers =
        gpu_tile_elements(&tile) * static_cast<uint32_t>(tile.wanted.element_size) / number_size;
    uint32_t end = 0;
    for (int stream = BOUNDED_STREAM_CLASSES; stream < BOUNDED_STREAMS; stream++) {
        task.stream_at[stream] = end;
        end += in_grains(bounded_stream_size(&task.header, task.numbers, stream));
    }
    task.sums = SumPlan::of(task.header, task.numbers, end);
    return end;
}

inline bool recognize_bounded(const uint8_t *chunk, uint32_t bytes, gpu_tile &tile) {
    constexpr uint32_t AROUND = BoundedFrame::BLOCK_AT + 13; // the chunk, less its pieces
    if (tile.size < AROUND + 3 + sizeof tile.bounded)
        return false;
    memcpy(&tile.bounded, chunk + BOUNDED_HEADER_AT, sizeof tile.bounded);
    if (!bounded_header_is_valid(&tile.bounded, bytes) ||
        tile.wanted.element_size % bounded_number_size(tile.bounded.type))
        return false;
    BoundedTask task;
    tile.form = GPU_TILE_BOUNDED;
    tile.scratch_size = lay_out_bounded(tile, task);
    const uint32_t payload = bounded_stream_start(&task.header, task.numbers, BOUNDED_STREAMS);
    const chunk_header expected = BoundedFrame::header(payload, tile.size);
    return !memcmp(chunk, &expected, sizeof expected);
}

inline bool recognize(const void *chunk, gpu_tile *tile) {
    const auto size = static_cast<uint32_t>(tile->wanted.element_size);
    const uint32_t bytes = gpu_tile_elements(tile) * size;
    const uint32_t planes = plane_count(*tile);
    chunk_header header;
    if (tile->size < sizeof header + 4 * planes / size + BlockFrame::PREFIX)
        return false;
    memcpy(&header, chunk, sizeof header);
    if (tile->may_be_bounded && chunk_is_bounded(&header))
        return recognize_bounded(static_cast<const uint8_t *>(chunk), bytes, *tile);
    const chunk_header expected =
        chunk_header_planes(bytes, size, block_elements(size) * size, tile->size);
    // A literal takes a bit of the chunk at least. A run takes more, and stands for more bytes of
    // the tile than its segment has.
    tile->form = GPU_TILE_PLANES;
    tile->scratch_size = lesser(bytes, 8 * tile->size) + 4 * SCRATCH_GRAIN +
                         planes * static_cast<uint32_t>(sizeof(PlaneSource) + 3 * SCRATCH_GRAIN);
    return !memcmp(&header, &expected, sizeof header);
}

inline void prepare_task(const gpu_tile &tile, Task &task) {
    const auto size = static_cast<uint32_t>(tile.wanted.element_size);
    task.form = tile.form;
    task.size = tile.size;
    task.elements = gpu_tile_elements(&tile);
    task.element_size = size;
    task.chunk = reinterpret_cast<const uint8_t *>(tile.chunk);
    task.scratch = reinterpret_cast<uint8_t *>(tile.scratch);
    task.checksum = tile.checksum;
    task.has_checksum = tile.has_checksum;
    task.scratch_size = tile.scratch_size;
    task.first_block = task.end_block = task.piece_groups = 0;
    if (tile.form == GPU_TILE_BOUNDED) {
        lay_out_bounded(tile, task.bounded);
        task.placement.set(tile, bounded_number_size(tile.bounded.type), true,
                           tile.bounded.exceptions);
        for (int stream = BOUNDED_STREAM_CLASSES; stream < BOUNDED_STREAMS; stream++)
            task.piece_groups +=
                parts_of(bounded_stream_size(&tile.bounded, task.bounded.numbers, stream),
                         PIECES_AT_ONCE * BOUNDED_PIECE);
        return;
    }
    const bool has_planes = tile.form == GPU_TILE_PLANES;
    task.placement.set(tile, size, has_planes || reinterpret_cast<uintptr_t>(tile.chunk) % 16 == 0,
                       false);
    task.first_block = task.placement.first / block_elements(size);
    task.end_block = parts_of(task.placement.end, block_elements(size));
    task.scratch_used =
        in_grains(plane_count(tile) * static_cast<uint32_t>(sizeof(PlaneSource))) + SCRATCH_GRAIN;
    if (has_planes)
        task.piece_groups = size * parts_of(task.end_block - task.first_block, PIECES_AT_ONCE);
}

// The thread block copies its task to shared memory. False if the tile has been declined.
template <int THREADS>
DEVICE bool load_task(Task &own, Wave *wave, unsigned tile) {
    const auto *words = reinterpret_cast<const uint32_t *>(wave->tasks() + tile);
    for (unsigned i = threadIdx.x; i < sizeof own / 4; i += THREADS)
        reinterpret_cast<uint32_t *>(&own)[i] = words[i];
    return !__syncthreads_or(threadIdx.x == 0 && wave->declined[tile]);
}

} // namespace gstage::decode
