// Finds the runs of zeros in a plane, to the byte, and moves the literals together.
#pragma once

#include "plugins/cuda/planes.cuh"
#include "plugins/shared/framing.hpp"

namespace gstage {

using Granule = Words<GRANULE / 4>;

// A warp looks for runs in this many bytes. A lane has one granule in each half of them.
constexpr int SPAN = 2 * 32 * GRANULE;

// Bit n is set unless byte n is zero.
DEVICE uint32_t nonzero_mask(const Granule &granule) {
    uint32_t nonzero = 0;
#pragma unroll
    for (int i = GRANULE / 4 - 2; i >= 0; i -= 2) {
        // The products of the two words' top bits give a mask of eight bits, times 128.
        const uint32_t eight = __dp4a(nonzero_bytes_of(granule.at[i]), 0x08040201U,
                                      __dp4a(nonzero_bytes_of(granule.at[i + 1]), 0x80402010U, 0U));
        nonzero += i ? eight << (4 * i - 7) : eight >> 7;
    }
    return nonzero;
}

// The zeros at the ends of a granule, of which `valid` bytes count: lead | trail << 8.
DEVICE uint32_t ends_of(uint32_t nonzero, int valid) {
    nonzero |= ~low_bits(valid);
    return __clz(static_cast<int>(__brev(nonzero))) | __clz(static_cast<int>(nonzero)) << 8;
}

DEVICE GranuleZeros zeros_in(uint32_t ends) {
    return {static_cast<int>(ends & 255), static_cast<int>(ends >> 8 & 255)};
}

// The ends of the first and the last granule of each warp's part of a plane. They let a warp clear
// its span without waiting for its neighbours to look at it.
struct Borders {
    // For the first granule its lead, and for the last its trail. There is one before the plane,
    // and one behind it.
    uint8_t of_granule[2 * BLOCK_WARPS + 2];

    // Each lane notes one granule of one plane, which its warp has filled.
    template <int PLANES, int SIZE>
    static DEVICE void note(Borders (&borders)[PLANES], const Plane<SIZE> *planes, int size) {
        constexpr int PART = SIZE / BLOCK_WARPS;
        const int plane = lane_id() / 2;
        const int side = lane_id() % 2;
        const int at = warp_id() * PART + side * (PART - GRANULE);
        __syncwarp();
        if (plane >= PLANES)
            return;
        uint8_t *ends = borders[plane].of_granule;
        ends[1 + 2 * warp_id() + side] = static_cast<uint8_t>(
            ends_of(nonzero_mask(*reinterpret_cast<const Granule *>(planes[plane].words + at / 4)),
                    size - at) >>
            8 * side);
        if (warp_id() == 0)
            ends[side * (2 * BLOCK_WARPS + 1)] = 0;
    }
};

// A plane's literals lie at its start, and have zeros behind them.
struct Literals {
    int count;
    int runs;

    // The plane has room for these, since each run has left MIN_RUN bytes free.
    PORTABLE int sequences_word() const {
        return (count + 3) >> 2;
    }
    // Each run's position << 16 | the literals before it, and then the same for the plane's end.
    template <int SIZE>
    DEVICE uint32_t *starts_in(Plane<SIZE> &plane) const {
        return plane.words + (SIZE + Plane<SIZE>::TAIL) / 4 - 1 - runs;
    }
};

// Calls `visit` with the number of each plane of a set, which is a mask that is not empty.
template <class Visit>
DEVICE void for_each_plane(uint32_t set, Visit visit) {
#pragma unroll 1
    do {
        visit(__ffs(static_cast<int>(set)) - 1);
    } while (set &= set - 1);
}

// One lane's two granules of a span. Some lanes have the two vectors of each swapped, which keeps
// the lanes in different banks.
struct LaneGranules {
    Granule at[2];

    static DEVICE int swap() {
        return lane_id() / 4 % 2;
    }
    DEVICE void load(const uint32_t *span) {
        const auto *vectors = reinterpret_cast<const Words<4> *>(span) + 2 * lane_id();
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const Words<4> loaded = vectors[i / 2 * 64 + (i % 2 ^ swap())];
            memcpy(at[i / 2].at + i % 2 * 4, &loaded, sizeof loaded);
        }
    }
    DEVICE uint32_t ends(int half, int valid) const {
        const uint32_t nonzero = nonzero_mask(at[half]);
        return ends_of(__funnelshift_l(nonzero, nonzero, 16 * swap()), valid);
    }
    // ORs a granule into zeroed memory, from byte `to` on. All but its literals are zeros, and
    // change nothing.
    DEVICE void scatter(int half, uint32_t *words, int to) const {
#pragma unroll
        for (int vector = 0; vector < 2; vector++) {
            const uint32_t *own = at[half].at + 4 * vector;
            uint32_t *first = words + (to >> 2) + 4 * (vector ^ swap());
#pragma unroll
            for (int i = 0; i <= 4; i++)
                atomicOr(first + i,
                         __funnelshift_l(i ? own[i - 1] : 0, i < 4 ? own[i] : 0, 8 * to));
        }
    }
    DEVICE void merge(const LaneGranules &other) {
#pragma unroll
        for (int i = 0; i < 2 * GRANULE / 4; i++)
            at[i / 8].at[i % 8] |= other.at[i / 8].at[i % 8];
    }
    DEVICE bool has_nonzeros() const {
        uint32_t set_bits = 0;
#pragma unroll
        for (int i = 0; i < 2 * GRANULE / 4; i++)
            set_bits |= at[i / 8].at[i % 8];
        return set_bits;
    }
};

