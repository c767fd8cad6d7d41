// Turns a plane into a Zstandard block, as docs/encoding.md describes.
#pragma once

#include "plugins/kokkos/planes.hpp"
#include "plugins/shared/pieces.hpp"

namespace gstage {

class PlaneCoder {
  public:
    // A word of padding after every 32 spreads the granules of neighbouring threads over the banks
    // of a GPU's scratch memory.
    struct Memory {
        uint32_t literals[MAX_PLANE / 4 * 33 / 32 + 16];
        uint32_t out[(MAX_PLANE + BlockPlanes::SLACK) / 4];
        uint32_t table[256];
        uint32_t sums[MAX_GRANULES + 1], run_starts[MAX_GRANULES + 1];
        GranuleZeros zeros[MAX_GRANULES + 2];
    };

    KOKKOS_INLINE_FUNCTION PlaneCoder(const Team &own_team, uint32_t *own_plane, int own_size)
        : team(own_team), m(team_memory<Memory>(team)), plane(own_plane), size(own_size),
          literals(size) {}

    KOKKOS_INLINE_FUNCTION void run(const PlaneCode &code, const SequenceTables &tables,
                                    PlaneState &state) {
        if (code.has_runs)
            remove_runs();
        else if (code.tree_size)
            for_each(team, (size + 3) / 4, [&](int i) { literal_word(i) = plane[i]; });
        if (runs == 1 && literals == 1 && literal_word(0) == 0) {
            once(team, [&] {
                zeros_block(size).store(state.head);
                state.head_size = zeros_block(size).bytes();
                state.body_size = 0;
            });
            return;
        }
        const int tree_size = static_cast<int>(code.tree_size);
        int sizes[4] = {};
        const int coded_size = tree_size && literals >= FEWEST_CODED_LITERALS && suits(code)
                                   ? measure(code, sizes)
                                   : size;
        const bool uses_codes = tree_size + JUMP_TABLE_BYTES + coded_size + 4 < literals;
        int end = uses_codes ? coded_size : literals;
        if (uses_codes || runs) {
            const int filled = uses_codes ? 0 : (literals + 3) / 4;
            for_each(team, (end + 5 * runs + BlockPlanes::SLACK) / 4,
                     [&](int i) { m.out[i] = i < filled ? literal_word(i) : 0; });
            if (uses_codes)
                emit_codes(sizes);
            end = runs ? emit_sequences(tables, end) : end + 1;
            for_each(team, (end + 3) / 4, [&](int i) { plane[i] = m.out[i]; });
        }
        const int extra = uses_codes ? tree_size + JUMP_TABLE_BYTES : 0;
        const Field header = uses_codes ? huffman_literals_header(literals, extra + coded_size)
                             : runs     ? raw_literals_header(literals)
                                        : Field{0, 0};
        uint8_t *tree = state.head + 3 + header.bytes();
        for_each(team, uses_codes ? tree_size + 1 : 1, [&](int i) {
            if (i) {
                tree[i - 1] = code.tree[i - 1];
                return;
            }
            block_header(header.bytes() + extra + end, header.bits, false).store(state.head);
            header.store(state.head + 3);
            for (int stream = 0; stream < 3 && uses_codes; stream++)
                Field{static_cast<uint64_t>(sizes[stream]), 16}.store(tree + tree_size +
                                                                      2 * stream);
            state.head_size = 3 + header.bytes() + extra;
            state.body_size = end;
        });
    }

    // The same for a piece of the bounded codec, which gets its headers later.
    KOKKOS_INLINE_FUNCTION void run(const PlaneCode &code, Piece &piece) {
        for_each(team, (size + 3) / 4, [&](int i) { literal_word(i) = plane[i]; });
        int sizes[4] = {};
        measure(code, sizes);
        for (int i = 0; i < 4; i++)
            piece.quarters[i] = sizes[i];
        piece.consider_codes(code);
        if (piece.kind != Piece::HUFFMAN)
            return;
        const int words = static_cast<int>(piece.body_size() + 3) / 4;
        for_each(team, words, [&](int i) { m.out[i] = 0; });
        emit_codes(sizes);
        for_each(team, words, [&](int i) { plane[i] = m.out[i]; });
    }

