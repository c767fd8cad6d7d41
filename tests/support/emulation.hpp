// Enough of CUDA to run gstage's kernels on a CPU: each thread of a block is a coroutine that
// runs until it waits for others. This tests their logic where there is no GPU, not their timing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <numeric>
#include <ucontext.h>
#include <utility>
#include <vector>

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

struct dim3 {
    unsigned x, y;
    explicit dim3(unsigned width = 0, unsigned height = 1) : x(width), y(height) {}
};

inline dim3 threadIdx, blockIdx;
alignas(16) inline uint32_t shared_memory[32768];

namespace emulation {

constexpr size_t STACK_SIZE = 65536;

struct Barrier {
    unsigned arrived = 0, round = 0;
    int64_t values[2][1024];
};

inline Barrier barriers[32 + 16]; // one for each warp, then the block's
inline ucontext_t scheduler, threads[1024];
inline unsigned thread_count, running;
inline std::function<void()> kernel;

// Returns what each member brought.
inline const int64_t *meet(Barrier &barrier, unsigned members, int64_t value) {
    const unsigned round = barrier.round;
    barrier.values[round % 2][threadIdx.x % members] = value;
    if (++barrier.arrived == members) {
        barrier.arrived = 0;
        barrier.round++;
    }
    while (barrier.round == round)
        swapcontext(&threads[threadIdx.x], &scheduler);
    return barrier.values[round % 2];
}

inline const int64_t *meet_warp(int64_t value) {
    return meet(barriers[threadIdx.x / 32], 32, value);
}

inline void run_block() {
    static std::vector<char> stacks(1024 * STACK_SIZE);
    static std::vector<bool> finished;
    finished.assign(thread_count, false);
    memset(shared_memory, 0xa5, sizeof shared_memory);
    for (unsigned i = 0; i < thread_count; i++) {
        getcontext(&threads[i]);
        threads[i].uc_stack = {&stacks[i * STACK_SIZE], 0, STACK_SIZE};
        threads[i].uc_link = &scheduler;
        const auto body = [] {
            kernel();
            finished[threadIdx.x] = true;
            running--;
        };
        makecontext(&threads[i], body, 0);
    }
    // A warp runs as far ahead of the others as it can, which shows up missing barriers.
    for (running = thread_count; running;) {
        for (unsigned warp = 0; warp < thread_count / 32; warp++) {
            for (unsigned round = ~barriers[warp].round; round != barriers[warp].round;) {
                round = barriers[warp].round;
                for (threadIdx.x = 32 * warp; threadIdx.x < 32 * warp + 32; threadIdx.x++)
                    if (!finished[threadIdx.x])
                        swapcontext(&scheduler, &threads[threadIdx.x]);
            }
        }
    }
}

inline void launch(dim3 grid, unsigned block_threads, std::function<void()> body) {
    kernel = std::move(body);
    thread_count = block_threads;
    for (blockIdx.y = 0; blockIdx.y < grid.y; blockIdx.y++)
        for (blockIdx.x = grid.x; blockIdx.x-- > 0;)
            run_block();
}

} // namespace emulation

inline bool __syncthreads_or(bool vote) {
    const int64_t *votes = emulation::meet(emulation::barriers[32], emulation::thread_count, vote);
    return std::count(votes, votes + emulation::thread_count, 1) > 0;
}

inline void __syncthreads() {
    emulation::meet(emulation::barriers[32], emulation::thread_count, 0);
}
// Its members are consecutive threads.
inline void __barrier_sync_count(unsigned number, unsigned members) {
    emulation::meet(emulation::barriers[32 + number], members, 0);
}
inline void __threadfence() {}
inline void __syncwarp() {
    emulation::meet_warp(0);
}

