// The kernels before and after coding: ranges and filters, the choice of codes, and assembly.
#pragma once

#include "plugins/kokkos/workspace.hpp"
#include "plugins/shared/sweep.hpp"

namespace gstage {

// Adds the sums of a team's threads to those of their tile. They all have the same origin.
KOKKOS_INLINE_FUNCTION void publish_sums(const Team &team, MomentSums sums, MomentSums &of_tile) {
    team.team_reduce(Kokkos::Sum<double>(sums.sum));
    team.team_reduce(Kokkos::Sum<double>(sums.squares));
    team.team_reduce(Kokkos::Sum<uint32_t>(sums.count));
    if (team.team_rank() != 0 || !sums.count)
        return;
    const unsigned long long none = NO_ORIGIN;
    const unsigned long long found =
        Kokkos::atomic_compare_exchange(reinterpret_cast<unsigned long long *>(&of_tile.origin),
                                        none, bits_as<unsigned long long>(sums.origin));
    const MomentSums moved = found == none ? sums : sums.from(bits_as<double>(found));
    Kokkos::atomic_add(&of_tile.sum, moved.sum);
    Kokkos::atomic_add(&of_tile.squares, moved.squares);
    Kokkos::atomic_add(&of_tile.count, moved.count);
}

// Gathers a block, takes its range and moments, and unless it is to be stored, writes its
// differenced planes.
template <class Element>
struct Filter {
    using Bits = typename Element::Bits;
    static constexpr int SIZE = sizeof(Bits);
    struct alignas(lesser(SIZE, 16)) Aligned {
        Bits bits;
    };
    struct Bytes {
        uint8_t at[SIZE];
    };
    Batch batch;
    bool stored;

    KOKKOS_INLINE_FUNCTION void operator()(const Team &team) const {
        const int tile = team.league_rank() / batch.blocks;
        const int block = team.league_rank() % batch.blocks;
        const TileTask &task = batch.tasks[tile];
        const BlockPlanes planes(task, SIZE, block);
        const auto *data = reinterpret_cast<const Aligned *>(task.data);
        const int first = block * block_elements(SIZE);
        const bool is_near = task.addressing.jump_count <= 2;
        Addressing<uint32_t> near;
        near.step = 1;
        near.jumps[0] = task.addressing.jumps[0];
        near.jumps[1] = task.addressing.jumps[1];
        // Elements past the end repeat the last one, so their differences are 0.
        const auto load = [&](int i) {
            const uint32_t element = first + lesser(i, planes.count - 1);
            return data[is_near ? near.near_offset(element) : task.addressing.offset(element)].bits;
        };
        const RangeRules rules = task.rules;
        KeyRange<Element> range;
        MomentSums sums;
        const bool in_one_sweep = ON_HOST && stored && task.is_contiguous && team.team_size() == 1;
        if constexpr (ON_HOST) { // a GPU would need too many registers
            if (in_one_sweep)
                sweep(reinterpret_cast<const Bits *>(task.data) + first, planes.count, rules, range,
                      sums);
        }
        for (int quad = team.team_rank(); !in_one_sweep && 4 * quad < (planes.count + 31) / 32 * 32;
             quad += team.team_size()) {
            const Bits values[] = {quad ? load(4 * quad - 1) : Bits{}, load(4 * quad),
                                   load(4 * quad + 1), load(4 * quad + 2), load(4 * quad + 3)};
            uint32_t words[SIZE] = {};
            for (int i = 0; i < 4; i++) {
                if (4 * quad + i < planes.count) {
                    const bool counts = range.add(&values[i + 1], 1, rules);
                    sums.add(&values[i + 1], 1, rules, range, counts);
                }
                const Bytes now = bits_as<Bytes>(values[i + 1]);
                const Bytes before = bits_as<Bytes>(values[i]);
                for (int plane = 0; plane < SIZE; plane++)
                    words[plane] |= uint32_t{static_cast<uint8_t>(now.at[plane] - before.at[plane])}
                                    << 8 * i;
            }
            for (int plane = 0; plane < SIZE && !stored; plane++)
                planes.words(plane)[quad] = words[plane];
        }
        long long low = range.low;
        long long high = range.high;
        team.team_reduce(Kokkos::Min<long long>(low));
        team.team_reduce(Kokkos::Max<long long>(high));
        TileResult &result = batch.results[tile];
        const double origin = Element::real_of(static_cast<typename Element::Key>(low));
        publish_sums(team, sums.from(origin), result.sums);
        if (range.nans)
            Kokkos::atomic_add(&result.nans, range.nans);
        if (team.team_rank() != 0)
            return;
        Kokkos::atomic_fetch_min(&result.low, low);
        Kokkos::atomic_fetch_max(&result.high, high);
    }
};

// The zeros at the ends of one granule in a plane of `size` bytes.
KOKKOS_INLINE_FUNCTION GranuleZeros zeros_of(const uint32_t *plane, int size, int granule) {
    if (granule < 0 || granule * GRANULE >= size)
        return {0, 0};
    const uint32_t *words = plane + granule * (GRANULE / 4);
    const int valid = size - granule * GRANULE;
    uint32_t others = valid < GRANULE ? ~0U << valid : 0; // a bit for each byte
    for (int i = 0; i < GRANULE / 4; i++)
        others |= nonzero_bytes_of(words[i]) * 0x00204081 >> 28 << 4 * i;
    if (!others)
        return {GRANULE, GRANULE};
    return {floor_log2(others & (0U - others)), 31 - floor_log2(others)};
}

// Takes the histogram of one plane from granules all over a tile. Each plane of each tile has a
// team.
struct Sample {
    struct Counts {
        uint32_t of[256], seen, literals, runs;
    };
    Batch batch;

