// The filters: gathers a block of a tile, takes its range, and leaves its shuffled and differenced
// byte planes in shared memory.
#pragma once

#include "plugins/cuda/collective.cuh"
#include "plugins/shared/framing.hpp"

namespace gstage {

// A plane is coded in place: headers go in front of it, and sequences may run over its end.
constexpr int PLANE_HEAD = 160;
constexpr int PLANE_TAIL = 64;

template <int SIZE>
struct Block {
    static constexpr int ELEMENTS = block_elements(SIZE);
    static constexpr int THREADS = ELEMENTS / GRANULE;
    static constexpr int WARPS = THREADS / 32;

    struct alignas(16) Plane {
        uint8_t head[PLANE_HEAD];
        uint8_t bytes[ELEMENTS + PLANE_TAIL];
    };
    Plane planes[SIZE];
    alignas(16) uint32_t tables[SIZE][256];
    uint32_t run_starts[THREADS + 1]; // position in the plane << 16 | literals before it
    GranuleEdges edges[THREADS + 2];
    uint32_t run_sums[WARPS], code_sums[SIZE][WARPS];
    uint32_t coded[SIZE]; // offset from the plane's head << 16 | size
    uint32_t tree_sizes[SIZE], has_runs[SIZE], uncoded_bits[SIZE];
    uint32_t changes[(SIZE + 3) / 4]; // byte n is the OR of all of plane n
    uint32_t place;                   // of the block in its chunk

    DEVICE uint32_t bits_in(int plane) const {
        return changes[plane / 4] >> 8 * (plane % 4) & 255;
    }
};

DEVICE uint32_t subtract_bytes(uint32_t a, uint32_t b) {
    constexpr uint32_t TOP = 0x80808080;
    return ((a | TOP) - (b & ~TOP)) ^ ((a ^ ~b) & TOP);
}

// A thread loads and filters a quad at a time: four elements of SIZE bytes, which are SIZE words.
template <class Element, bool ROUNDS>
struct Quads {
    using Bits = typename Element::Bits;
    static constexpr int SIZE = sizeof(Bits);
    static constexpr int LAST = greater(SIZE / 4, 1); // words that hold the last element
    using Quad = Words<SIZE>;
    using Round = Rounder<Element, ROUNDS>;
    struct alignas(lesser(SIZE, 16)) Aligned {
        Bits bits;
    };
    struct Values {
        Bits at[4];
    };

    // Elements past the end repeat the last one, so their differences are 0.
    static DEVICE Bits load_one(const TileTask &task, uint32_t element) {
        return elements_of(task)[task.addressing.offset(lesser(element, task.elements - 1))].bits;
    }
    static DEVICE const Aligned *elements_of(const TileTask &task) {
        return reinterpret_cast<const Aligned *>(task.data);
    }

    // The ways to load quads, fastest first. The first two are for elements that all exist.
    struct Vectors {
        const Aligned *data;
        Addressing<uint32_t>::Jump jumps[2];

        explicit DEVICE Vectors(const TileTask &task)
            : data(elements_of(task)), jumps{task.addressing.jumps[0], task.addressing.jumps[1]} {}
        DEVICE uint32_t offset(uint32_t element) const {
            return element + jumps[0].wraps(element) * jumps[0].by +
                   jumps[1].wraps(element) * jumps[1].by;
        }
        DEVICE Quad operator()(uint32_t first) const {
            return *reinterpret_cast<const Quad *>(data + offset(first));
        }
    };
    // Rows have four elements at least, so a quad has one jump in it at most.
    struct Scalars : Vectors {
        uint32_t row;

        explicit DEVICE Scalars(const TileTask &task) : Vectors(task), row(task.addressing.row) {}
        DEVICE Quad operator()(uint32_t first) const {
            const uint32_t in_row = (this->jumps[0].wraps(first) + 1) * row - first;
            const Aligned *early = this->data + this->offset(first);
            const Aligned *late = this->data + (this->offset(first + 3) - 3);
            return bits_as<Quad>(Values{{early[0].bits, (in_row > 1 ? early : late)[1].bits,
                                         (in_row > 2 ? early : late)[2].bits, late[3].bits}});
        }
    };
    struct AnyLayout {
        const TileTask &task;

        DEVICE Quad operator()(uint32_t first) const {
            return bits_as<Quad>(Values{{load_one(task, first), load_one(task, first + 1),
                                         load_one(task, first + 2), load_one(task, first + 3)}});
        }
    };

    template <class Use>
    static DEVICE void with_loader(const TileTask &task, bool all_exist, Use use) {
        if (all_exist && task.in_quads)
            use(Vectors(task));
        else if (all_exist && task.addressing.jump_count <= 2 && task.addressing.row >= 4)
            use(Scalars(task));
        else
            use(AnyLayout{task});
    }
    template <class Loader>
    static constexpr int in_flight = std::is_same_v<Loader, AnyLayout> ? 1 : lesser(8, 32 / SIZE);

