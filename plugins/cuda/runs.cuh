// Finds the runs of zeros in a plane, to the byte, and closes the literals up.
//
// Each thread looks at one granule. A run counts if it touches a boundary between granules and has
// MIN_RUN bytes in the two granules there, so a granule's literals are always one piece.
#pragma once

#include "plugins/cuda/planes.cuh"
#include "plugins/shared/framing.hpp"

namespace gstage {

using Granule = Words<GRANULE / 4>;

// Bit n is set if byte n is zero.
DEVICE uint32_t zero_bytes(const Granule &granule) {
    uint32_t nonzero = 0;
#pragma unroll
    for (int i = GRANULE / 4 - 1; i >= 0; i--) {
        const uint32_t word = granule.at[i];
        const uint32_t tops = (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080;
        nonzero = __funnelshift_l(tops * 0x00204081, nonzero, 4);
    }
    return ~nonzero;
}

DEVICE uint32_t low_bits(int count) {
    return __funnelshift_lc(~0U, 0, greater(count, 0));
}

struct GranuleRuns {
    Granule granule;
    int first, end; // of its literals
    bool starts_run;
    bool plane_has_runs; // false: none for certain

    // Has one barrier, which all reads of the plane precede.
    template <int SIZE>
    DEVICE GranuleRuns(Block<SIZE> &block, const uint8_t *plane, int size) {
        const int thread = static_cast<int>(threadIdx.x);
        const int valid = lesser(greater(size - thread * GRANULE, 0), GRANULE);
        uint32_t repeats = 0;
        granule = {};
        if (valid) {
            granule = load_unaligned<GRANULE / 4>(plane, thread * GRANULE);
            const uint32_t zeros = zero_bytes(granule) & low_bits(valid);
            repeats = zeros & (zeros << 1 | (thread && !plane[thread * GRANULE - 1]));
        }
        const int lead = __clz(static_cast<int>(__brev(~repeats)));
        const int trail = __clz(static_cast<int>(~repeats));
        block.edges[thread + 1] = static_cast<uint16_t>(lead << 8 | trail);
        if (thread < 2)
            block.edges[thread ? Block<SIZE>::THREADS + 1 : 0] = 0;
        first = 0;
        end = valid;
        starts_run = false;
        plane_has_runs = __syncthreads_or(2 * greater(lead, trail) >= MIN_RUN);
        if (!plane_has_runs)
            return;
        if ((block.edges[thread] & 255) + lead >= MIN_RUN)
            first = lead;
        if (trail + (block.edges[thread + 2] >> 8) >= MIN_RUN) {
            end = greater(GRANULE - trail, first);
            starts_run = trail < GRANULE;
        }
    }

    // ORs the literals into zeroed memory, from byte `to` of the plane on. The granule's other
    // bytes are zeros, and go along harmlessly.
    DEVICE void scatter(uint8_t *plane, int to) const {
        const int shifted = to - first;
        uint32_t *words = reinterpret_cast<uint32_t *>(plane) + (shifted >> 2);
        uint32_t below = 0;
#pragma unroll
        for (int i = 0; i <= GRANULE / 4; i++) {
            const uint32_t word = i < GRANULE / 4 ? granule.at[i] : 0;
            atomicOr(words + i, __funnelshift_l(below, word, 8 * shifted));
            below = word;
        }
    }
};

struct Literals {
    int count;
    int runs;
};

// If there may be runs, leaves the literals at the start of the plane, zeros after them, and the
// runs in `block.run_starts`.
template <int SIZE>
DEVICE Literals remove_runs(Block<SIZE> &block, uint8_t *plane, int size) {
    constexpr int WARPS = Block<SIZE>::WARPS;
    const GranuleRuns own(block, plane, size);
    if (!own.plane_has_runs)
        return {size, 0};
    reinterpret_cast<Words<4> *>(plane)[threadIdx.x] = {};
    reinterpret_cast<Words<4> *>(plane)[threadIdx.x + Block<SIZE>::THREADS] = {};
    if (threadIdx.x < PLANE_TAIL / 4)
        reinterpret_cast<uint32_t *>(plane + Block<SIZE>::ELEMENTS)[threadIdx.x] = 0;
    const int count = own.end - own.first;
    const BlockSum<WARPS> sum(count | own.starts_run << 16, block.run_sums);
    const uint32_t total = sum.of_warps(WARPS);
    const int before = static_cast<int>(sum.before & 0xffff);
    if (count)
        own.scatter(plane, before);
    if (own.starts_run)
        block.run_starts[sum.before >> 16] =
            (threadIdx.x * GRANULE + own.end) << 16 | (before + count);
    if (threadIdx.x == 0)
        block.run_starts[total >> 16] = size << 16 | (total & 0xffff);
    __syncthreads();
    return {static_cast<int>(total & 0xffff), static_cast<int>(total >> 16)};
}

// Thread n gets the bits of sequence n.
template <int SIZE>
DEVICE Field own_sequence(const Block<SIZE> &block, int runs, const SequenceTables &tables) {
    const int number = static_cast<int>(threadIdx.x);
    if (number >= runs)
        return {0, 0};
    const uint32_t start = block.run_starts[number];
    const uint32_t to_next = block.run_starts[number + 1] - start;
    const uint32_t from_last = start - (number ? block.run_starts[number - 1] : 0);
    return tables.sequence(from_last & 0xffff, (to_next >> 16) - (to_next & 0xffff));
}

} // namespace gstage
