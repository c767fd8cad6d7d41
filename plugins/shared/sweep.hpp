// Takes the range and the moments of a stretch of values on one thread, in loops that a CPU's
// compiler vectorizes.
#pragma once

#include "plugins/shared/range.hpp"

// The loops take on the vector width of their caller.
#define SWEEP_INLINE __attribute__((always_inline)) inline

namespace gstage {

// The sums keep a CPU busy, so meanwhile its memory fetches the values this many bytes further on.
constexpr size_t SWEEP_AHEAD = 16 << 10;

// A compiler may not reorder a sum of doubles. So each of several lanes has sums of its own, which
// share one origin.
template <class Element, bool ALL_COUNT>
SWEEP_INLINE MomentSums sum_in_lanes(const typename Element::Bits *values, int count,
                                     const RangeRules &rules, double origin) {
    constexpr int LANES = 32;
    double sum[LANES] = {};
    double squares[LANES] = {};
    typename Element::Key taken[LANES] = {};
    const auto take = [&](int lane, typename Element::Bits bits) {
        const bool counts = ALL_COUNT || KeyRange<Element>::counts(Element::key(bits), rules);
        const auto distance = bits_as<double>(bits_as<int64_t>(Element::real(bits) - origin) &
                                              -static_cast<int64_t>(counts));
        sum[lane] += distance;
        squares[lane] += distance * distance;
        taken[lane] += counts;
    };
    int at = 0;
    for (; at + LANES <= count; at += LANES) {
        for (size_t line = 0; line < LANES * sizeof *values; line += 64)
            __builtin_prefetch(reinterpret_cast<const char *>(values + at) + line + SWEEP_AHEAD, 0,
                               2);
        for (int lane = 0; lane < LANES; lane++)
            take(lane, values[at + lane]);
    }
    for (int lane = 0; at + lane < count; lane++)
        take(lane, values[at + lane]);
    MomentSums total = {origin};
    for (int lane = 0; lane < LANES; lane++) {
        total.sum += sum[lane];
        total.squares += squares[lane];
        total.count += taken[lane];
    }
    return total;
}

// Integers of up to 16 bits have exact sums, which a compiler may reorder.
template <class Element>
SWEEP_INLINE MomentSums sum_narrow_integers(const typename Element::Bits *values, int count,
                                            typename Element::Key origin) {
    using Distance = std::make_unsigned_t<typename Element::Key>;
    uint32_t sum = 0;
    std::conditional_t<sizeof origin == 1, uint32_t, uint64_t> squares = 0;
    for (int i = 0; i < count; i++) {
        const uint32_t distance = static_cast<Distance>(Element::key(values[i]) - origin);
        sum += distance;
        squares += distance * distance;
    }
    return {Element::real_of(origin), static_cast<double>(sum), static_cast<double>(squares),
            static_cast<uint32_t>(count)};
}

template <class Element>
SWEEP_INLINE void sweep(const typename Element::Bits *values, int count, const RangeRules &rules,
                        KeyRange<Element> &range, MomentSums &sums) {
    using Key = typename Element::Key;
    constexpr int GROUP = 2048;
    constexpr bool IS_NARROW = sizeof(Key) <= 2 && Element::INFINITE == KEY_MAX<Key>;
    for (int at = 0; at < count; at += GROUP) {
        const int size = lesser(GROUP, count - at);
        const bool all_count = range.add(values + at, size, rules);
        const double origin = Element::real_of(range.low);
        if (!all_count)
            sums.merge(sum_in_lanes<Element, false>(values + at, size, rules, origin));
        else if constexpr (IS_NARROW)
            sums.merge(sum_narrow_integers<Element>(values + at, size, range.low));
        else
            sums.merge(sum_in_lanes<Element, true>(values + at, size, rules, origin));
    }
}

} // namespace gstage