    static DEVICE Quad ending_with(Bits last) {
        return bits_as<Quad>(Values{{last, last, last, last}});
    }

    static DEVICE Quad rounded(const Round &round, const Quad &quad) {
        const Values values = bits_as<Values>(quad);
        return bits_as<Quad>(Values{
            {round(values.at[0]), round(values.at[1]), round(values.at[2]), round(values.at[3])}});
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

    // A warp fills its part of the planes in STRIPES stripes of 128 elements.
    static constexpr int STRIPE = 128;
    static constexpr int STRIPES = GRANULE / 4;

    static DEVICE void store(Block<SIZE> &block, int stripe, const Quad &deltas) {
        const int position = (warp_id() * STRIPES + stripe) * STRIPE + 4 * lane_id();
#pragma unroll
        for (int plane = 0; plane < SIZE; plane++)
            *reinterpret_cast<uint32_t *>(block.planes[plane].bytes + position) =
                plane_word(deltas, plane);
    }

    template <class Loader>
    static DEVICE void filter_warp(const TileTask &task, Loader load, uint32_t start,
                                   Block<SIZE> &block, KeyRange<Element> &range) {
        constexpr int IN_FLIGHT = in_flight<Loader>;
        const Round round(task.rounding);
        Quad earlier = ending_with(warp_id() ? round(load_one(task, start - 1)) : Bits{});
        uint32_t changes[LAST] = {};
#pragma unroll 1
        for (int stripe = 0; stripe < STRIPES; stripe += IN_FLIGHT) {
            const uint32_t first = start + stripe * STRIPE + 4 * lane_id();
            Quad quads[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                quads[i] = load(first + i * STRIPE);
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const Values values = bits_as<Values>(quads[i]);
                if (!std::is_same_v<Loader, AnyLayout> || first + i * STRIPE + 4 <= task.elements) {
                    range.add(values.at, 4, task.rules);
                } else {
#pragma unroll
                    for (int k = 0; k < 3; k++)
                        if (first + i * STRIPE + k < task.elements)
                            range.add(&values.at[k], 1, task.rules);
                }
                const Quad own = rounded(round, quads[i]);
                const Quad deltas = differences(own, earlier);
                store(block, stripe + i, deltas);
                earlier = own;
#pragma unroll
                for (int word = 0; word < SIZE; word++)
                    changes[word % LAST] |= deltas.at[word];
            }
        }
#pragma unroll
        for (int word = 0; word < LAST; word++) {
            uint32_t bytes = warp_or(changes[word]);
            for (int width = 2; width >= SIZE; width /= 2)
                bytes |= bytes >> 8 * width;
            if (lane_id() == 0)
                atomicOr(&block.changes[word], bytes);
        }
    }

    // The block starts at element `first` of the tile.
    static DEVICE void filter(const TileTask &task, uint32_t first, Block<SIZE> &block,
                              TileResult &result) {
        const uint32_t start = first + warp_id() * STRIPES * STRIPE;
        if (start >= task.elements)
            return;
        KeyRange<Element> range;
        with_loader(task, start + STRIPES * STRIPE <= task.elements,
                    [&](auto load) { filter_warp(task, load, start, block, range); });
        publish_range(range, result);
    }

    // Fills the planes with stripes from all over the tile, or with all of a small one. Each
    // stripe lies at a scrambled place in its share of the tile, so that no period is favoured.
    template <class Loader>
    static DEVICE void sample(const TileTask &task, Loader load, Block<SIZE> &block) {
        constexpr uint32_t TAKEN = Block<SIZE>::ELEMENTS / STRIPE;
        constexpr int IN_FLIGHT = greater(in_flight<Loader> / 2, 1);
        const Round round(task.rounding);
        const uint32_t stripes = greater(task.elements / STRIPE, TAKEN);
#pragma unroll 1
        for (int stripe = 0; stripe < STRIPES; stripe += IN_FLIGHT) {
            Quad quads[IN_FLIGHT];
            Bits before[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const uint32_t number = warp_id() * STRIPES + stripe + i;
                const uint32_t jitter = __umulhi(number * 0x9E3779B9, stripes - TAKEN);
                const uint32_t start = (number * stripes + jitter) / TAKEN * STRIPE;
                quads[i] = load(start + 4 * lane_id());
                before[i] = start ? load_one(task, start - 1) : Bits{};
            }
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++)
                store(block, stripe + i,
                      differences(rounded(round, quads[i]), ending_with(round(before[i]))));
        }
    }
};

} // namespace gstage
