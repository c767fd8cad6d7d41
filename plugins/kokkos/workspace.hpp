// Where a tile's byte planes wait between the kernels: in scratch memory, behind its chunk.
#pragma once

#include "plugins/shared/framing.hpp"
#include "plugins/shared/task.hpp"

#include <Kokkos_Core.hpp>

namespace gstage {

using Space = Kokkos::DefaultExecutionSpace;
using Teams = Kokkos::TeamPolicy<Space>;
using Team = Teams::member_type;

constexpr bool ON_HOST = Kokkos::SpaceAccessibility<Space, Kokkos::HostSpace>::accessible;

constexpr int MAX_PLANE = block_elements(1);
constexpr int MAX_GRANULES = MAX_PLANE / GRANULE;

// A plane becomes a Zstandard block in two pieces: headers, and then a body in its own place.
struct alignas(16) PlaneState {
    uint8_t head[148];
    uint32_t head_size, body_size;
    uint32_t place; // in the chunk
};

// The planes of one block of one tile.
struct BlockPlanes {
    static constexpr int SLACK = 64; // sequences may make a body longer than its plane
    int size;                        // of an element
    int count;                       // of the block's elements; 0 past the tile's end
    uint8_t *base;

    static PORTABLE int pitch(int element_size, uint32_t elements) {
        const int longest = lesser<int>(elements, block_elements(element_size));
        return static_cast<int>(sizeof(PlaneState)) + (longest + 31) / 32 * 32 + SLACK;
    }
    static PORTABLE int blocks(int element_size, uint32_t elements) {
        return static_cast<int>((elements - 1) / block_elements(element_size) + 1);
    }
    // Where the planes begin, counted from the start of the chunk. No chunk reaches that far.
    static PORTABLE size_t offset(int element_size, uint32_t elements) {
        return (size_t{elements} * element_size * 65 / 64 + 1024 + 15) / 16 * 16;
    }

    PORTABLE BlockPlanes(const TileTask &task, int element_size, int block)
        : size(element_size),
          count(lesser(greater<int>(task.elements - block * block_elements(size), 0),
                       block_elements(size))),
          plane_pitch(pitch(size, task.elements)) {
        base = task.chunk + offset(size, task.elements) +
               static_cast<size_t>(block) * size * plane_pitch;
    }
    PORTABLE PlaneState &state(int plane) const {
        return *reinterpret_cast<PlaneState *>(base + plane * plane_pitch);
    }
    PORTABLE uint32_t *words(int plane) const {
        return reinterpret_cast<uint32_t *>(&state(plane) + 1);
    }

  private:
    int plane_pitch;
};

inline size_t planes_needed(const gstage_tile &tile) {
    const auto size = static_cast<int>(gstage_type_size(tile.type));
    const auto elements = static_cast<uint32_t>(gstage_tile_elements(&tile));
    if (gstage_tile_codec(&tile) == GSTAGE_CODEC_NONE)
        return 0;
    return size * sizeof(PlaneCode) + BlockPlanes::offset(size, elements) +
           static_cast<size_t>(BlockPlanes::blocks(size, elements)) * size *
               BlockPlanes::pitch(size, elements);
}

// What every kernel is given: a group's tasks, its element size, and the most blocks in a tile.
struct Batch {
    const TileTask *tasks;
    TileResult *results;
    const SequenceTables *tables;
    int size, blocks;
};

// A kernel with a team for each plane of each block.
template <class Work>
struct EachPlane {
    Batch batch;

    KOKKOS_INLINE_FUNCTION void operator()(const Team &team) const {
        const int block = team.league_rank() / batch.size;
        const TileTask &task = batch.tasks[block / batch.blocks];
        const BlockPlanes planes(task, batch.size, block % batch.blocks);
        if (planes.count)
            Work::run(team, batch, task, planes, team.league_rank() % batch.size);
    }
};

template <class Body>
KOKKOS_INLINE_FUNCTION void for_each(const Team &team, int count, Body body) {
    Kokkos::parallel_for(Kokkos::TeamThreadRange(team, count), body);
    team.team_barrier();
}

template <class Body>
KOKKOS_INLINE_FUNCTION void once(const Team &team, Body body) {
    for_each(team, 1, [&](int) { body(); });
}

// Replaces each value by the sum of those before it. `values[count]` becomes the total.
KOKKOS_INLINE_FUNCTION void accumulate(const Team &team, uint32_t *values, int count) {
    Kokkos::parallel_scan(Kokkos::TeamThreadRange(team, count),
                          [&](int i, uint32_t &sum, bool last_pass) {
                              const uint32_t own = values[i];
                              if (last_pass)
                                  values[i] = sum;
                              sum += own;
                              if (last_pass && i == count - 1)
                                  values[count] = sum;
                          });
    team.team_barrier();
}

// Copies `size` bytes to a place of any alignment. It may read the word after them.
KOKKOS_INLINE_FUNCTION void copy_words(const Team &team, uint8_t *to, const uint32_t *words,
                                       int size) {
    const int early = lesser(static_cast<int>(-reinterpret_cast<uintptr_t>(to) % 4), size);
    const int whole = (size - early) / 4;
    for_each(team, whole + 8, [&](int i) {
        const int edge = i - whole;
        const int at = edge < 4 ? edge : early + 4 * whole + edge - 4;
        if (i < whole)
            reinterpret_cast<uint32_t *>(to + early)[i] =
                static_cast<uint32_t>((uint64_t{words[i + 1]} << 32 | words[i]) >> 8 * early);
        else if (at < (edge < 4 ? early : size))
            to[at] = reinterpret_cast<const uint8_t *>(words)[at];
    });
}

// A team as the shared functions want it. Every thread takes part in the collectives.
struct Members {
    static constexpr int SIZE = ON_HOST ? 1 : 32;
    const Team &team;

    KOKKOS_INLINE_FUNCTION int rank() const {
        return team.team_rank();
    }
    KOKKOS_INLINE_FUNCTION int sum(int value) const {
        team.team_reduce(Kokkos::Sum<int>(value));
        return value;
    }
    KOKKOS_INLINE_FUNCTION int max(int value) const {
        team.team_reduce(Kokkos::Max<int>(value));
        return value;
    }
    KOKKOS_INLINE_FUNCTION void sync() const {
        team.team_barrier();
    }
};

template <class T>
KOKKOS_INLINE_FUNCTION T &team_memory(const Team &team) {
    return *static_cast<T *>(team.team_shmem().get_shmem_aligned(sizeof(T), 16));
}

} // namespace gstage
