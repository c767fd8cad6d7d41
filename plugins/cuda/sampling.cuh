// Chooses a tile's lossless codes from a sample of it.
#pragma once

#include "plugins/cuda/planes.cuh"
#include "plugins/shared/framing.hpp"

namespace gstage {

constexpr int SAMPLE_WARPS = 4;

// Where stripe `number` of a sample of `taken` starts. Each lies at a scrambled place in its share
// of the tile, so that no period is favoured. A small tile is taken whole.
DEVICE uint32_t sampled_stripe(uint32_t number, uint32_t taken, uint32_t elements) {
    const uint32_t stripes = greater(elements / STRIPE, taken);
    const uint32_t jitter = __umulhi(number * 0x9E3779B9, stripes - taken);
    return (number * stripes + jitter) / taken * STRIPE;
}

// The first plane or stream whose code this warp builds. Only some take long, and a warp's number
// tends to fix its quarter of the multiprocessor, so thread blocks deal them out differently.
DEVICE int first_share() {
    return static_cast<int>((warp_id() + (blockIdx.x * 0x9E3779B9 >> 30)) % SAMPLE_WARPS);
}

// One warp copies a code that it has built.
DEVICE void copy_code(PlaneCode &to, const PlaneCode &from) {
    __syncwarp();
    for (uint32_t i = lane_id(); i < sizeof to / 16; i += 32)
        reinterpret_cast<Words<4> *>(&to)[i] = reinterpret_cast<const Words<4> *>(&from)[i];
}

enum class SampleFor { CODES, ESTIMATE };

template <int SIZE, SampleFor PURPOSE>
struct Sample {
    static constexpr int STRIPES = PURPOSE == SampleFor::ESTIMATE && SIZE < 8 ? 64 : 32;
    PlaneCode codes[SIZE];
    // Bit n is set if word n of a stripe is zero. There is an empty stripe at each end.
    uint32_t zero_words[SIZE][STRIPES + 2];
    HuffmanWorkspace workspaces[SAMPLE_WARPS];

    DEVICE void clear() {
#pragma unroll 1
        for (int plane = warp_id(); plane < SIZE; plane += SAMPLE_WARPS) {
            reinterpret_cast<Words<8> *>(codes[plane].entries)[lane_id()] = {};
            if (lane_id() < 2)
                zero_words[plane][lane_id() * (STRIPES + 1)] = 0;
        }
    }

    template <class Loader>
    DEVICE void count(const TileTask &task, Loader load) {
        using Quad = typename Quads<SIZE>::Quad;
        constexpr int IN_FLIGHT = greater(Quads<SIZE>::template IN_FLIGHT<Loader> / 2, 1);
#pragma unroll 1
        for (int first = warp_id() * IN_FLIGHT; first < STRIPES;
             first += SAMPLE_WARPS * IN_FLIGHT) {
            Quad quads[IN_FLIGHT];
            Quad earlier[IN_FLIGHT];
            bool exists[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const uint32_t start = sampled_stripe(first + i, STRIPES, task.elements);
                quads[i] = load(start + 4 * lane_id());
                earlier[i] = Filter<SIZE>::before(task, start, start);
                exists[i] = start + 4 * lane_id() + 4 <= task.elements;
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const Quad deltas = Filter<SIZE>::differences(quads[i], earlier[i]);
#pragma unroll
                for (int plane = 0; plane < SIZE; plane++) {
                    const uint32_t word = Filter<SIZE>::plane_word(deltas, plane);
                    const uint32_t zeros = __ballot_sync(ALL_LANES, !word && exists[i]);
                    if (lane_id() == 0)
                        zero_words[plane][1 + first + i] = zeros;
                    if (word)
                        count_bytes(word, codes[plane].entries);
                }
            }
        }
    }

    // One warp does this and the next two. It decides on the plane's runs, and completes its
    // histogram.
    DEVICE void choose_runs_of(int plane, int size) {
        const Runs own = runs_in([&](int stripe) { return zero_words[plane][stripe]; });
        const uint32_t *lower = zero_words[greater(plane - 1, 0)];
        const Runs earlier = runs_in([&](int stripe) { return lower[stripe]; });
        const Runs common =
            runs_in([&](int stripe) { return zero_words[plane][stripe] & lower[stripe]; });
        PlaneCode &code = codes[plane];
        int nonzero = 0;
        for (int symbol = lane_id(); symbol < 256; symbol += 32)
            nonzero += symbol ? static_cast<int>(code.entries[symbol]) : 0;
        nonzero = warp_sum(nonzero);
        const int literals = greater(size - own.bytes, nonzero + own.count);
        if (lane_id() == 0) {
            choose_runs(code, size, literals, nonzero, own.count);
            code.shares_runs = code.has_runs &&
                               64 * (greater(own.bytes, earlier.bytes) - common.bytes) <= literals;
        }
        __syncwarp();
    }