template <class T>
T __shfl_sync(unsigned, T value, unsigned lane) {
    return static_cast<T>(emulation::meet_warp(value)[lane % 32]);
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
    return __shfl_sync(mask, value, threadIdx.x ^ distance);
}
template <class T>
T __reduce_add_sync(unsigned, T value) {
    const int64_t *all = emulation::meet_warp(value);
    return static_cast<T>(std::accumulate(all, all + 32, int64_t{0}));
}
inline uint32_t __reduce_or_sync(unsigned, uint32_t value) {
    const int64_t *all = emulation::meet_warp(value);
    return static_cast<uint32_t>(std::accumulate(all, all + 32, int64_t{0}, std::bit_or<>()));
}
template <class T>
T __reduce_min_sync(unsigned, T value) {
    const int64_t *all = emulation::meet_warp(value);
    return static_cast<T>(*std::min_element(all, all + 32));
}
template <class T>
T __reduce_max_sync(unsigned, T value) {
    const int64_t *all = emulation::meet_warp(value);
    return static_cast<T>(*std::max_element(all, all + 32));
}
namespace cub {
template <class T>
struct WarpScan {
    struct TempStorage {};
    explicit WarpScan(TempStorage &) {}
    void InclusiveSum(T value, T &sum) {
        const int64_t *all = emulation::meet_warp(value);
        sum = static_cast<T>(std::accumulate(all, all + threadIdx.x % 32 + 1, int64_t{0}));
    }
};
} // namespace cub

inline bool __all_sync(unsigned mask, bool vote) {
    return __reduce_min_sync(mask, vote);
}

inline bool __any_sync(unsigned mask, bool vote) {
    return __reduce_max_sync(mask, vote);
}
inline uint32_t __ballot_sync(unsigned mask, bool vote) {
    return __reduce_or_sync(mask, static_cast<uint32_t>(vote) << threadIdx.x % 32);
}

inline size_t __cvta_generic_to_shared(const void *pointer) {
    return static_cast<const char *>(pointer) - reinterpret_cast<char *>(shared_memory);
}
inline void *__cvta_shared_to_generic(size_t address) {
    return reinterpret_cast<char *>(shared_memory) + address;
}

template <class T>
T atomicAdd(T *place, std::common_type_t<T> value) {
    return std::exchange(*place, *place + value);
}
template <class T>
T atomicCAS(T *place, std::common_type_t<T> expected, std::common_type_t<T> value) {
    return *place == expected ? std::exchange(*place, value) : *place;
}
inline void atomicOr(uint32_t *place, uint32_t value) {
    *place |= value;
}
inline void atomicMin(long long *place, long long value) {
    *place = std::min(*place, value);
}
inline void atomicMax(long long *place, long long value) {
    *place = std::max(*place, value);
}

inline uint32_t __funnelshift_lc(uint32_t low, uint32_t high, uint32_t shift) {
    return static_cast<uint32_t>((uint64_t{high} << 32 | low) << std::min(shift, 32U) >> 32);
}
inline uint32_t __funnelshift_l(uint32_t low, uint32_t high, uint32_t shift) {
    return __funnelshift_lc(low, high, shift % 32);
}
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
    return __funnelshift_lc(low, high, 32 - shift % 32);
}
inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t picks) {
    uint32_t result = 0;
    for (int i = 0; i < 4; i++)
        result |= ((uint64_t{high} << 32 | low) >> 8 * (picks >> 4 * i & 7) & 255) << 8 * i;
    return result;
}
inline uint32_t __dp4a(uint32_t a, uint32_t b, uint32_t sum) {
    for (int shift = 0; shift < 32; shift += 8)
        sum += (a >> shift & 255) * (b >> shift & 255);
    return sum;
}
inline uint32_t __umulhi(uint32_t a, uint32_t b) {
    return static_cast<uint32_t>(uint64_t{a} * b >> 32);
}
inline int __clz(int value) {
    return value ? __builtin_clz(value) : 32;
}
inline int __ffs(int value) {
    return __builtin_ffs(value);
}
inline int __popc(uint32_t value) {
    return __builtin_popcount(value);
}
inline uint32_t __brev(uint32_t value) {
    uint32_t result = 0;
    for (int bit = 0; bit < 32; bit++)
        result |= (value >> bit & 1) << (31 - bit);
    return result;
}
// NOLINTEND(bugprone-reserved-identifier)
