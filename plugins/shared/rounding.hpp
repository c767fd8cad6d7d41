// Error-bounded rounding, for every backend. Values move to multiples of a power of two, which
// leaves zeros in their low bytes for the lossless encoder to find. Adding a large number and
// taking it away again does that exactly, in any mode of handling denormals.
#pragma once

#include "plugins/shared/range.hpp"

#include <limits>

namespace gstage {

// The constants for rounding one tile, scaled to the type that its Rounder computes in.
struct Rounding {
    double magic; // the unit in its last place is the step of the grid
    double limit; // values of this size or more stay as they are
    double bound;
    double fill; // NaN if there is none
};

// Leaves every element as it is, and serves the types that cannot be rounded.
template <class Element, bool ROUNDS>
struct Rounder {
    static constexpr bool POSSIBLE = false;

    explicit PORTABLE Rounder(const Rounding &) {}
    PORTABLE typename Element::Bits operator()(typename Element::Bits bits) const {
        return bits;
    }
    static Rounding plan(const gstage_tile &) {
        return {};
    }
};

// A 16-bit value is rounded as a float: shifting its bits up gives the value times a constant.
template <class Bits, int FRACTION_BITS>
struct Rounder<FloatElement<Bits, FRACTION_BITS>, true> {
    static constexpr bool POSSIBLE = true;
    using Real = std::conditional_t<sizeof(Bits) == 8, double, float>;
    using Limits = std::numeric_limits<Real>;
    static constexpr int SHIFT = sizeof(Bits) == 2 ? 23 - FRACTION_BITS : 0;
    Real magic, limit, bound, fill;

    explicit PORTABLE Rounder(const Rounding &given)
        : magic(static_cast<Real>(given.magic)), limit(static_cast<Real>(given.limit)),
          bound(static_cast<Real>(given.bound)), fill(static_cast<Real>(given.fill)) {}

    static PORTABLE Real widen(Bits bits) {
        if constexpr (sizeof(Bits) == 2)
            return bits_as<Real>((bits & 0x8000U) << 16 | (bits & 0x7fffU) << SHIFT);
        else
            return bits_as<Real>(bits);
    }
    static PORTABLE Bits narrow(Real value) {
        if constexpr (sizeof(Bits) == 2)
            return static_cast<Bits>((bits_as<uint32_t>(value) >> 16 & 0x8000) |
                                     (bits_as<uint32_t>(value) >> SHIFT & 0x7fff));
        else
            return bits_as<Bits>(value);
    }

    // The bound is between half a step and a whole one, so most values can go to a grid twice as
    // coarse. Those near the fill value stay, so that none turns into it.
    PORTABLE Bits operator()(Bits bits) const {
        const Real value = widen(bits);
        const Real fine = (value + magic) - magic;
        const Real coarse = (value + 2 * magic) - 2 * magic;
        const Real rounded = std::fabs(coarse - value) <= bound ? coarse : fine;
        const bool fits = std::fabs(value) < limit;
        const bool near_fill = std::fabs(value - fill) <= bound;
        return (fits & !near_fill) ? narrow(rounded) : bits;
    }

    static Rounding plan(const gstage_tile &tile) {
        constexpr int DIGITS = Limits::digits - 1;
        constexpr int BIAS = (1 << (8 * sizeof(Bits) - FRACTION_BITS - 2)) - 1;
        const double top = std::ldexp(1.0, 2 * BIAS - (Limits::max_exponent - 1));
        const double largest_bound =
            lesser<double>(top / 4, std::ldexp(Limits::max(), -DIGITS - 5));
        const double wanted =
            lesser(std::ldexp(tile.error_bound, BIAS - (Limits::max_exponent - 1)), largest_bound);
        if (!(wanted >= Limits::min()))
            return {};
        const auto near = static_cast<Real>(wanted);
        const double step = std::ldexp(2.0, std::ilogb(wanted));
        return {std::ldexp(1.5 * step, DIGITS), lesser(std::ldexp(step, DIGITS - 1), top),
                near > wanted ? std::nextafter(near, Real{0}) : near,
                tile.has_fill ? widen(static_cast<Bits>(tile.fill)) : Limits::quiet_NaN()};
    }
};

// The real and the imaginary part may each move by the bound over the square root of 2.
template <class Real>
struct Rounder<ComplexElement<Real>, true> {
    static constexpr bool POSSIBLE = true;
    using Bits = typename ComplexElement<Real>::Bits;
    using Word = std::conditional_t<sizeof(Real) == 8, int64_t, int32_t>;
    using Part = Rounder<FloatElement<Word, std::numeric_limits<Real>::digits - 1>, true>;
    Part part;

    explicit PORTABLE Rounder(const Rounding &given) : part(given) {}
    PORTABLE Bits operator()(Bits bits) const {
        return {bits_as<Real>(part(bits_as<Word>(bits.re))),
                bits_as<Real>(part(bits_as<Word>(bits.im)))};
    }
    static Rounding plan(gstage_tile tile) {
        tile.error_bound *= 0.7071;
        return Part::plan(tile);
    }
};

// Calls `visit` with an object of the element class, and a constant that says whether to round.
template <class Visit>
void with_coding(gstage_type type, gstage_codec codec, Visit visit) {
    with_element(type, [&](auto element) {
        if (codec == GSTAGE_CODEC_BOUNDED)
            visit(element, std::bool_constant<Rounder<decltype(element), true>::POSSIBLE>{});
        else
            visit(element, std::false_type{});
    });
}

inline Rounding rounding_for(const gstage_tile &tile) {
    Rounding result = {};
    with_coding(tile.type, gstage_tile_codec(&tile), [&](auto element, auto rounds) {
        result = Rounder<decltype(element), decltype(rounds)::value>::plan(tile);
    });
    return result;
}

} // namespace gstage
