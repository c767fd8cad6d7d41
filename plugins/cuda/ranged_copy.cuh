// The kernel that copies a put into the arena and finds its ranges and moments on the way.
#pragma once

#include "plugins/shared/addressing.hpp"
#include "plugins/shared/range.hpp"

extern "C" {
#include "common/array/copy.h"
#include "common/wire/put_ranges.h"
}

namespace gstage {

constexpr int RANGED_THREADS = 256;

struct RangedCopy {
    char *to; // dense
    const char *from;
    Addressing<int64_t> addressing; // of the source's words, with two jumps at most
    put_range_request request;
    RangeRules rules;
};

template <class Element, int WIDTH>
struct alignas(WIDTH) ElementWord {
    typename Element::Bits at[WIDTH / sizeof(typename Element::Bits)];
};

// It is in shared memory, and so has no constructor.
template <class Element>
struct RangeTree {
    typename Element::Key low[RANGED_THREADS], high[RANGED_THREADS];
    uint32_t nans[RANGED_THREADS], count[RANGED_THREADS];
    double origin[RANGED_THREADS], sum[RANGED_THREADS], squares[RANGED_THREADS];
    union {
        put_range_row row;
        uint64_t row_words[sizeof(put_range_row) / sizeof(uint64_t)];
    };
};

// Leaves the row of the whole thread block in the tree, given what each thread has seen.
template <class Element>
__device__ __forceinline__ void combine_threads(gstage_type type, KeyRange<Element> range,
                                                MomentSums sums, RangeTree<Element> &tree) {
    const uint32_t thread = threadIdx.x;
    for (uint32_t half = RANGED_THREADS / 2; half; half /= 2) {
        if (thread >= half && thread < 2 * half) {
            tree.low[thread] = range.low;
            tree.high[thread] = range.high;
            tree.nans[thread] = range.nans;
            tree.count[thread] = sums.count;
            tree.origin[thread] = sums.origin;
            tree.sum[thread] = sums.sum;
            tree.squares[thread] = sums.squares;
        }
        __syncthreads();
        if (thread < half) {
            const uint32_t other = thread + half;
            range.low = lesser(range.low, tree.low[other]);
            range.high = greater(range.high, tree.high[other]);
            range.nans += tree.nans[other];
            sums.merge(
                {tree.origin[other], tree.sum[other], tree.squares[other], tree.count[other]});
        }
    }
    if (thread == 0) {
        gstage_range found = {range.low <= range.high, {0}, {0}, range.nans};
        if (found.known) {
            found.min = Element::value(range.low);
            found.max = Element::value(range.high);
        }
        tree.row = {found, sums.moments(type, found)};
    }
    __syncthreads();
}

// One thread block does one piece, in words of WIDTH bytes.
template <class Element, int WIDTH>
__device__ void copy_piece_with_range(const RangedCopy &copy, RangeTree<Element> &tree) {
    using Word = ElementWord<Element, WIDTH>;
    constexpr int IN_WORD = WIDTH / sizeof(typename Element::Bits);
    constexpr int IN_FLIGHT = WIDTH > 4 ? 8 : 16;
    const put_pieces &pieces = copy.request.pieces;
    const uint32_t tile = blockIdx.x / pieces.pieces_in_tile;
    const uint32_t period = tile / pieces.tiles_in_period * pieces.period_bytes;
    const uint32_t tile_start = tile % pieces.tiles_in_period * pieces.tile_bytes;
    const uint32_t tile_end = lesser(tile_start + pieces.tile_bytes, pieces.period_bytes);
    const uint32_t start = tile_start + blockIdx.x % pieces.pieces_in_tile * PUT_PIECE_BYTES;
    const uint32_t end = (period + lesser(start + PUT_PIECE_BYTES, tile_end)) / WIDTH;
    const uint32_t thread = threadIdx.x;
    KeyRange<Element> range;
    MomentSums sums;
    for (uint32_t first = (period + start) / WIDTH + thread; first < end;
         first += RANGED_THREADS * IN_FLIGHT) {
        Word words[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            words[i] = *reinterpret_cast<const Word *>(
                copy.from +
                copy.addressing.near_offset(lesser(first + i * RANGED_THREADS, end - 1)));
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (first + i * RANGED_THREADS >= end)
                break;
            reinterpret_cast<Word *>(copy.to)[first + i * RANGED_THREADS] = words[i];
            const bool all_count = range.add(words[i].at, IN_WORD, copy.rules);
            sums.add(words[i].at, IN_WORD, copy.rules, range, all_count);
        }
    }
    combine_threads(copy.request.type, range, sums, tree);
    put_range_row *row = copy.request.rows + (copy.request.first + blockIdx.x) % PUT_RANGE_ROWS;
    if (thread < sizeof *row / sizeof(uint64_t))
        reinterpret_cast<uint64_t *>(row)[thread] = tree.row_words[thread];
}

// Calls `launch(element, width, copy)` with the first two as types. Returns false instead if this
// kernel cannot do the copy at the speed of the memory.
template <class Launch>
bool plan_ranged_copy(const strided_copy &what, const put_range_request &request, Launch launch) {
    const int last = what.ndim - 1;
    const auto size = static_cast<int64_t>(what.element_size);
    const bool has_rows = what.from_strides[last] == size;
    uint64_t places = 16 | reinterpret_cast<uintptr_t>(what.to) | request.pieces.tile_bytes |
                      reinterpret_cast<uintptr_t>(what.from) | request.pieces.period_bytes |
                      (has_rows ? size * what.count[last] : size);
    for (int axis = 0; axis < what.ndim - has_rows; axis++) {
        places |= what.from_strides[axis];
        if (llabs(what.from_strides[axis]) < llabs(what.from_strides[last]))
            return false; // it is a transpose
    }
    const auto widest = static_cast<int64_t>(places & -places);
    const int64_t width = widest == 16 ? 16 : greater<int64_t>(size, 4);
    if (width > widest)
        return false;
    strided_copy words = what;
    words.count[last] = what.count[last] * size / width;
    words.from_strides[last] = has_rows ? width : what.from_strides[last];
    gstage_tile unfilled = {};
    unfilled.type = request.type;
    const RangedCopy copy = {what.to, what.from,
                             Addressing<int64_t>::of(what.ndim, words.count, words.from_strides),
                             request, range_rules_for(unfilled)};
    return copy.addressing.jump_count <= 2 && with_element(request.type, [&](auto element) {
               constexpr int NARROW = greater<int>(sizeof(typename decltype(element)::Bits), 4);
               return width == 16 ? launch(element, std::integral_constant<int, 16>{}, copy)
                                  : launch(element, std::integral_constant<int, NARROW>{}, copy);
           });
}

} // namespace gstage
