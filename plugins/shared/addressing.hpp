// From the number of an element to its place in a strided array, without dividing.
#pragma once

#include "plugins/shared/portable.hpp"

namespace gstage {

// Exact for dividends below 2^31.
struct Divider {
    uint32_t magic = 0, shift = 0;

    static PORTABLE Divider by(uint32_t divisor) {
        const uint32_t shift = divisor > 1 ? floor_log2(divisor - 1) + 1 : 0;
        return {static_cast<uint32_t>(((uint64_t{1} << (31 + shift)) + divisor - 1) / divisor),
                shift};
    }
    PORTABLE uint32_t operator()(uint32_t dividend) const {
#ifdef __CUDA_ARCH__
        return __umulhi(2 * dividend, magic) >> shift;
#else
        return static_cast<uint32_t>(static_cast<uint64_t>(2 * dividend) * magic >> 32) >> shift;
#endif
    }
};

// Each time an axis wraps around, the offset makes a jump. Unused jumps are 0.
template <class Offset>
struct Addressing {
    static constexpr int MAX_JUMPS = 8;
    struct Jump {
        Divider wraps;
        Offset by = 0;
    };
    Offset step = 0;
    int jump_count = 0;
    uint32_t row = 1; // elements between jumps
    Jump jumps[MAX_JUMPS];

    // Offsets have the unit of the strides. There is at least one axis.
    static Addressing of(int ndim, const uint64_t *count, const int64_t *strides) {
        Addressing result;
        result.step = static_cast<Offset>(strides[ndim - 1]);
        uint32_t inner = 1;
        for (int axis = ndim - 1; axis >= 0; axis--) {
            inner *= static_cast<uint32_t>(count[axis]);
            if (!result.jump_count)
                result.row = inner;
            const int64_t by =
                axis ? strides[axis - 1] - static_cast<int64_t>(count[axis]) * strides[axis] : 0;
            if (by)
                result.jumps[result.jump_count++] = {Divider::by(inner), static_cast<Offset>(by)};
        }
        return result;
    }

    // The first two jumps, enough for three dimensions, cost no branch.
    PORTABLE Offset near_offset(uint32_t element) const {
        return element * step + jumps[0].wraps(element) * jumps[0].by +
               jumps[1].wraps(element) * jumps[1].by;
    }
    PORTABLE Offset offset(uint32_t element) const {
        Offset result = near_offset(element);
#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
        for (int i = 2; i < jump_count; i++)
            result += jumps[i].wraps(element) * jumps[i].by;
        return result;
    }
};

} // namespace gstage
