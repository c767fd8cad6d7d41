// Scans, reductions and unaligned vector loads, for the kernels.
#pragma once

#include "plugins/shared/task.hpp"

#ifdef __CUDACC__
#include <cub/warp/warp_scan.cuh>

extern __shared__ uint4 shared_memory[];
#endif

#define DEVICE __device__ __forceinline__

namespace gstage {

constexpr unsigned ALL_LANES = 0xffffffff;

DEVICE int lane_id() {
    return static_cast<int>(threadIdx.x % 32);
}

DEVICE int warp_id() {
    return static_cast<int>(threadIdx.x / 32);
}

template <class T, class Combine>
DEVICE T warp_reduce(T value, Combine combine) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

// Reductions of 32-bit integers over a whole warp, which are single instructions from compute
// capability 8.0 on.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define WARP_REDUCTION(name, instruction, combined)                                                \
    template <class T>                                                                             \
    DEVICE T name(T value) {                                                                       \
        return warp_reduce(value, [](T a, T b) -> T { return combined; });                         \
    }
#else
#define WARP_REDUCTION(name, instruction, combined)                                                \
    template <class T>                                                                             \
    DEVICE T name(T value) {                                                                       \
        return instruction(ALL_LANES, value);                                                      \
    }
#endif

WARP_REDUCTION(warp_sum, __reduce_add_sync, a + b)
WARP_REDUCTION(warp_or, __reduce_or_sync, a | b)
WARP_REDUCTION(warp_min, __reduce_min_sync, lesser(a, b))
WARP_REDUCTION(warp_max, __reduce_max_sync, greater(a, b))

struct WarpTeam {
    static constexpr int SIZE = 32;

    DEVICE int rank() const {
        return lane_id();
    }
    DEVICE int sum(int value) const {
        return warp_sum(value);
    }
    DEVICE int max(int value) const {
        return warp_max(value);
    }
    DEVICE void sync() const {
        __syncwarp();
    }
};

// A prefix sum over the thread block with one barrier. Unlike CUB's, it leaves every warp with the
// totals of all, from which the Huffman streams get their places.
template <int WARPS>
struct BlockSum {
    uint32_t before;  // the sum over the threads before this one
    uint32_t of_warp; // in lane n, the total of warp n; 0 past the last warp

    DEVICE BlockSum(uint32_t value, uint32_t *warp_totals) {
        typename cub::WarpScan<uint32_t>::TempStorage unused;
        uint32_t within;
        cub::WarpScan<uint32_t>(unused).InclusiveSum(value, within);
        if (lane_id() == 31)
            warp_totals[warp_id()] = within;
        __syncthreads();
        of_warp = lane_id() < WARPS ? warp_totals[lane_id()] : 0;
        before = within - value + of_warps(warp_id());
    }
    DEVICE uint32_t of_warps(int count) const {
        return warp_sum(lane_id() < count ? of_warp : 0);
    }
};

template <class Element>
DEVICE void publish_range(const KeyRange<Element> &range, TileResult &result) {
    using Wide = std::conditional_t<sizeof(range.low) == 8, long long, int>;
    Wide low = range.low;
    Wide high = range.high;
    if constexpr (sizeof(Wide) == 8) {
        low = warp_reduce(low, [](Wide a, Wide b) { return lesser(a, b); });
        high = warp_reduce(high, [](Wide a, Wide b) { return greater(a, b); });
    } else {
        low = warp_min(low);
        high = warp_max(high);
    }
    const uint32_t nans = warp_sum(range.nans);
    if (lane_id() != 0)
        return;
    atomicMin(&result.low, static_cast<long long>(low));
    atomicMax(&result.high, static_cast<long long>(high));
    if (nans)
        atomicAdd(&result.nans, nans);
}

template <int WORDS>
struct alignas(lesser(4 * WORDS, 16)) Words {
    uint32_t at[WORDS];
};

template <int SKIP, int WORDS>
DEVICE Words<WORDS> shift_down(const Words<WORDS + 4> &loaded, uint32_t bits) {
    Words<WORDS> result;
#pragma unroll
    for (int i = 0; i < WORDS; i++)
        result.at[i] = __funnelshift_r(loaded.at[i + SKIP], loaded.at[i + SKIP + 1], bits);
    return result;
}

// Reads up to 16 bytes past the end. It is fast if `offset` % 16 is the same across the warp.
template <int WORDS>
DEVICE Words<WORDS> load_unaligned(const uint8_t *aligned, int offset) {
    const uint8_t *base = aligned + (offset & ~15);
    if (offset % 16 == 0)
        return *reinterpret_cast<const Words<WORDS> *>(base);
    const Words<WORDS + 4> loaded = *reinterpret_cast<const Words<WORDS + 4> *>(base);
    const uint32_t bits = 8 * offset;
    if (offset & 8)
        return offset & 4 ? shift_down<3, WORDS>(loaded, bits) : shift_down<2, WORDS>(loaded, bits);
    return offset & 4 ? shift_down<1, WORDS>(loaded, bits) : shift_down<0, WORDS>(loaded, bits);
}

} // namespace gstage
