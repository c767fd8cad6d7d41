// Turns numbers into the integers of the bounded codec. common/codec/bounded.h has the way back.
#pragma once

#include "common/codec/bounded.h"
#include "plugins/shared/portable.hpp"

#include <cmath>
#include <type_traits>

namespace gstage {

// The type of a tile's numbers, which are its elements or their real and imaginary parts.
template <gstage_type NUMBER_TYPE, class Unsigned, int FRACTION>
struct NumberOf {
    static constexpr gstage_type TYPE = NUMBER_TYPE;
    static constexpr int FRACTION_BITS = FRACTION;
    static constexpr int BIAS = (1 << (8 * sizeof(Unsigned) - FRACTION - 2)) - 1;
    using Bits = Unsigned;
    using Real = std::conditional_t<sizeof(Bits) == 8, double, float>;
    using Integer = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>; // wraps around
    using Signed = std::make_signed_t<Integer>;
    static constexpr auto QUIET_NAN = static_cast<Bits>((4 * uint64_t{BIAS} + 3) << (FRACTION - 1));

    static PORTABLE Real widen(Bits bits) {
        if constexpr (TYPE == GSTAGE_FLOAT16) {
            // The multiplication corrects the exponent, and makes a denormal number normal.
            const uint32_t size = (bits & 0x7fffU) << 13;
            const uint32_t top = size >= 0x7c00U << 13 ? 0x7f800000 : 0;
            return bits_as<float>((bits & 0x8000U) << 16 | size | top) * 0x1p112F;
        } else {
            return bits_as<Real>(static_cast<Integer>(bits) << 8 * (sizeof(Real) - sizeof(Bits)));
        }
    }
    static PORTABLE Integer zigzag(Integer residual) {
        if constexpr (sizeof(Integer) == 8)
            return bounded_zigzag64(residual);
        else
            return bounded_zigzag32(residual);
    }
};

using Float16Number = NumberOf<GSTAGE_FLOAT16, uint16_t, 10>;
using Bfloat16Number = NumberOf<GSTAGE_BFLOAT16, uint16_t, 7>;
using Float32Number = NumberOf<GSTAGE_FLOAT32, uint32_t, 23>;
using Float64Number = NumberOf<GSTAGE_FLOAT64, uint64_t, 52>;

// Calls `visit` with an object of the class of a floating-point or complex type's numbers.
template <class Visit>
auto with_number(gstage_type type, Visit visit) {
    switch (type) {
    case GSTAGE_FLOAT16:
        return visit(Float16Number{});
    case GSTAGE_BFLOAT16:
        return visit(Bfloat16Number{});
    case GSTAGE_FLOAT32:
    case GSTAGE_COMPLEX64:
        return visit(Float32Number{});
    default:
        return visit(Float64Number{});
    }
}

// How one tile is quantized and differenced. The header lacks the counts, which packing finds.
struct TilePlan {
    bounded_header header; // a step of 0 means that the tile has to be lossless
    double inverse;        // of the step
    double limit;          // the bound holds for all numbers up to this size
};

template <class Number>
struct Quantizer {
    using Bits = typename Number::Bits;
    using Real = typename Number::Real;
    using Integer = typename Number::Integer;
    using Signed = typename Number::Signed;
    static constexpr auto MAGIC =
        static_cast<Integer>(sizeof(Real) == 8 ? BOUNDED_MAGIC64 : BOUNDED_MAGIC32);
    Real inverse, limit, fill;
    Integer base, hole;
    Bits mark;

    explicit PORTABLE Quantizer(const TilePlan &plan)
        : inverse(static_cast<Real>(plan.inverse)), limit(static_cast<Real>(plan.limit)),
          fill(Number::widen(static_cast<Bits>(plan.header.fill))),
          base(static_cast<Integer>(plan.header.base)),
          hole(static_cast<Integer>(plan.header.hole)), mark(static_cast<Bits>(plan.header.mark)) {}

    PORTABLE bool fits(Bits bits) const {
        const Real value = Number::widen(bits);
        return (std::fabs(value) <= limit) & (value != fill);
    }
    PORTABLE bool is_exception(Bits bits) const {
        return !fits(bits) & (bits != mark);
    }

    // The nearest multiple of the step. The operation is fused explicitly, since a number has to
    // give the same result wherever it is quantized, whatever a compiler would contract.
    PORTABLE Integer level(Bits bits) const {
        return bits_as<Integer>(std::fma(Number::widen(bits), inverse, bits_as<Real>(MAGIC))) -
               MAGIC;
    }

    // The integer whose differences are stored. The base has been subtracted.
    PORTABLE Integer operator()(Bits bits) const {
        const Integer own = level(bits);
        const Integer beside_hole = own + (static_cast<Signed>(own) >= static_cast<Signed>(hole));
        return (fits(bits) ? beside_hole : hole) - base;
    }
};

} // namespace gstage
