// Scans, reductions, barriers and unaligned vector loads, for the kernels.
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

// The sum over this lane and those below it.
DEVICE uint32_t warp_scan(uint32_t value) {
    typename cub::WarpScan<uint32_t>::TempStorage unused;
    cub::WarpScan<uint32_t>(unused).InclusiveSum(value, value);
    return value;
}

// The encoder's thread blocks have this size, unless a kernel says otherwise.
constexpr int BLOCK_THREADS = 256;
constexpr int BLOCK_WARPS = BLOCK_THREADS / 32;

// Consecutive warps of a thread block, with a barrier of their own.
template <int THREADS>
struct Warps {
    static constexpr int SIZE = THREADS;
    static constexpr int COUNT = THREADS / 32;

    static DEVICE int number() {
        return THREADS == BLOCK_THREADS ? 0 : static_cast<int>(threadIdx.x / THREADS);
    }
    static DEVICE int rank() {
        return static_cast<int>(threadIdx.x % THREADS);
    }
    static DEVICE int warp() {
        return rank() / 32;
    }
    static DEVICE void sync() {
        // With a barrier's number in a register, a kernel would claim all sixteen.
        static_assert(2 * THREADS >= BLOCK_THREADS);
        if constexpr (THREADS == BLOCK_THREADS)
            __syncthreads();
        else if (number())
            __barrier_sync_count(2, THREADS);
        else
            __barrier_sync_count(1, THREADS);
    }
};

// Gives every warp of a team the totals of all, with one barrier.
template <class Team>
struct WarpTotals {
    uint32_t of_warp; // in lane n, the total of warp n; 0 past the last warp

    // Only the `total` of lane 31 counts.
    DEVICE WarpTotals(uint32_t total, uint32_t *room) {
        if (lane_id() == 31)
            room[Team::warp()] = total;
        Team::sync();
        of_warp = lane_id() < Team::COUNT ? room[lane_id()] : 0;
    }
    DEVICE uint32_t of_first(int warps) const {
        return warp_sum(lane_id() < warps ? of_warp : 0);
    }
    DEVICE uint32_t of_earlier() const {
        return of_first(Team::warp());
    }
    DEVICE uint32_t of_all() const {
        return warp_sum(of_warp);
    }
};

// The lowest `count` bits, for any count.
DEVICE uint32_t low_bits(int count) {
    return __funnelshift_lc(~0U, 0, greater(count, 0));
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
