// Where the bounded codec keeps a tile between its kernels. They run after the lossless ones, and
// take over the scratch memory of the byte planes.
#pragma once

#include "plugins/kokkos/workspace.hpp"
#include "plugins/shared/pieces.hpp"
#include "plugins/shared/plan.hpp"

namespace gstage {

constexpr int SECTION = 4096; // numbers that one team works on
constexpr int SECTION_GROUPS = SECTION / BOUNDED_GROUP;
constexpr int CODED_STREAMS = BOUNDED_STREAM_POSITIONS - BOUNDED_STREAM_CLASSES;

// How many groups have each class but BOUNDED_ZERO, as fields of one word, so that they add up at
// once.
template <class Word>
struct ClassCounts {
    static constexpr int BITS = 8 * sizeof(Word) / 3;

    static PORTABLE Word of(int group_class, Word count = 1) {
        return group_class ? count << BITS * (group_class - 1) : 0;
    }
    static PORTABLE uint32_t in(Word word, int group_class) {
        return static_cast<uint32_t>(word >> BITS * (group_class - 1) & ((Word{1} << BITS) - 1));
    }
};

struct alignas(16) BoundedState {
    TilePlan plan; // its header gets all its counts but `wide_planes`
    uint32_t wide_planes;
    uint32_t placed_exceptions;
    uint32_t lossless_size;
    uint64_t section_counts[GSTAGE_TILE_BYTES / 2 / SECTION];
    Piece pieces[BOUNDED_MOST_PIECES];
    PlaneCode codes[CODED_STREAMS];
};

// The state is followed by two arrays of integers. Each difference goes from one to the other, and
// the streams then go into the one that is free.
struct BoundedSpace {
    const TileTask &task;
    BoundedState &state;
    size_t array_size;

    static PORTABLE size_t array_size_for(int element_size, const TileShape &shape) {
        const size_t width = element_size == 8 * static_cast<int>(shape.parts) ? 8 : 4;
        return (shape.numbers + 31) / 32 * 32 * width + 16 * BOUNDED_STREAMS + 128;
    }
    PORTABLE BoundedSpace(const TileTask &own, int element_size)
        : task(own), state(*reinterpret_cast<BoundedState *>(
                         own.chunk + BlockPlanes::offset(element_size, own.elements))),
          array_size(array_size_for(element_size, own.shape)) {}

    // The array that the difference along `axis` reads. That of axis 3 has the residuals.
    template <class Integer>
    PORTABLE Integer *integers(int axis, int later = 0) const {
        for (int earlier = 0; earlier < axis; earlier++)
            later += state.plan.header.orders[earlier] > 0;
        return reinterpret_cast<Integer *>(reinterpret_cast<uint8_t *>(&state + 1) +
                                           later % 2 * array_size);
    }
    PORTABLE bounded_header header() const {
        bounded_header whole = state.plan.header;
        whole.wide_planes = static_cast<uint8_t>(state.wide_planes);
        return whole;
    }
    PORTABLE bool has_plan() const {
        return state.plan.header.step > 0;
    }
    // Known once the groups have been classified.
    PORTABLE bool has_payload() const {
        const bounded_header whole = header();
        return has_plan() && bounded_header_is_valid(&whole, task.shape.numbers *
                                                                 bounded_number_size(whole.type));
    }
    PORTABLE uint32_t stream_size(int stream) const {
        const bounded_header whole = header();
        return bounded_stream_size(&whole, task.shape.numbers, stream);
    }
    // Each stream is aligned.
    PORTABLE uint8_t *stream_start(int stream) const {
        uint8_t *start = integers<uint8_t>(3, 1);
        for (int earlier = 0; earlier < stream; earlier++)
            start += (stream_size(earlier) + 15) / 16 * 16;
        return start;
    }
};

inline size_t workspace_needed(const gstage_tile &tile) {
    if (!takes_bound(tile.type, gstage_tile_codec(&tile)))
        return planes_needed(tile);
    const auto size = static_cast<int>(gstage_type_size(tile.type));
    const auto elements = static_cast<uint32_t>(gstage_tile_elements(&tile));
    return greater(planes_needed(tile),
                   size * sizeof(PlaneCode) + BlockPlanes::offset(size, elements) +
                       sizeof(BoundedState) +
                       2 * BoundedSpace::array_size_for(size, TileShape::of(tile)));
}

// A kernel with `each` teams for each tile.
template <class Work>
struct EachPart {
    Batch batch;
    int each;
    Work work;

    KOKKOS_INLINE_FUNCTION void operator()(const Team &team) const {
        const int tile = team.league_rank() / each;
        work(team, BoundedSpace(batch.tasks[tile], batch.size), batch.results[tile],
             team.league_rank() % each);
    }
};

} // namespace gstage
