// Chooses from a sample how the bounded codec quantizes a tile, and which differences it takes.
// The sample decides only how small the chunk gets: the bound holds for any plan.
//
// A Team is the SIZE threads that work on one tile. It has rank(), sum() and max().
#pragma once

#include "plugins/shared/quantizer.hpp"

#include <gstage/backend.h>

namespace gstage {

// Whether tiles of this type and codec get a plan. All others are lossless.
constexpr bool takes_bound(gstage_type type, gstage_codec codec) {
    return codec == GSTAGE_CODEC_BOUNDED && type >= GSTAGE_FLOAT16;
}

// A tile's numbers as an array of the shape (any, depth, rows, row, components).
struct TileShape {
    uint32_t numbers, depth, rows, row, components;
    uint32_t parts; // numbers in an element

    static TileShape of(const gstage_tile &tile) {
        const uint32_t parts = tile.type >= GSTAGE_COMPLEX64 ? 2 : 1;
        const auto numbers = static_cast<uint32_t>(gstage_tile_elements(&tile) * parts);
        bounded_header header = {};
        bounded_set_shape(&header, tile.ndim, tile.count, parts);
        return {numbers, header.depth, header.rows, header.row, header.components, parts};
    }
};

// The most numbers that a difference along `rows` may reach back. A GPU keeps them in shared
// memory.
constexpr uint32_t LONGEST_ROW_LAG = 4096;

// Stretches of numbers from all over a tile. Each lies at a scrambled place in its share of the
// tile, so that no period is favoured.
struct TileSample {
    static constexpr uint32_t STRETCH = 4;
    static constexpr uint32_t MOST = 1024;
    uint32_t numbers;

