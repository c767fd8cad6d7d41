// The range rules, for every backend. Each element maps to a signed integer key that sorts as the
// value does, with -0 below +0 and every NaN beyond the infinities, so no floating-point mode or
// comparison can change a result.
#pragma once

#include "plugins/shared/portable.hpp"

#include <cmath>
#include <gstage/backend.h>
#include <type_traits>

namespace gstage {

template <class Key>
constexpr Key KEY_MAX = static_cast<Key>(~uint64_t{0} >> (65 - 8 * sizeof(Key)));
template <class Key>
constexpr Key KEY_MIN = static_cast<Key>(-KEY_MAX<Key> - 1);

template <class Integer>
struct IntegerElement {
    using Bits = std::make_signed_t<Integer>;
    using Key = Bits;
    static constexpr Key INFINITE = KEY_MAX<Key>;
    static constexpr Key FLIP = std::is_signed_v<Integer> ? 0 : KEY_MIN<Key>;

    static PORTABLE Key key(Bits bits) {
        return static_cast<Key>(bits ^ FLIP);
    }
    static PORTABLE gstage_value value(Key sorted) {
        return gstage_value{static_cast<int64_t>(static_cast<Integer>(key(sorted)))};
    }
    static PORTABLE double real(Bits bits) {
        return static_cast<double>(static_cast<Integer>(bits));
    }
    static PORTABLE double real_of(Key sorted) {
        return real(key(sorted));
    }
};

template <class Signed, int FRACTION_BITS>
struct FloatElement {
    using Bits = Signed;
    using Key = Signed;
    static constexpr Key INFINITE = KEY_MAX<Key> >> FRACTION_BITS << FRACTION_BITS;

    static PORTABLE Key key(Bits bits) {
        return static_cast<Key>(bits ^ ((bits >> (8 * sizeof(Key) - 1)) & KEY_MAX<Key>));
    }
    static PORTABLE gstage_value value(Key sorted) {
        const Bits bits = key(sorted);
        const int64_t unit = int64_t{1} << FRACTION_BITS;
        const int bias = static_cast<int>(INFINITE / unit / 2);
        const int exponent = static_cast<int>((bits & INFINITE) / unit);
        const auto digits = static_cast<double>((bits & (unit - 1)) + (exponent ? unit : 0));
        const double size = (bits & INFINITE) == INFINITE
                                ? HUGE_VAL
                                : ldexp(digits, greater(exponent, 1) - bias - FRACTION_BITS);
        return bits_as<gstage_value>(bits < 0 ? -size : size);
    }
    // This is faster than `value`, but right only for finite numbers.
    static PORTABLE double real(Bits bits) {
        if constexpr (sizeof(Bits) == 2) {
            // Its fields move to those of a double, and the product corrects the exponent.
            const uint64_t upper = (bits & 0x8000U) << 16 | (bits & 0x7fffU)
                                                                << (20 - FRACTION_BITS);
            return bits_as<double>(upper << 32) * (FRACTION_BITS == 10 ? 0x1p1008 : 0x1p896);
        } else {
            return bits_as<std::conditional_t<sizeof(Bits) == 4, float, double>>(bits);
        }
    }
    static PORTABLE double real_of(Key sorted) {
        return real(key(sorted));
    }
};

// The modulus is sqrt(fma(re, re, im * im)) in double precision, scaled where that would overflow
// or underflow: correctly rounded operations, which give the same bits on every processor.
template <class Real>
struct ComplexElement : FloatElement<int64_t, 52> {
    struct Bits {
        Real re, im;
    };

    static PORTABLE Key key(Bits bits) {
        double re = bits.re;
        double im = bits.im;
        double unscale = 1;
        if (sizeof(Real) == sizeof(double)) {
            const double larger = greater(fabs(re), fabs(im));
            const double scale = larger > 0x1p500 ? 0x1p-600 : larger < 0x1p-500 ? 0x1p600 : 1;
            unscale = larger > 0x1p500 ? 0x1p600 : larger < 0x1p-500 ? 0x1p-600 : 1;
            re *= scale;
            im *= scale;
        }
        return bits_as<Key>(sqrt(fma(re, re, im * im)) * unscale) & KEY_MAX<Key>;
    }
    static PORTABLE double real(Bits bits) {
        return bits_as<double>(key(bits));
    }
};

// Calls `visit` with an object of the element class for `type`.
template <class Visit>
auto with_element(gstage_type type, Visit visit) {
    switch (type) {
    case GSTAGE_INT8:
        return visit(IntegerElement<int8_t>{});
    case GSTAGE_INT16:
        return visit(IntegerElement<int16_t>{});
    case GSTAGE_INT32:
        return visit(IntegerElement<int32_t>{});
    case GSTAGE_INT64:
        return visit(IntegerElement<int64_t>{});
    case GSTAGE_UINT16:
        return visit(IntegerElement<uint16_t>{});
    case GSTAGE_UINT32:
        return visit(IntegerElement<uint32_t>{});
    case GSTAGE_UINT64:
        return visit(IntegerElement<uint64_t>{});
    case GSTAGE_FLOAT16:
        return visit(FloatElement<int16_t, 10>{});
    case GSTAGE_BFLOAT16:
        return visit(FloatElement<int16_t, 7>{});
    case GSTAGE_FLOAT32:
        return visit(FloatElement<int32_t, 23>{});
    case GSTAGE_FLOAT64:
        return visit(FloatElement<int64_t, 52>{});
    case GSTAGE_COMPLEX64:
        return visit(ComplexElement<float>{});
    case GSTAGE_COMPLEX128:
        return visit(ComplexElement<double>{});
    default:
        return visit(IntegerElement<uint8_t>{});
    }
}

// What a tile's range leaves out besides NaN.
struct RangeRules {
    long long least, most; // no key from `least` to `most` is left out
    long long fill;
    bool has_fill, finite_only;