    KOKKOS_INLINE_FUNCTION void operator()(const Team &team) const {
        const TileTask &task = batch.tasks[team.league_rank() / batch.size];
        const int plane = team.league_rank() % batch.size;
        Counts &counts = team_memory<Counts>(team);
        for_each(team, sizeof counts / 4,
                 [&](int i) { reinterpret_cast<uint32_t *>(&counts)[i] = 0; });
        const int per_block = block_elements(batch.size) / GRANULE;
        const int granules = static_cast<int>((task.elements - 1) / GRANULE + 1);
        const int taken = lesser(granules, MAX_GRANULES);
        for_each(team, taken, [&](int i) {
            const auto jitter =
                static_cast<int>(uint64_t{i * 0x9E3779B9U} * (granules - taken) >> 32);
            const int chosen = (i * granules + jitter) / taken;
            const int granule = chosen % per_block;
            const BlockPlanes planes(task, batch.size, chosen / per_block);
            const uint32_t *words = planes.words(plane);
            const int valid = lesser(planes.count - granule * GRANULE, int{GRANULE});
            const auto own = GranuleLiterals::of(zeros_of(words, planes.count, granule - 1),
                                                 zeros_of(words, planes.count, granule),
                                                 zeros_of(words, planes.count, granule + 1), valid);
            const auto *bytes = reinterpret_cast<const uint8_t *>(words) + granule * GRANULE;
            for (int at = own.first; at < own.end; at++)
                if (bytes[at])
                    Kokkos::atomic_add(&counts.of[bytes[at]], 1U);
            Kokkos::atomic_add(&counts.seen, static_cast<uint32_t>(valid));
            Kokkos::atomic_add(&counts.literals, static_cast<uint32_t>(own.end - own.first));
            Kokkos::atomic_add(&counts.runs, uint32_t{own.starts_run});
        });
        PlaneCode &code = task.codes[plane];
        for_each(team, 256, [&](int symbol) { code.entries[symbol] = counts.of[symbol]; });
        once(team, [&] {
            uint32_t nonzero = 0;
            for (const uint32_t count : counts.of)
                nonzero += count;
            choose_runs(code, counts.seen, counts.literals, nonzero, counts.runs);
        });
    }
};

// Turns a histogram into a Huffman code. Each plane of each tile has a team.
struct BuildCode {
    Batch batch;

    KOKKOS_INLINE_FUNCTION void operator()(const Team &team) const {
        PlaneCode &code =
            batch.tasks[team.league_rank() / batch.size].codes[team.league_rank() % batch.size];
        build_code(Members{team}, code, team_memory<HuffmanWorkspace>(team));
    }
};

// Gives each block and plane of a tile its place in the chunk, and writes what goes between them.
struct PlaceBlocks {
    Batch batch;

    KOKKOS_INLINE_FUNCTION void operator()(const Team &team) const {
        const TileTask &task = batch.tasks[team.league_rank()];
        for_each(team, BlockPlanes::blocks(batch.size, task.elements), [&](int block) {
            const BlockPlanes planes(task, batch.size, block);
            uint32_t size = 0;
            for (int plane = 0; plane < batch.size; plane++)
                size += planes.state(plane).head_size + planes.state(plane).body_size;
            const BlockFrame frame(size, planes.count * batch.size);
            uint32_t place = Kokkos::atomic_fetch_add(&batch.results[team.league_rank()].chunk_size,
                                                      frame.total());
            reinterpret_cast<uint32_t *>(task.chunk + sizeof(chunk_header))[block] = place;
            frame.store(task.chunk + place);
            place += BlockFrame::PREFIX;
            for (int plane = 0; plane < batch.size; plane++) {
                planes.state(plane).place = place;
                place += planes.state(plane).head_size + planes.state(plane).body_size;
            }
        });
    }
};

// Copies a coded plane to its place.
struct Assemble {
    KOKKOS_INLINE_FUNCTION static void run(const Team &team, const Batch &, const TileTask &task,
                                           const BlockPlanes &planes, int plane) {
        const PlaneState &state = planes.state(plane);
        uint8_t *to = task.chunk + state.place;
        for_each(team, static_cast<int>(state.head_size), [&](int i) { to[i] = state.head[i]; });
        copy_words(team, to + state.head_size, planes.words(plane),
                   static_cast<int>(state.body_size));
    }
};

} // namespace gstage
