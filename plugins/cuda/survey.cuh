// Takes a tile's range and moments, in whichever kernel reads its values.
#pragma once

#include "plugins/cuda/loading.cuh"

namespace gstage {

// Adds a warp's sums to those of its tile. This waits for an answer from memory.
DEVICE void publish_sums(const MomentSums &sums, TileResult &result) {
    if (!sums.count)
        return;
    const unsigned long long found =
        atomicCAS(reinterpret_cast<unsigned long long *>(&result.sums.origin), NO_ORIGIN,
                  bits_as<unsigned long long>(sums.origin));
    const MomentSums moved = found == NO_ORIGIN ? sums : sums.from(bits_as<double>(found));
    atomicAdd(&result.sums.sum, moved.sum);
    atomicAdd(&result.sums.squares, moved.squares);
    atomicAdd(&result.sums.count, moved.count);
}

// What one thread has seen of a tile.
template <class Element>
struct Survey {
    using Bits = typename Element::Bits;
    using Key = typename Element::Key;
    const RangeRules &rules;
    KeyRange<Element> range;
    MomentSums sums;

    explicit DEVICE Survey(const RangeRules &given) : rules(given) {}

    // `loaded` is any object that consists of elements. Larger ones cost less for each.
    template <class Loaded>
    DEVICE void add(const Loaded &loaded) {
        const auto values = bits_as<Values<Loaded>>(loaded);
        const bool all_count = range.add(values.at, values.COUNT, rules);
        sums.add(values.at, values.COUNT, rules, range, all_count);
    }
    template <class Loaded>
    DEVICE void add_first(const Loaded &loaded, int count) {
#pragma unroll
        for (int i = 0; i < Values<Loaded>::COUNT; i++)
            if (i < count)
                add(bits_as<Values<Loaded>>(loaded).at[i]);
    }

    // The whole warp calls these. The first returns the key of its least value.
    DEVICE Key publish_range(long long &tile_low, long long &tile_high) const {
        using Wide = std::conditional_t<sizeof(Key) == 8, long long, int>;
        const Wide low = warp_least(static_cast<Wide>(range.low));
        const Wide high = ~warp_least(~static_cast<Wide>(range.high));
        if (lane_id() == 0) {
            atomicMin(&tile_low, static_cast<long long>(low));
            atomicMax(&tile_high, static_cast<long long>(high));
        }
        return static_cast<Key>(low);
    }
    // Returns the warp's sums in lane 0, for publish_sums.
    DEVICE MomentSums publish_all_but_sums(TileResult &result) const {
        const Key low = publish_range(result.low, result.high);
        const uint32_t nans = warp_sum(range.nans);
        if (nans && lane_id() == 0)
            atomicAdd(&result.nans, nans);
        const MomentSums own = sums.from(Element::real_of(low));
        // The lower half of the warp adds up the sums, and the upper half the squares.
        const bool is_upper = lane_id() >= 16;
        double total =
            (is_upper ? own.squares : own.sum) + across(is_upper ? own.sum : own.squares, 16);
#pragma unroll
        for (int distance = 8; distance > 0; distance /= 2)
            total += across(total, distance);
        return {own.origin, total, across(total, 16), warp_sum(own.count)};
    }
    DEVICE void publish(TileResult &result) const {
        const MomentSums of_warp = publish_all_but_sums(result);
        if (lane_id() == 0)
            publish_sums(of_warp, result);
    }

  private:
    template <class Loaded>
    struct Values {
        static constexpr int COUNT = sizeof(Loaded) / sizeof(Bits);
        Bits at[COUNT];
    };

    static DEVICE double across(double value, int distance) {
        return bits_as<double>(__shfl_xor_sync(ALL_LANES, bits_as<long long>(value), distance));
    }
    static DEVICE int warp_least(int key) {
        return warp_min(key);
    }
    static DEVICE long long warp_least(long long key) {
        const int upper = warp_min(static_cast<int>(key >> 32));
        const uint32_t lower = warp_min(key >> 32 == upper ? static_cast<uint32_t>(key) : ~0U);
        return static_cast<long long>(static_cast<uint64_t>(upper) << 32 | lower);
    }
};

constexpr int RANGE_BYTES = 65536; // per thread block

// Finds only the ranges of tiles. In the grid, x is a piece of RANGE_BYTES and y is the tile.
template <class Element>
__global__ void __launch_bounds__(BLOCK_THREADS)
    find_ranges(const TileTask *__restrict__ tasks, TileResult *results) {
    using Bits = typename Element::Bits;
    constexpr int WIDTH = 16 / sizeof(Bits);
    constexpr int IN_FLIGHT = 8;
    const TileTask &task = tasks[blockIdx.y];
    const int thread = static_cast<int>(threadIdx.x);
    const int first = static_cast<int>(blockIdx.x * (RANGE_BYTES / sizeof(Bits)));
    const int count = lesser<int>(task.elements - first, RANGE_BYTES / sizeof(Bits));
    if (count <= 0)
        return;
    const Bits *data = in_global_memory(reinterpret_cast<const Bits *>(task.data));
    Survey<Element> survey(task.rules);
    if (!task.is_contiguous) {
        for (int at = first + thread; at < first + count; at += BLOCK_THREADS)
            survey.add(data[task.addressing.offset(at)]);
        survey.publish(results[blockIdx.y]);
        return;
    }
    const Bits *values = data + first;
    const int head = lesser<int>(-reinterpret_cast<uintptr_t>(values) % 16 / sizeof(Bits), count);
    const auto *vectors = reinterpret_cast<const Words<4> *>(values + head);
    const int vector_count = (count - head) / WIDTH;
    for (int at = thread; at < vector_count; at += IN_FLIGHT * BLOCK_THREADS) {
        Words<4> loaded[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            loaded[i] = vectors[lesser(at + i * BLOCK_THREADS, vector_count - 1)];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (at + i * BLOCK_THREADS < vector_count)
                survey.add(loaded[i]);
    }
    if (thread < head)
        survey.add(values[thread]);
    if (head + vector_count * WIDTH + thread < count)
        survey.add(values[head + vector_count * WIDTH + thread]);
    survey.publish(results[blockIdx.y]);
}

} // namespace gstage