    // The same rules, but without the infinities. `infinite` is the key of the positive one.
    PORTABLE RangeRules of_finite(long long infinite) const {
        return {greater(least, -infinite), lesser(most, infinite - 1), fill, has_fill, true};
    }
};

inline RangeRules range_rules_for(const gstage_tile &tile) {
    return with_element(tile.type, [&](auto element) {
        const bool finite_only = tile.operation == GSTAGE_OP_FINITE_RANGE;
        const long long most = element.INFINITE - finite_only;
        RangeRules rules = {~most, most, 0, tile.has_fill, finite_only};
        typename decltype(element)::Bits fill = {};
        memcpy(&fill, &tile.fill, lesser(sizeof fill, sizeof tile.fill));
        rules.fill = element.key(fill);
        if (rules.has_fill && rules.fill < 0)
            rules.least = greater(rules.least, rules.fill + 1);
        else if (rules.has_fill)
            rules.most = lesser(rules.most, rules.fill - 1);
        return rules;
    });
}

template <class Element>
struct KeyRange {
    using Key = typename Element::Key;
    Key low = KEY_MAX<Key>;
    Key high = KEY_MIN<Key>;
    uint32_t nans = 0;

    static PORTABLE bool is_nan(Key key) {
        return (key > Element::INFINITE) | (key < ~Element::INFINITE);
    }

    static PORTABLE bool counts(Key key, const RangeRules &rules) {
        const auto limit = static_cast<Key>(Element::INFINITE - rules.finite_only);
        // Floats have a NaN to stand for no fill value, which saves a test for each.
        const bool compares = rules.has_fill || Element::INFINITE < KEY_MAX<Key>;
        const Key fill = rules.has_fill ? static_cast<Key>(rules.fill) : KEY_MAX<Key>;
        return (key <= limit) & (key >= ~limit) & !(compares & (key == fill));
    }

    // Takes the plain minimum and maximum of a group first. Only if those show that it may hold a
    // value that the rules leave out does it go over the elements again, and return false.
    PORTABLE bool add(const typename Element::Bits *values, int count, const RangeRules &rules) {
        Key least = low;
        Key most = high;
        for (int i = 0; i < count; i++) {
            least = lesser(least, Element::key(values[i]));
            most = greater(most, Element::key(values[i]));
        }
        const bool all_count =
            most <= static_cast<Key>(rules.most) && least >= static_cast<Key>(rules.least);
        if (!all_count) {
            if (is_nan(least) || is_nan(most)) {
                uint32_t found = 0;
                for (int i = 0; i < count; i++)
                    found += is_nan(Element::key(values[i]));
                nans += found;
            }
            least = low;
            most = high;
            for (int i = 0; i < count; i++) {
                const Key key = Element::key(values[i]);
                const auto mask = static_cast<Key>(-static_cast<Key>(counts(key, rules)));
                least = lesser(least, static_cast<Key>((key & mask) | (KEY_MAX<Key> & ~mask)));
                most = greater(most, static_cast<Key>((key & mask) | (KEY_MIN<Key> & ~mask)));
            }
        }
        low = least;
        high = most;
        return all_count;
    }
};

// Sums from which the mean and the variance follow. They are of the distances from an origin that
// is one of the values, so they stay accurate however far from zero the values lie.
struct MomentSums {
    double origin = 0, sum = 0, squares = 0;
    uint32_t count = 0;

    // `range` has just taken these values, and its `add` has returned `all_count`.
    template <class Element>
    PORTABLE void add(const typename Element::Bits *values, int added, const RangeRules &rules,
                      const KeyRange<Element> &range, bool all_count) {
        if (!count)
            origin = Element::real_of(range.low);
        if (all_count) {
            for (int i = 0; i < added; i++)
                add(Element::real(values[i]));
        } else {
            for (int i = 0; i < added; i++)
                if (range.counts(Element::key(values[i]), rules))
                    add(Element::real(values[i]));
        }
    }

    // The same values, measured from another origin. Sums with one origin can be added up.
    PORTABLE MomentSums from(double other) const {
        const double shift = count ? origin - other : 0;
        const double moved = sum + count * shift;
        return {other, moved, squares + shift * (sum + moved), count};
    }

    // Takes in the values that `other` has taken.
    PORTABLE void merge(const MomentSums &other) {
        if (!count)
            origin = other.origin;
        const MomentSums moved = other.from(origin);
        sum += moved.sum;
        squares += moved.squares;
        count += moved.count;
    }

    // `range` is that of the same values.
    PORTABLE gstage_moments moments(gstage_type type, const gstage_range &range) const {
        if (!count)
            return {};
        if (type >= GSTAGE_FLOAT16 && greater(-range.min.f, range.max.f) == HUGE_VAL)
            return {count, range.min.f + range.max.f, NAN};
        const double offset = sum / count;
        return {count, origin + offset,
                squares == HUGE_VAL ? squares : greater(squares - offset * sum, 0.0)};
    }

  private:
    PORTABLE void add(double value) {
        const double distance = value - origin;
        sum += distance;
        squares += distance * distance;
        count++;
    }
};

inline gstage_range range_from_keys(gstage_type type, int64_t low, int64_t high, uint32_t nans) {
    gstage_range range = {};
    range.nan_count = nans;
    range.known = low <= high;
    if (range.known)
        with_element(type, [&](auto element) {
            using Key = typename decltype(element)::Key;
            range.min = element.value(static_cast<Key>(low));
            range.max = element.value(static_cast<Key>(high));
        });
    return range;
}

} // namespace gstage
