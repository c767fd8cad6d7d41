// Where the wanted ones among a tile's values go in the target.
#pragma once

#include "plugins/cuda/decode/bits.cuh"
#include "plugins/shared/addressing.hpp"

#include <cstdlib>

extern "C" {
#include "common/os/gpu_decoder.h"
}

namespace gstage::decode {

template <int SIZE>
using Bytes =
    std::conditional_t<SIZE == 1, uint8_t,
                       std::conditional_t<SIZE == 2, uint16_t, Words<greater(SIZE / 4, 1)>>>;

// Counts in values, which are the tile's elements or else equal parts of them.
class Placement {
  public:
    uint32_t first, end; // no value outside these is wanted

    // `has_vectors` says whether the source can give 16 bytes at a time, and `locates` whether
    // there will be calls of `locate`. This writes only what will be used, since it runs for every
    // tile.
    void set(const gpu_tile &tile, uint32_t value_size, bool has_vectors, bool locates) {
        const strided_copy &wanted = tile.wanted;
        Axis own[MAX_AXES];
        axis_count = 0;
        first = 0;
        uint64_t count[MAX_AXES];
        int64_t strides[MAX_AXES];
        uint64_t places = reinterpret_cast<uintptr_t>(to = wanted.to);
        bool is_whole = true;
        uint32_t last = 0;
        uint64_t reach = 0;
        const auto add = [&](uint32_t size, uint32_t start, uint32_t stride, uint64_t taken,
                             int64_t to_stride) {
            const auto span = static_cast<uint32_t>(taken - 1) * stride;
            count[axis_count] = taken;
            strides[axis_count] = to_stride / value_size;
            reach += (taken - 1) * llabs(strides[axis_count]);
            own[axis_count++] = {{}, {}, size, start, span, stride, to_stride};
            first = first * size + start;
            last = last * size + start + span;
            places |= taken > 1 ? to_stride : 0;
            is_whole &= taken == size;
        };
        for (int axis = 0; axis < wanted.ndim; axis++)
            if (tile.shape[axis] > 1)
                add(tile.shape[axis], tile.start[axis], tile.stride[axis], wanted.count[axis],
                    wanted.to_strides[axis]);
        const auto parts = static_cast<uint32_t>(wanted.element_size / value_size);
        if (parts > 1 || !axis_count)
            add(parts, 0, 1, parts, value_size);
        end = last + 1;
        const auto all = Addressing<uint32_t>::of(axis_count, count, strides);
        rows = {all.step, {all.jumps[0], all.jumps[1]}};
        const uint64_t row_places =
            reinterpret_cast<uintptr_t>(to) |
            uint64_t{all.row | all.jumps[0].by | all.jumps[1].by} * value_size;
        if (places % value_size)
            way = Way::MISALIGNED;
        else if (!is_whole || all.jump_count > 2 || reach > INT32_MAX)
            way = Way::SELECTED;
        else
            way = has_vectors && all.step == 1 && row_places % 16 == 0 ? Way::VECTORS : Way::VALUES;
        for (int i = 0; i < axis_count && (locates || way >= Way::SELECTED); i++) {
            axes[i] = own[i];
            axes[i].by_size = Divider::by(own[i].size);
            axes[i].by_stride = Divider::by(own[i].stride);
        }
    }

    // THREADS threads store `count` values from number `start` on, which is a multiple of 16 bytes.
    // There are at most EACH for a thread. `source.load<Unit>(i)` gives the value or the 16 bytes
    // at `start + i`, and is called only for what is wanted.
    template <int SIZE, int THREADS, int EACH, class Source>
    DEVICE void store(const Source &source, uint32_t start, int count) const {
        const int thread = static_cast<int>(threadIdx.x % THREADS);
        if (way == Way::VECTORS) {
            store_all<Words<4>, 16 / SIZE, THREADS, EACH * SIZE / 16>(source, start, count);
        } else if (way == Way::VALUES) {
            store_all<Bytes<SIZE>, 1, THREADS, EACH>(source, start, count);
        } else {
#pragma unroll 1
            for (int i = thread; i < count; i += THREADS)
                if (char *place = locate(start + i))
                    store_one<SIZE>(place, source.template load<Bytes<SIZE>>(i));
        }
    }

    // Returns null for a value that is not wanted.
    DEVICE char *locate(uint32_t number) const {
        char *place = to;
#pragma unroll 1
        for (int i = axis_count - 1; i >= 0; i--) {
            const Axis &axis = axes[i];
            const uint32_t outer = axis.by_size(number);
            const uint32_t from_start = number - outer * axis.size - axis.start;
            const uint32_t index = axis.by_stride(from_start);
            if (from_start > axis.span || index * axis.stride != from_start)
                return nullptr;
            place += index * axis.to_stride;
            number = outer;
        }
        return place;
    }

    template <int SIZE>
    DEVICE void store_one(char *place, Bytes<SIZE> value) const {
        if (way != Way::MISALIGNED) {
            *reinterpret_cast<Bytes<SIZE> *>(place) = value;
            return;
        }
#pragma unroll
        for (int i = 0; i < SIZE; i++)
            static_cast<volatile char *>(place)[i] = reinterpret_cast<const char *>(&value)[i];
    }

  private:
    static constexpr int MAX_AXES = GSTAGE_MAX_DIMS + 1;

    // The fastest come first. The first two are for a whole tile, with up to three axes that do not
    // join in the target, and with offsets of 32 bits.
    enum class Way { VECTORS, VALUES, SELECTED, MISALIGNED };

    struct Axis {
        Divider by_size, by_stride;
        uint32_t size, start, span, stride;
        int64_t to_stride;
    };
    struct Rows {
        uint32_t step; // offsets count values, and wrap around to signed ones
        Addressing<uint32_t>::Jump jumps[2];
    };

    char *to;
    Way way;
    int axis_count;
    Rows rows;
    Axis axes[MAX_AXES];

    template <class Unit, int VALUES, int THREADS, int EACH, class Source>
    DEVICE void store_all(const Source &source, uint32_t start, int count) const {
        constexpr int IN_FLIGHT = lesser(EACH, 4);
        constexpr int APART = THREADS * VALUES;
        const Rows own = rows;
        auto *const base = reinterpret_cast<Bytes<sizeof(Unit) / VALUES> *>(in_global_memory(to));
        const auto place = [&](uint32_t number) {
            const uint32_t offset = number * own.step +
                                    own.jumps[0].wraps(number) * own.jumps[0].by +
                                    own.jumps[1].wraps(number) * own.jumps[1].by;
            return reinterpret_cast<Unit *>(base + static_cast<int32_t>(offset));
        };
        int i = static_cast<int>(threadIdx.x % THREADS) * VALUES;
#pragma unroll 1
        for (; i + (IN_FLIGHT - 1) * APART < count; i += IN_FLIGHT * APART) {
            Unit units[IN_FLIGHT];
#pragma unroll
            for (int k = 0; k < IN_FLIGHT; k++)
                units[k] = source.template load<Unit>(i + k * APART);
#pragma unroll
            for (int k = 0; k < IN_FLIGHT; k++)
                *place(start + i + k * APART) = units[k];
        }
#pragma unroll 1
        for (; i < count; i += APART)
            *place(start + i) = source.template load<Unit>(i);
    }
};

} // namespace gstage::decode
