// The filters: turns elements into shuffled and differenced byte planes.
#pragma once

#include "plugins/cuda/survey.cuh"

namespace gstage {

// A plane in shared memory, where it is coded in place. Its coders read past its end, keep notes
// there, and OR zeros into up to 32 bytes before its start.
template <int SIZE>
struct alignas(16) Plane {
    static constexpr int MARGIN = 32;
    static constexpr int TAIL = 80;
    uint32_t margin[MARGIN / 4];
    uint32_t words[(SIZE + TAIL) / 4];
};

// A warp loads a stripe at a time, which has a quad for each lane.
constexpr int STRIPE = 128;

// The word of a table in shared memory that a byte of `word` selects, found with one instruction.
DEVICE uint32_t *entry_for(uint32_t word, int byte, const uint32_t *table) {
    const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(table));
    return static_cast<uint32_t *>(__cvta_shared_to_generic(__dp4a(word, 4U << 8 * byte, address)));
}

DEVICE void count_bytes(uint32_t word, uint32_t *counts) {
#pragma unroll
    for (int byte = 0; byte < 4; byte++)
        atomicAdd(entry_for(word, byte, counts), 1);
}

DEVICE uint32_t subtract_bytes(uint32_t a, uint32_t b) {
    constexpr uint32_t TOP = 0x80808080;
    return ((a & ~TOP) - (b & ~TOP) + TOP) ^ ((a ^ ~b) & TOP);
}

template <int SIZE>
struct Filter {
    using Load = Quads<SIZE>;
    using Quad = typename Load::Quad;
    static constexpr int LAST = greater(SIZE / 4, 1); // words that hold the last element
    static constexpr int ELEMENTS = block_elements(SIZE);
    static constexpr int PART = ELEMENTS / BLOCK_WARPS; // of a block, which one warp filters

    // A quad that ends with the element before `first`, or with zeros.
    static DEVICE Quad before(const TileTask &task, uint32_t first, bool exists) {
        const auto last = exists ? Load::load_one(task, first - 1) : typename Load::Cell{};
        return Load::of(last, last, last, last);
    }

    // Subtracts from each byte the same byte of the element before. A lane's quad follows that of
    // the lane below, and lane 0's follows the `earlier` quad of lane 31.
    static DEVICE Quad differences(const Quad &quad, const Quad &earlier) {
        uint32_t words[LAST + SIZE];
#pragma unroll
        for (int i = 0; i < LAST; i++) {
            const int word = SIZE - LAST + i;
            words[i] = __shfl_sync(ALL_LANES, lane_id() == 31 ? earlier.at[word] : quad.at[word],
                                   (lane_id() + 31) % 32);
        }
        Quad result;
#pragma unroll
        for (int i = 0; i < SIZE; i++) {
            words[LAST + i] = quad.at[i];
            const uint32_t previous =
                SIZE < 4 ? __funnelshift_l(words[i], quad.at[i], 8 * SIZE) : words[i];
            result.at[i] = subtract_bytes(quad.at[i], previous);
        }
        return result;
    }

    static DEVICE uint32_t plane_word(const Quad &quad, int plane) {
        if constexpr (SIZE == 1) {
            return quad.at[0];
        } else if constexpr (SIZE == 2) {
            return __byte_perm(quad.at[0], quad.at[1], plane ? 0x7531 : 0x6420);
        } else {
            const uint32_t *word = quad.at + plane / 4;
            const uint32_t half = plane & 2 ? 0x7362 : 0x5140;
            return __byte_perm(__byte_perm(word[0], word[LAST], half),
                               __byte_perm(word[2 * LAST], word[3 * LAST], half),
                               plane & 1 ? 0x7632 : 0x5410);
        }
    }

    // Fills this warp's part of the planes, from the elements that begin at `start`. Those past the
    // tile's end give zeros. In lane n, this returns the OR of the bytes that plane n has got.
    template <class Element>
    static DEVICE uint32_t fill(const TileTask &task, uint32_t start, Plane<ELEMENTS> *planes,
                                TileResult &result, MomentSums &sums) {
        Survey<Element> survey(task.rules);
        uint32_t changes[LAST] = {};
        Load::with_loader(task, start + PART <= task.elements, [&](auto load) {
            fill_with(load, task, start, planes, survey, changes);
        });
        const MomentSums of_warp = survey.publish_all_but_sums(result);
        if (lane_id() == 0)
            sums = of_warp;
        uint32_t own = 0;
#pragma unroll
        for (int word = 0; word < LAST; word++) {
            uint32_t bytes = warp_or(changes[word]);
            for (int width = 2; width >= SIZE; width /= 2)
                bytes |= bytes >> 8 * width;
            own = lane_id() / 4 == word ? bytes : own;
        }
        return lane_id() < SIZE ? own >> 8 * (lane_id() % 4) & 255 : 0;
    }

  private:
    template <class Loader, class Element>
    static DEVICE void fill_with(Loader load, const TileTask &task, uint32_t start,
                                 Plane<ELEMENTS> *planes, Survey<Element> &survey,
                                 uint32_t (&changes)[LAST]) {
        constexpr int IN_FLIGHT = greater(Load::template IN_FLIGHT<Loader> / 2, 1);
        struct Batch {
            Quad at[IN_FLIGHT];
        };
        // The whole part sets out for the cache at once, since registers hold little of it.
        if constexpr (!std::is_same_v<Loader, typename Load::AnyLayout>) {
#pragma unroll
            for (int line = 0; line < PART * SIZE / 128; line += 32)
                if (line + lane_id() < PART * SIZE / 128)
                    load.prefetch(start + (line + lane_id()) * (128 / SIZE));
        }
        Quad earlier = before(task, start, warp_id());
#pragma unroll 1
        for (int done = 0; done < PART; done += IN_FLIGHT * STRIPE) {
            const uint32_t first = start + done + 4 * lane_id();
            Batch batch;
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                batch.at[i] = load(first + i * STRIPE);
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const Quad &quad = batch.at[i];
                if constexpr (std::is_same_v<Loader, typename Load::AnyLayout>)
                    survey.add_first(quad, static_cast<int>(task.elements - first));
                else if (i == 0)
                    survey.add(batch);
                const Quad deltas = differences(quad, earlier);
                earlier = quad;
                const int word = (warp_id() * PART + done + i * STRIPE) / 4 + lane_id();
#pragma unroll
                for (int plane = 0; plane < SIZE; plane++) {
                    planes[plane].words[word] = plane_word(deltas, plane);
                    changes[plane % LAST] |= deltas.at[plane];
                }
            }
        }
    }
};

} // namespace gstage
