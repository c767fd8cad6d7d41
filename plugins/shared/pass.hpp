// A job goes to a GPU in passes. Each takes as many tiles as the scratch memory holds, and groups
// those that need the same kernels.
#pragma once

#include "plugins/shared/framing.hpp"
#include "plugins/shared/task.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace gstage {

constexpr size_t MAX_PASS_TILES = 8192;

// What the kernels of a pass read and write. The host has one copy, and the GPU another.
struct PassData {
    SequenceTables tables;
    TileResult results[MAX_PASS_TILES];
    TileTask tasks[MAX_PASS_TILES];
};

using ScratchNeed = size_t (*)(const gstage_tile &);

struct Scratch {
    uint8_t *data;
    size_t size;
    ScratchNeed needed;
};

// The size that the scratch memory should have. Enough for the whole job lets its kernels run in
// one pass. It never shrinks.
inline size_t scratch_to_hold(const gstage_job &job, ScratchNeed needed, size_t held) {
    size_t total = 0;
    for (size_t i = 0; i < job.tile_count; i++)
        total += needed(job.tiles[i]);
    const size_t limit = greater<size_t>(job.scratch_limit, 2 * GSTAGE_ARENA_GRAIN);
    const size_t grains = (total + total / 8 + GSTAGE_ARENA_GRAIN - 1) / GSTAGE_ARENA_GRAIN;
    return lesser(total, limit) <= held ? held : lesser(grains * GSTAGE_ARENA_GRAIN, limit);
}

class Pass {
  public:
    std::vector<TileGroup> groups; // of the tiles that need kernels; they point into the GPU's data

    // Takes tiles from `first` on, and fills in the host's data for them.
    Pass(gstage_job &job, size_t first, Scratch scratch, PassData &on_host, PassData *on_device)
        : tiles(job.tiles + first), data(on_host) {
        size_t count = 0;
        for (size_t used = 0; count < lesser(job.tile_count - first, MAX_PASS_TILES); count++)
            if ((used += scratch.needed(tiles[count])) > scratch.size)
                break;
        const auto kind = [&](uint32_t i) {
            return tiles[i].type << 16 | tiles[i].operation << 8 | gstage_tile_codec(&tiles[i]);
        };
        std::vector<uint32_t> by_kind(count);
        std::iota(by_kind.begin(), by_kind.end(), 0);
        std::stable_sort(by_kind.begin(), by_kind.end(),
                         [&](uint32_t a, uint32_t b) { return kind(a) < kind(b); });
        slots.resize(count);
        for (uint32_t slot = 0; slot < count; slot++) {
            const gstage_tile &tile = tiles[by_kind[slot]];
            slots[by_kind[slot]] = slot;
            prepare_task(tile, scratch.data, data.tasks[slot], data.results[slot]);
            scratch.data += scratch.needed(tile);
            if (tile.operation == GSTAGE_OP_COPY)
                continue;
            if (!slot || kind(by_kind[slot]) != kind(by_kind[slot - 1]))
                groups.push_back({tile.type, gstage_tile_codec(&tile), on_device->tasks + slot,
                                  on_device->results + slot, 0, 0});
            groups.back().count++;
            groups.back().most_elements =
                greater(groups.back().most_elements, data.tasks[slot].elements);
        }
    }

    size_t size() const {
        return slots.size();
    }

    // Sets the tiles' ranges and places their chunks, once the results are back on the host.
    void finish() {
        for (size_t i = 0; i < size(); i++)
            bodies.push_back(static_cast<const uint8_t *>(
                finish_tile(data.tasks[slots[i]], data.results[slots[i]], tiles[i])));
    }

    // `copy(to, from, size)` brings some of a chunk to the store, and returns how much.
    template <class Copy>
    void fetch(Copy copy) const {
        for (size_t i = 0; i < size(); i++)
            for (size_t at = sizeof(chunk_header); at < tiles[i].chunk_size;)
                at += copy(tiles[i].chunk + at, bodies[i] + (at - sizeof(chunk_header)),
                           tiles[i].chunk_size - at);
    }

  private:
    gstage_tile *tiles;
    PassData &data;
    std::vector<uint32_t> slots;         // each tile's index among the tasks and results
    std::vector<const uint8_t *> bodies; // where each chunk, less its header, is on the GPU
};

} // namespace gstage