    // About how many bytes the sampled literals would come to.
    DEVICE int estimate(int plane) const {
        const uint32_t *counts = codes[plane].entries;
        uint32_t total = 0;
        for (int symbol = lane_id(); symbol < 256; symbol += 32)
            total += counts[symbol];
        total = warp_sum(total);
        const float most_bits = rough_log2(static_cast<float>(greater(total, 1U)));
        float bits = 0;
        for (int symbol = lane_id(); symbol < 256; symbol += 32) {
            const auto count = static_cast<float>(counts[symbol]);
            bits += count * greater(most_bits - rough_log2(greater(count, 1.0F)), 1.0F);
        }
        return warp_sum(total > counts[0] ? static_cast<int>(bits) : 0) / 8;
    }

    DEVICE void publish_code(int plane, PlaneCode &to) {
        build_code(WarpTeam{}, codes[plane], workspaces[warp_id()]);
        copy_code(to, codes[plane]);
    }

  private:
    struct Runs {
        int count, bytes;
    };

    // This takes a stretch of words that are all zeros for a run, if it is long enough, and reckons
    // that the run has two more bytes around it.
    template <class Zeros>
    static DEVICE Runs runs_in(Zeros zeros_of) {
        constexpr int WORDS = MIN_RUN / 4;
        int words = 0;
        int runs = 0;
        for (int stripe = 1 + lane_id(); stripe <= STRIPES; stripe += 32) {
            const uint64_t zeros = zeros_of(stripe - 1) >> 16 | uint64_t{zeros_of(stripe)} << 16 |
                                   uint64_t{zeros_of(stripe + 1)} << 48;
            uint64_t starts = zeros;
            for (int i = 1; i < WORDS; i++)
                starts &= zeros >> i;
            uint64_t covered = starts;
            for (int i = 1; i < WORDS; i++)
                covered |= starts << i;
            words += __popc(static_cast<uint32_t>(covered >> 16));
            runs += __popc(static_cast<uint32_t>((covered & ~(covered << 1)) >> 16));
        }
        runs = warp_sum(runs);
        return {runs, 4 * warp_sum(words) + 2 * runs};
    }
};

// A thread block has one tile. The bounded codec wants only an estimate of its lossless size.
template <int SIZE, SampleFor PURPOSE>
__global__ void __launch_bounds__(32 * SAMPLE_WARPS, SIZE < 16 ? 8 : 4)
    sample_tiles(const TileTask *__restrict__ tasks, TileResult *results) {
    constexpr int MOST = Sample<SIZE, PURPOSE>::STRIPES * STRIPE;
    auto &sample = *reinterpret_cast<Sample<SIZE, PURPOSE> *>(shared_memory);
    const TileTask &task = tasks[blockIdx.x];
    const uint32_t elements = elements_after_fetching(task);
    TileResult &result = results[blockIdx.x];
    const int size = lesser<int>(elements, MOST);
    if (result.is_encoded)
        return;
    sample.clear();
    __syncthreads();
    Quads<SIZE>::with_loader(task, size == MOST, [&](auto load) { sample.count(task, load); });
    __syncthreads();
#pragma unroll 1
    for (int plane = first_share(); plane < SIZE; plane += SAMPLE_WARPS) {
        sample.choose_runs_of(plane, size);
        if (PURPOSE == SampleFor::CODES) {
            sample.publish_code(plane, task.codes[plane]);
            continue;
        }
        // The sample may have chanced upon the few stripes of a tile that hold anything.
        const int by_chance = elements > MOST ? 2 * STRIPE : 0;
        const int bytes = greater(sample.estimate(plane) - by_chance, 0);
        if (lane_id() == 0)
            atomicAdd(&result.lossless_size, bytes * (elements / size));
    }
}

} // namespace gstage