// The whole warp does this, once it has loaded its granules.
DEVICE void clear_span(uint32_t *span) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SPAN / 16; i += 32)
        reinterpret_cast<Words<4> *>(span)[i + lane_id()] = {};
}

// The runs that a set of planes have in common, as one lane sees them.
struct SpanRuns {
    LaneGranules granules = {}; // the OR of the planes
    GranuleLiterals literals[2] = {};
    bool has_nonzeros = false; // anywhere in the span

    template <int SIZE>
    DEVICE void find(const Plane<SIZE> *planes, uint32_t set, int size, int start,
                     const Borders *borders) {
        constexpr int PART = SIZE / BLOCK_WARPS;
        uint32_t earlier = GRANULE;
        uint32_t later = GRANULE;
        for_each_plane(set, [&](int plane) {
            LaneGranules own;
            own.load(planes[plane].words + start / 4);
            granules.merge(own);
            const uint8_t *ends = borders[plane].of_granule + start / PART * 2;
            earlier = lesser<uint32_t>(earlier, ends[0]);
            later = lesser<uint32_t>(later, ends[SPAN / PART * 2 + 1]);
        });
        const int valid = size - start - lane_id() * GRANULE;
        has_nonzeros = __any_sync(ALL_LANES, granules.has_nonzeros() || start + SPAN > size);
        uint32_t ends = 0x20202020;
        if (has_nonzeros)
            ends = granules.ends(0, valid) | granules.ends(1, valid - SPAN / 2) << 16;
        const uint32_t before = __shfl_sync(
            ALL_LANES, lane_id() == 31 ? ends << 16 | earlier << 8 : ends, (lane_id() + 31) % 32);
        const uint32_t after = __shfl_sync(
            ALL_LANES, lane_id() == 0 ? later << 16 | ends >> 16 : ends, (lane_id() + 1) % 32);
#pragma unroll
        for (int half = 0; half < 2; half++)
            literals[half] = GranuleLiterals::of(
                zeros_in(before >> 16 * half), zeros_in(ends >> 16 * half),
                zeros_in(after >> 16 * half), lesser(greater(valid - half * SPAN / 2, 0), GRANULE));
    }

    // The literals | the runs << `shift`.
    DEVICE uint32_t counts(int half, int shift) const {
        return (literals[half].end - literals[half].first) | literals[half].starts_run << shift;
    }
};

// Removes the runs that a set of planes have in common, and leaves their starts in the first. The
// team has a warp for each span. `totals` has a word for each warp.
template <class Team, int SIZE>
DEVICE Literals remove_runs(Plane<SIZE> *planes, uint32_t set, int size, const Borders *borders,
                            uint32_t *totals) {
    const int start = Team::warp() * SPAN;
    Plane<SIZE> &first_plane = planes[__ffs(static_cast<int>(set)) - 1];
    const bool is_alone = !(set & (set - 1));
    SpanRuns own;
    if (start < size)
        own.find(planes, set, size, start, borders);
    if (own.has_nonzeros) {
        if (!is_alone)
            own.granules.load(first_plane.words + start / 4);
        clear_span(first_plane.words + start / 4);
    }
    // What the lanes below have of either half fits into 16 bits.
    const uint32_t both = own.counts(0, 10) | own.counts(1, 10) << 16;
    const uint32_t below = warp_scan(both) - both;
    const uint32_t first_half = warp_sum(own.counts(0, 16));
    const WarpTotals<Team> sums(first_half + warp_sum(own.counts(1, 16)), totals);
    const uint32_t earlier = sums.of_earlier();
    const uint32_t total = sums.of_all();
    const Literals literals = {static_cast<int>(total & 0xffff), static_cast<int>(total >> 16)};
    uint32_t *starts = literals.starts_in(first_plane);
    int shifts[2]; // where each granule's first byte would land
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const GranuleLiterals &found = own.literals[half];
        const uint32_t base = earlier + half * first_half;
        shifts[half] =
            static_cast<int>((base & 0xffff) + (below >> 16 * half & 1023)) - found.first;
        const int position = start + half * SPAN / 2 + lane_id() * GRANULE + found.end;
        if (found.starts_run)
            starts[(base >> 16) + (below >> (16 * half + 10) & 63)] =
                position << 16 | (shifts[half] + found.end);
    }
    if (Team::rank() == 0)
        starts[literals.runs] = size << 16 | literals.count;
    // A plane is scattered while the next is being cleared.
    for (uint32_t *words = first_plane.words;;) {
#pragma unroll
        for (int half = 0; half < 2; half++)
            if (own.has_nonzeros && own.literals[half].end > own.literals[half].first)
                own.granules.scatter(half, words, shifts[half]);
        if (!(set &= set - 1))
            break;
        words = planes[__ffs(static_cast<int>(set)) - 1].words;
        if (own.has_nonzeros) {
            own.granules.load(words + start / 4);
            clear_span(words + start / 4);
        }
        Team::sync();
    }
    Team::sync();
    return literals;
}

} // namespace gstage
