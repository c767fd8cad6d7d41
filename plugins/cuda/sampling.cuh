// Chooses a tile's lossless codes from a sample of it.
#pragma once

#include "plugins/cuda/planes.cuh"
#include "plugins/shared/framing.hpp"

namespace gstage {

constexpr int SAMPLE_WARPS = 4;
constexpr int SAMPLE_STRIPES = 64;

// Where stripe `number` of a sample of `taken` starts. Each lies at a scrambled place in its share
// of the tile, so that no period is favoured. A small tile is taken whole.
DEVICE uint32_t sampled_stripe(uint32_t number, uint32_t taken, uint32_t elements) {
    const uint32_t stripes = greater(elements / STRIPE, taken);
    const uint32_t jitter = __umulhi(number * 0x9E3779B9, stripes - taken);
    return (number * stripes + jitter) / taken * STRIPE;
}

template <int SIZE>
struct Sample {
    PlaneCode codes[SIZE];
    // Bit n is set if word n of a stripe is zero. There is an empty stripe at each end.
    uint32_t zero_words[SIZE][SAMPLE_STRIPES + 2];
    HuffmanWorkspace workspaces[lesser(SIZE, SAMPLE_WARPS)];

    DEVICE void clear() {
#pragma unroll 1
        for (int plane = warp_id(); plane < SIZE; plane += SAMPLE_WARPS) {
            reinterpret_cast<Words<8> *>(codes[plane].entries)[lane_id()] = {};
            if (lane_id() < 2)
                zero_words[plane][lane_id() * (SAMPLE_STRIPES + 1)] = 0;
        }
    }

    template <class Loader>
    DEVICE void count(const TileTask &task, Loader load) {
        using Quad = typename Quads<SIZE>::Quad;
        constexpr int IN_FLIGHT = greater(Quads<SIZE>::template IN_FLIGHT<Loader> / 2, 1);
#pragma unroll 1
        for (int first = warp_id() * IN_FLIGHT; first < SAMPLE_STRIPES;
             first += SAMPLE_WARPS * IN_FLIGHT) {
            Quad quads[IN_FLIGHT];
            Quad earlier[IN_FLIGHT];
            bool exists[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const uint32_t start = sampled_stripe(first + i, SAMPLE_STRIPES, task.elements);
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

    // One warp does this. It takes a stretch of words that are all zeros for a run, if it is long
    // enough, and reckons that the run has two more bytes around it. It returns about how many
    // bytes the sampled plane would come to.
    DEVICE int choose_code(int plane, int size) {
        constexpr int WORDS = MIN_RUN / 4;
        int in_runs = 0;
        int runs = 0;
        for (int stripe = 1 + lane_id(); stripe <= SAMPLE_STRIPES; stripe += 32) {
            const uint32_t *own = zero_words[plane] + stripe;
            const uint64_t zeros = own[-1] >> 16 | uint64_t{own[0]} << 16 | uint64_t{own[1]} << 48;
            uint64_t starts = zeros;
            for (int i = 1; i < WORDS; i++)
                starts &= zeros >> i;
            uint64_t covered = starts;
            for (int i = 1; i < WORDS; i++)
                covered |= starts << i;
            in_runs += 4 * __popc(static_cast<uint32_t>(covered >> 16));
            runs += __popc(static_cast<uint32_t>((covered & ~(covered << 1)) >> 16));
        }
        PlaneCode &code = codes[plane];
        int nonzero = 0;
        for (int symbol = lane_id(); symbol < 256; symbol += 32)
            nonzero += symbol ? static_cast<int>(code.entries[symbol]) : 0;
        nonzero = warp_sum(nonzero);
        runs = warp_sum(runs);
        const int literals = greater(size - warp_sum(in_runs) - 2 * runs, nonzero + runs);
        if (lane_id() == 0)
            choose_runs(code, size, literals, nonzero, runs);
        __syncwarp();
        const int counted = nonzero + static_cast<int>(code.entries[0]);
        float bits = 0;
        for (int symbol = lane_id(); symbol < 256; symbol += 32) {
            const auto count = static_cast<float>(code.entries[symbol]);
            bits +=
                count * greater(log2f(static_cast<float>(counted) / greater(count, 1.0F)), 1.0F);
        }
        const int coded = warp_sum(static_cast<int>(bits)) / 8;
        build_code(WarpTeam{}, code, workspaces[warp_id()]);
        __syncwarp();
        return nonzero ? coded : 0;
    }
};

// A thread block has one tile.
template <int SIZE>
__global__ void __launch_bounds__(32 * SAMPLE_WARPS, SIZE < 16 ? 8 : 4)
    sample_tiles(const TileTask *__restrict__ tasks, TileResult *results) {
    auto &sample = *reinterpret_cast<Sample<SIZE> *>(shared_memory);
    const TileTask &task = tasks[blockIdx.x];
    const int size = lesser<int>(task.elements, SAMPLE_STRIPES * STRIPE);
    sample.clear();
    __syncthreads();
    Quads<SIZE>::with_loader(task, size == SAMPLE_STRIPES * STRIPE,
                             [&](auto load) { sample.count(task, load); });
    __syncthreads();
#pragma unroll 1
    for (int plane = warp_id(); plane < SIZE; plane += SAMPLE_WARPS) {
        // The sample may have chanced upon the few stripes of a tile that hold anything.
        const int by_chance = task.elements > SAMPLE_STRIPES * STRIPE ? 2 * STRIPE : 0;
        const int bytes = greater(sample.choose_code(plane, size) - by_chance, 0);
        if (lane_id() == 0)
            atomicAdd(&results[blockIdx.x].lossless_size, bytes * (task.elements / size));
        for (int i = lane_id(); i < static_cast<int>(sizeof(PlaneCode) / 16); i += 32)
            reinterpret_cast<Words<4> *>(task.codes + plane)[i] =
                reinterpret_cast<const Words<4> *>(sample.codes + plane)[i];
    }
}

} // namespace gstage
