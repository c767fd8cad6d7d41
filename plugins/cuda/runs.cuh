// Finds the runs of zeros in a plane, to the byte, and moves the literals together.
#pragma once

#include "plugins/cuda/planes.cuh"
#include "plugins/shared/framing.hpp"

namespace gstage {

using Granule = Words<GRANULE / 4>;

// Bit n is set if byte n is zero.
DEVICE uint32_t zero_bytes(const Granule &granule) {
    uint32_t zeros = 0;
#pragma unroll
    for (int i = GRANULE / 4 - 1; i >= 0; i--)
        zeros = __funnelshift_l(zero_bytes_of(granule.at[i]), zeros, 4);
    return zeros;
}

DEVICE uint32_t low_bits(int count) {
    return __funnelshift_lc(~0U, 0, greater(count, 0));
}

struct GranuleRuns : GranuleLiterals {
    Granule granule;
    bool plane_has_runs; // may be true of a plane that turns out to have none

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
        const GranuleEdges own = {static_cast<uint8_t>(lead), static_cast<uint8_t>(trail)};
        block.edges[thread + 1] = own;
        if (thread < 2)
            block.edges[thread ? Block<SIZE>::THREADS + 1 : 0] = {};
        plane_has_runs = __syncthreads_or(2 * greater(lead, trail) >= MIN_RUN);
        static_cast<GranuleLiterals &>(*this) =
            plane_has_runs ? between(block.edges[thread], own, block.edges[thread + 2], valid)
                           : GranuleLiterals{0, valid, false};
    }

    // ORs the literals into zeroed memory, from byte `to` of the plane on. The granule's other
    // bytes are zeros, so ORing them too changes nothing.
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

} // namespace gstage