  private:
    static constexpr int PER_STREAM = MAX_GRANULES / 4;

    KOKKOS_INLINE_FUNCTION uint32_t &literal_word(int i) const {
        return m.literals[i + i / 32];
    }

    KOKKOS_INLINE_FUNCTION GranuleLiterals literals_of(int granule) const {
        return GranuleLiterals::of(m.zeros[granule], m.zeros[granule + 1], m.zeros[granule + 2],
                                   lesser(size - granule * GRANULE, int{GRANULE}));
    }

    KOKKOS_INLINE_FUNCTION void remove_runs() {
        const int granules = (size + GRANULE - 1) / GRANULE;
        for_each(team, granules + 2, [&](int i) { m.zeros[i] = zeros_of(plane, size, i - 1); });
        for_each(team, granules, [&](int i) {
            const GranuleLiterals own = literals_of(i);
            m.sums[i] = (own.end - own.first) | own.starts_run << 16;
        });
        accumulate(team, m.sums, granules);
        literals = static_cast<int>(m.sums[granules] & 0xffff);
        runs = static_cast<int>(m.sums[granules] >> 16);
        for_each(team, literals / 4 + 1, [&](int i) { literal_word(i) = 0; });
        for_each(team, granules, [&](int i) {
            const GranuleLiterals own = literals_of(i);
            const int before = static_cast<int>(m.sums[i] & 0xffff);
            if (own.starts_run)
                m.run_starts[m.sums[i] >> 16] =
                    (i * GRANULE + own.end) << 16 | (before + own.end - own.first);
            if (i == 0)
                m.run_starts[runs] = size << 16 | literals;
            // The granule's other bytes are zeros, so ORing them too changes nothing.
            const int shifted = before - own.first + GRANULE;
            uint64_t pending = 0;
            for (int k = 0; k <= GRANULE / 4 && own.end > own.first; k++, pending >>= 32) {
                pending |= uint64_t{k < GRANULE / 4 ? plane[i * (GRANULE / 4) + k] : 0}
                           << 8 * (shifted % 4);
                if (static_cast<uint32_t>(pending))
                    Kokkos::atomic_fetch_or(&literal_word(shifted / 4 + k - GRANULE / 4),
                                            static_cast<uint32_t>(pending));
            }
        });
    }

    // Calls `visit` with the table's entry for each literal of a unit: up to 32 of one stream.
    template <class Visit>
    KOKKOS_INLINE_FUNCTION void visit_unit(int unit, Visit visit) const {
        const int length = (literals + 3) / 4;
        const int stream = unit / PER_STREAM;
        const int first = stream * length + unit % PER_STREAM * GRANULE;
        const int count = lesser(lesser((stream + 1) * length, literals) - first, int{GRANULE});
        for (int done = 0; done < count; done += 4) {
            const int at = (first + done) / 4;
            const auto word = static_cast<uint32_t>(
                (uint64_t{literal_word(at + 1)} << 32 | literal_word(at)) >> 8 * (first % 4));
            for (int k = 0; k < 4; k++)
                visit(done + k < count ? m.table[word >> 8 * k & 255] : 0);
        }
    }

    KOKKOS_INLINE_FUNCTION bool suits(const PlaneCode &code) const {
        const uint32_t uncoded = code.uncoded_bits * 0x01010101;
        int misfits = 0;
        if (uncoded)
            Kokkos::parallel_reduce(
                Kokkos::TeamThreadRange(team, (literals + 3) / 4),
                [&](int i, int &sum) { sum += (literal_word(i) & uncoded) != 0; }, misfits);
        return !misfits;
    }

