// One job's way through a GPU. Its tiles are grouped by the kernels that they need, and their
// chunks may then be packed.
#pragma once

#include "plugins/shared/framing.hpp"
#include "plugins/shared/task.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace gstage {

// What the kernels of a pass read and write. The host has one copy, and the GPU another.
struct PassData {
    SequenceTables tables;
    TileResult results[GSTAGE_JOB_TILES];
    TileTask tasks[GSTAGE_JOB_TILES];
    uint32_t packed_slots[GSTAGE_JOB_TILES]; // the tasks of the chunks to pack, in the job's order
};

using ScratchNeed = size_t (*)(const gstage_tile &);

// The `scratch_needed` of a backend's table.
template <ScratchNeed NEEDED>
size_t scratch_share(const gstage_tile *tile) {
    return gstage_chunk_room(NEEDED(*tile));
}

// Chunks that one kernel packs. They move down within the scratch memory, and none of them to a
// place that one of the batch still has to leave.
struct PackBatch {
    const PassData *data; // the GPU's
    uint8_t *scratch;
    uint32_t first, count; // among `packed_slots`

    // A chunk goes to the sum of this over those before it.
    PORTABLE uint32_t lines_of(uint32_t chunk) const {
        return (size_of(chunk) + GSTAGE_CHUNK_ALIGNMENT - 1) / GSTAGE_CHUNK_ALIGNMENT;
    }

    // One of `threads` threads does its share of moving a chunk, which is to follow `lines` lines.
    PORTABLE void move(uint32_t chunk, size_t lines, uint32_t thread, uint32_t threads) const {
        struct alignas(16) Vector {
            uint64_t low, high;
        };
        auto *__restrict__ to =
            reinterpret_cast<Vector *>(scratch + lines * GSTAGE_CHUNK_ALIGNMENT);
        const auto *__restrict__ from =
            reinterpret_cast<const Vector *>(data->tasks[data->packed_slots[chunk]].chunk);
        const uint32_t vectors = (size_of(chunk) + sizeof(Vector) - 1) / sizeof(Vector);
        for (uint32_t i = thread; i < vectors; i += threads)
            to[i] = from[i];
    }

    PORTABLE uint32_t size_of(uint32_t chunk) const {
        return data->results[data->packed_slots[chunk]].chunk_size;
    }
};

class Pass {
  public:
    std::vector<TileGroup> groups;  // they point into the GPU's data
    std::vector<PackBatch> batches; // that follow the groups, one after the other

    // Fills in the host's data for the job's tiles.
    Pass(gstage_job &given, decltype(gstage_backend_api::scratch_needed) share, PassData &on_host,
         PassData *on_device)
        : job(given), data(on_host), slots(job.tile_count) {
        const gstage_tile *tiles = job.tiles;
        const auto kind = [&](uint32_t i) {
            return tiles[i].type << 16 | tiles[i].operation << 8 | gstage_tile_codec(&tiles[i]);
        };
        std::vector<uint32_t> by_kind(size());
        std::iota(by_kind.begin(), by_kind.end(), 0);
        std::stable_sort(by_kind.begin(), by_kind.end(),
                         [&](uint32_t a, uint32_t b) { return kind(a) < kind(b); });
        std::vector<size_t> places(size() + 1, job.margin);
        for (size_t i = 0; i < size(); i++)
            places[i + 1] = places[i] + share(&tiles[i]);
        for (uint32_t slot = 0; slot < size(); slot++) {
            const uint32_t i = by_kind[slot];
            slots[i] = slot;
            prepare_task(tiles[i], job.scratch + places[i], data.tasks[slot], data.results[slot]);
            if (!slot || kind(i) != kind(by_kind[slot - 1]))
                groups.push_back({tiles[i].type, gstage_tile_codec(&tiles[i]),
                                  on_device->tasks + slot, on_device->results + slot, 0, 0});
            else if (share_bound(tiles[by_kind[slot - 1]], tiles[i]))
                continue_block(&data.tasks[slot]);
            groups.back().count++;
            groups.back().most_elements =
                greater(groups.back().most_elements, data.tasks[slot].elements);
        }
        if (job.margin)
            plan_packing(places, on_device);
    }

    size_t size() const {
        return job.tile_count;
    }

    // The number of `packed_slots`.
    size_t packed() const {
        return batches.empty() ? 0 : batches.back().first + batches.back().count;
    }

    // Sets the tiles' ranges, headers and chunks, once the results are back on the host.
    void finish() {
        uint8_t *next_packed = job.scratch;
        for (size_t i = 0; i < size(); i++) {
            gstage_tile &tile = job.tiles[i];
            gstage_extent header = {tile.header, SIZE_MAX, 0};
            gstage_sink for_header = {&header, 0};
            gstage_sink *const sink = tile.sink;
            tile.sink = &for_header;
            const void *body = finish_tile(data.tasks[slots[i]], data.results[slots[i]], tile);
            tile.sink = sink;
            if (!body)
                continue;
            tile.chunk = static_cast<uint8_t *>(const_cast<void *>(body)) - sizeof tile.header;
            if (!job.margin || !is_compressed(tile))
                continue;
            tile.chunk = next_packed;
            next_packed += gstage_chunk_room(data.results[slots[i]].chunk_size);
        }
    }

  private:
    static bool is_compressed(const gstage_tile &tile) {
        return gstage_tile_codec(&tile) != GSTAGE_CODEC_NONE;
    }

    // The sizes of the chunks are not known yet, so this reckons with the worst.
    void plan_packing(const std::vector<size_t> &places, const PassData *on_device) {
        size_t end = 0;
        size_t free_up_to = 0;
        for (uint32_t i = 0, count = 0; i < size(); i++) {
            if (!is_compressed(job.tiles[i]))
                continue;
            end += gstage_chunk_bound(gstage_tile_bytes(&job.tiles[i]));
            if (end > free_up_to) {
                batches.push_back({on_device, job.scratch, count, 0});
                free_up_to = places[i];
            }
            batches.back().count++;
            data.packed_slots[count++] = slots[i];
        }
    }

    gstage_job &job;
    PassData &data;
    std::vector<uint32_t> slots; // each tile's index among the tasks and results
};

} // namespace gstage