    PORTABLE int size() const {
        return static_cast<int>(lesser(numbers, MOST));
    }
    PORTABLE uint32_t position(uint32_t i) const {
        if (numbers <= MOST)
            return i;
        const uint32_t stretches = numbers / STRETCH;
        const uint32_t own = i / STRETCH;
        const auto jitter =
            static_cast<uint32_t>(uint64_t{own * 0x9E3779B9U} * (stretches - MOST / STRETCH) >> 32);
        return (own * stretches + jitter) / (MOST / STRETCH) * STRETCH + i % STRETCH;
    }
};

PORTABLE double power_of_two(int exponent) {
    return bits_as<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

// Chooses a plan's step and limit, and leaves the step at 0 if there is no safe one.
template <class Number>
struct StepChoice {
    using Real = typename Number::Real;
    static constexpr int DIGITS = sizeof(Real) == 8 ? 52 : 23;

    static PORTABLE double smallest() {
        return power_of_two(1 - Number::BIAS);
    }
    static PORTABLE double largest() {
        return power_of_two(Number::BIAS) * (2 - power_of_two(-Number::FRACTION_BITS));
    }
    static PORTABLE double usable(double bound) {
        return lesser(bound, largest() / 16);
    }
    // Quantizer::level has no room for a number beyond this.
    static PORTABLE double reach(double step) {
        return lesser(step * (power_of_two(DIGITS - 1) - 1), largest());
    }

    // `sampled` is the size of the largest number of the sample that is within reach.
    static PORTABLE void choose(TilePlan &plan, double bound, double sampled) {
        double limit = largest() - 2 * bound;
        // The stand-in for the fill value is up to a gap away from it. If the bound can hardly
        // spare that, the fill value is better put beyond the limit.
        const double fill =
            std::fabs(Number::widen(static_cast<typename Number::Bits>(plan.header.fill)));
        const double gap = greater(fill * power_of_two(-Number::FRACTION_BITS), smallest());
        if (gap > bound / 64 && fill > sampled + 4 * bound)
            limit = lesser(limit, fill - 3 * bound);
        else if (fill <= largest())
            bound = (bound - gap) * (1 - 0x1p-52); // in case the difference was rounded up
        if (!(bound >= smallest()))
            return;

        // With a power of two as the step, all arithmetic is exact. Any other step leaves room for
        // two roundings at the limit: that of its inverse, and that of the decoder's product.
        const double exact = bits_as<double>(bits_as<uint64_t>(2 * bound) >> 52 << 52);
        const double wanted =
            lesser(greater(2 * sampled, bound * power_of_two(DIGITS - 10)), limit);
        const double room = (wanted + wanted / 1024 + 4 * bound) * power_of_two(-DIGITS);
        const double rounded = static_cast<Real>(greater(2 * (bound - room), 0.0));
        const bool is_exact = sizeof(typename Number::Bits) == 2 || rounded <= exact;
        plan.header.step = is_exact ? exact : rounded;
        plan.inverse = 1 / plan.header.step;
        plan.limit = lesser(is_exact ? limit : wanted, reach(plan.header.step));
    }
};

// Adds about what one number would cost, in 16ths of a bit, to `costs[depth order][rows order][row
// order]`. The bits of a float serve as its logarithm.
template <class Number, class Load>
PORTABLE void add_costs(const TileShape &shape, const Quantizer<Number> &quantize, Load load,
                        uint32_t position, int (&costs)[2][3][3]) {
    using Integer = typename Number::Integer;
    const uint32_t row_size = shape.row * shape.components;
    const uint32_t along = position % row_size;
    const uint32_t row = position / row_size % shape.rows;
    const uint32_t plane = position / row_size / shape.rows % shape.depth;
    // A number and the two before it become its differences of the orders 0, 1 and 2.
    const auto difference = [](Integer &own, Integer &before, Integer &earlier) {
        earlier += own - 2 * before;
        before = own - before;
    };
    Integer cube[2][3][3];
    for (uint32_t z = 0; z < 2; z++) {
        for (uint32_t y = 0; y < 3; y++) {
            const uint32_t start = position - (z * shape.rows + y) * row_size;
            for (uint32_t x = 0; x < 3; x++) {
                const bool exists = z <= plane && y <= row && x * shape.components <= along;
                const Integer found =
                    quantize(load(exists ? start - x * shape.components : position));
                cube[z][y][x] = exists ? found : 0;
            }
            difference(cube[z][y][0], cube[z][y][1], cube[z][y][2]);
        }
        for (int x = 0; x < 3; x++)
            difference(cube[z][0][x], cube[z][1][x], cube[z][2][x]);
    }
    for (int i = 0; i < 18; i++) {
        const Integer own = cube[0][i / 3 % 3][i % 3];
        const auto residual =
            static_cast<typename Number::Signed>(i < 9 ? own : own - cube[1][i / 3 % 3][i % 3]);
        const float size = 1 + 4 * std::fabs(static_cast<float>(residual));
        costs[i / 9][i / 3 % 3][i % 3] += (bits_as<int>(size) - bits_as<int>(1.0F)) >> 19;
    }
}

template <class Number, class Team, class Load>
PORTABLE void choose_orders(Team team, const TileShape &shape, Load load, TilePlan &plan) {
    const TileSample sample = {shape.numbers};
    const Quantizer<Number> quantize(plan);
    int costs[2][3][3] = {};
    for (int i = team.rank(); i < sample.size(); i += Team::SIZE)
        add_costs(shape, quantize, load, sample.position(i), costs);
    int least = INT32_MAX;
    for (int i = 0; i < 18; i++) {
        const int cost = team.sum(costs[i / 9][i / 3 % 3][i % 3]);
        if (cost >= least || i / 3 % 3 * shape.row * shape.components > LONGEST_ROW_LAG)
            continue;
        least = cost;
        plan.header.orders[0] = static_cast<uint8_t>(i / 9);
        plan.header.orders[1] = static_cast<uint8_t>(i / 3 % 3);
        plan.header.orders[2] = static_cast<uint8_t>(i % 3);
    }
}

// The base is 0 if the sample reaches or crosses it, and else one of the sample's levels. The mark
// is a number of the sample that does not fit, and the hole then lies beside the base, where it is
// cheap to jump to. If all fit, the hole lies where few neighbours have it between them.
template <class Number, class Team, class Load>
PORTABLE void choose_base_and_hole(Team team, TileSample sample, Load load, TilePlan &plan) {
    using Signed = typename Number::Signed;
    const Quantizer<Number> quantize(plan);
    int positive = -1; // the last sample of each kind, if there is one
    int negative = -1;
    int zero = -1;
    int misfit = -1;
    for (int i = team.rank(); i < sample.size(); i += Team::SIZE) {
        const auto bits = load(sample.position(i));
        const bool fits = quantize.fits(bits);
        const auto level = static_cast<Signed>(quantize.level(bits));
        positive = fits && level > 0 ? i : positive;
        negative = fits && level < 0 ? i : negative;
        zero = fits && level == 0 ? i : zero;
        misfit = fits ? misfit : i;
    }
    positive = team.max(positive);
    negative = team.max(negative);
    zero = team.max(zero);
    misfit = team.max(misfit);
    bounded_header &header = plan.header;
    if (zero < 0 && (positive < 0) != (negative < 0))
        header.base =
            static_cast<Signed>(quantize.level(load(sample.position(greater(positive, negative)))));
    header.hole = misfit < 0 ? header.base + (1 << 14) : header.base++;
    header.mark = misfit < 0 ? header.mark : load(sample.position(misfit));
}

// `load(position)` gives the bits of a number. `bound` is on the error of an element, and `fill`
// has the bits of the fill value, if there is one. Every thread of the team gets the same plan.
template <class Number, class Team, class Load>
PORTABLE TilePlan plan_tile(Team team, const TileShape &shape, double bound, bool has_fill,
                            uint64_t fill, Load load) {
    using Bits = typename Number::Bits;
    using Step = StepChoice<Number>;
    TilePlan plan = {};
    bounded_header &header = plan.header;
    header.type = Number::TYPE;
    header.depth = shape.depth;
    header.rows = shape.rows;
    header.row = shape.row;
    header.components = static_cast<uint8_t>(shape.components);
    header.mark = has_fill ? static_cast<Bits>(fill) : Number::QUIET_NAN;
    const auto fill_value = Number::widen(static_cast<Bits>(header.mark));
    header.fill = fill_value == 0 ? 0 : header.mark; // a level never turns into -0
    // Each part of a complex number may move by the bound over the square root of 2.
    bound = Step::usable(shape.parts == 2 ? bound * 0.7071 : bound);

    const TileSample sample = {shape.numbers};
    const double reach = Step::reach(2 * bound);
    double sampled = 0;
    for (int i = team.rank(); i < sample.size(); i += Team::SIZE) {
        const auto value = Number::widen(load(sample.position(i)));
        if (std::fabs(value) <= reach && value != fill_value)
            sampled = greater<double>(sampled, std::fabs(value));
    }
    // The upper half of a double sorts as the double does.
    const int upper = team.max(static_cast<int>(bits_as<uint64_t>(sampled) >> 32));
    Step::choose(plan, bound, bits_as<double>(static_cast<uint64_t>(upper) << 32));
    if (header.step > 0) {
        choose_base_and_hole<Number>(team, sample, load, plan);
        choose_orders<Number>(team, shape, load, plan);
    }
    return plan;
}

} // namespace gstage