    // Returns the size of the four streams together.
    KOKKOS_INLINE_FUNCTION int measure(const PlaneCode &code, int *sizes) {
        for_each(team, 256, [&](int symbol) { m.table[symbol] = code.entries[symbol]; });
        for_each(team, MAX_GRANULES, [&](int unit) {
            uint32_t bits = 0;
            visit_unit(unit, [&](uint32_t entry) { bits += entry; });
            m.sums[unit] = bits & 1023;
        });
        accumulate(team, m.sums, MAX_GRANULES);
        int total = 0;
        for (int stream = 0; stream < 4; stream++)
            total += sizes[stream] =
                static_cast<int>(m.sums[(stream + 1) * PER_STREAM] - m.sums[stream * PER_STREAM]) /
                    8 +
                1;
        return total;
    }

    KOKKOS_INLINE_FUNCTION void emit(uint32_t at, uint64_t value) const {
        for (uint32_t word = at / 32, shift = at % 32; value;
             word++, value >>= 32 - shift, shift = 0)
            Kokkos::atomic_fetch_or(&m.out[word], static_cast<uint32_t>(value << shift));
    }

    // A stream is read from its highest bit down.
    KOKKOS_INLINE_FUNCTION void emit_codes(const int *sizes) const {
        for_each(team, MAX_GRANULES, [&](int unit) {
            const int stream = unit / PER_STREAM;
            uint32_t top = m.sums[(stream + 1) * PER_STREAM] - m.sums[unit];
            for (int earlier = 0; earlier < 3; earlier++)
                top += earlier < stream ? 8 * sizes[earlier] : 0;
            uint64_t recent = unit % PER_STREAM == 0;
            int held = static_cast<int>(32 - top % 32); // bits of the current word, its own or not
            int word = static_cast<int>(top / 32);
            visit_unit(unit, [&](uint32_t entry) {
                recent = recent << (entry & 31) | uint64_t{entry} >> (32 - (entry & 31));
                if ((held += static_cast<int>(entry & 31)) > 32)
                    Kokkos::atomic_fetch_or(&m.out[word--],
                                            static_cast<uint32_t>(recent >> (held -= 32)));
            });
            if (recent)
                Kokkos::atomic_fetch_or(&m.out[word], static_cast<uint32_t>(recent << (32 - held)));
        });
    }

    // Planes are coded independently, so each brings its own tables. Returns the section's end.
    KOKKOS_INLINE_FUNCTION int emit_sequences(const SequenceTables &tables, int at) const {
        const Field header = sequences_header(runs, false);
        for_each(team, runs, [&](int i) { m.sums[i] = tables.sequence_of(m.run_starts, i).bits; });
        accumulate(team, m.sums, runs);
        const int start = at + header.bytes() + tables.description_size;
        for_each(team, greater(runs, tables.description_size), [&](int i) {
            if (i == 0)
                emit(8 * at, header.value);
            if (i < tables.description_size)
                emit(8 * (at + header.bytes() + i), tables.description[i]);
            if (i >= runs)
                return;
            const Field own = tables.sequence_of(m.run_starts, i);
            emit(8 * start + m.sums[runs] - m.sums[i + 1], own.value | static_cast<uint64_t>(i == 0)
                                                                           << own.bits);
        });
        return start + static_cast<int>(m.sums[runs]) / 8 + 1;
    }

    const Team &team;
    Memory &m;
    uint32_t *plane;
    int size, literals, runs = 0;
};

struct Code {
    KOKKOS_INLINE_FUNCTION static void run(const Team &team, const Batch &batch,
                                           const TileTask &task, const BlockPlanes &planes,
                                           int plane) {
        PlaneCoder(team, planes.words(plane), planes.count)
            .run(task.codes[plane], *batch.tables, planes.state(plane));
    }
};

} // namespace gstage
