// A job goes to a GPU in rounds: as many tiles as its scratch memory holds, sorted by kind.
#pragma once

#include "plugins/shared/framing.hpp"
#include "plugins/shared/task.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace gstage {

constexpr size_t MAX_ROUND = 8192; // tiles

struct Orders {
    SequenceTables tables;
    TileResult results[MAX_ROUND];
    TileTask tasks[MAX_ROUND];
};

using ScratchNeed = size_t (*)(const gstage_tile &);

struct Scratch {
    uint8_t *data;
    size_t size;
    ScratchNeed needed;
};

// Scratch for the whole job lets its kernels run in one burst. It never shrinks.
inline size_t scratch_to_hold(const gstage_job &job, ScratchNeed needed, size_t held) {
    size_t total = 0;
    for (size_t i = 0; i < job.tile_count; i++)
        total += needed(job.tiles[i]);
    const size_t limit = greater<size_t>(job.scratch_limit, 2 * GSTAGE_ARENA_GRAIN);
    const size_t grains = (total + total / 8 + GSTAGE_ARENA_GRAIN - 1) / GSTAGE_ARENA_GRAIN;
    return lesser(total, limit) <= held ? held : lesser(grains * GSTAGE_ARENA_GRAIN, limit);
}

class Round {
  public:
    std::vector<TileGroup> groups; // that need kernels; they point into the mirror of the orders

    // Takes tiles from `first` on, and fills in the orders for them.
    Round(gstage_job &job, size_t first, Scratch scratch, Orders &host_orders, Orders *mirror)
        : tiles(job.tiles + first), orders(host_orders) {
        size_t count = 0;
        for (size_t used = 0; count < lesser(job.tile_count - first, MAX_ROUND); count++)
            if ((used += scratch.needed(tiles[count])) > scratch.size)
                break;
        const auto kind = [&](uint32_t i) { return tiles[i].type * 16 + tiles[i].codec; };
        std::vector<uint32_t> by_kind(count);
        std::iota(by_kind.begin(), by_kind.end(), 0);
        std::stable_sort(by_kind.begin(), by_kind.end(),
                         [&](uint32_t a, uint32_t b) { return kind(a) < kind(b); });
        slots.resize(count);
        for (uint32_t slot = 0; slot < count; slot++) {
            const gstage_tile &tile = tiles[by_kind[slot]];
            slots[by_kind[slot]] = slot;
            prepare_task(tile, scratch.data, orders.tasks[slot], orders.results[slot]);
            scratch.data += scratch.needed(tile);
            if (tile.codec == GSTAGE_CODEC_COPY)
                continue;
            if (!slot || kind(by_kind[slot]) != kind(by_kind[slot - 1]))
                groups.push_back(
                    {tile.type, tile.codec, mirror->tasks + slot, mirror->results + slot, 0, 0});
            groups.back().count++;
            groups.back().most_elements =
                greater(groups.back().most_elements, orders.tasks[slot].elements);
        }
    }

    size_t size() const {
        return slots.size();
    }

    // Once the results are back in the orders.
    void finish() {
        for (size_t i = 0; i < size(); i++)
            bodies.push_back(static_cast<const uint8_t *>(
                finish_tile(orders.tasks[slots[i]], orders.results[slots[i]], tiles[i])));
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
    Orders &orders;
    std::vector<uint32_t> slots; // of each tile in the orders
    std::vector<const uint8_t *> bodies;
};

} // namespace gstage
