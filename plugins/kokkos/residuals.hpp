// The bounded codec's kernels from a tile's numbers to the streams of its payload, in their order.
#pragma once

#include "plugins/kokkos/bounded_space.hpp"

namespace gstage {

template <class Number>
KOKKOS_INLINE_FUNCTION typename Number::Bits number_at(const TileTask &task, uint32_t position) {
    const uint32_t second_part = task.shape.parts - 1;
    const uint32_t element = task.addressing.offset(position >> second_part);
    return reinterpret_cast<const typename Number::Bits *>(
        task.data)[(element << second_part) + (position & second_part)];
}

// The positions of a section's numbers.
struct Section {
    uint32_t first;
    int count;

    PORTABLE Section(const BoundedSpace &space, int number)
        : first(number * SECTION),
          count(lesser(greater<int>(space.task.shape.numbers - first, 0), int{SECTION})) {}
    PORTABLE int groups() const {
        return static_cast<int>(bounded_group_count(count));
    }
};

template <class Number>
struct Plan {
    KOKKOS_INLINE_FUNCTION void operator()(const Team &team, const BoundedSpace &space,
                                           const TileResult &result, int) const {
        const TileTask &task = space.task;
        const TilePlan plan =
            plan_tile<Number>(Members{team}, task.shape, task.error_bound, task.has_fill, task.fill,
                              [&](uint32_t position) { return number_at<Number>(task, position); });
        once(team, [&] {
            space.state.plan = plan;
            space.state.wide_planes = space.state.placed_exceptions = 0;
            space.state.lossless_size = result.chunk_size;
        });
    }
};

template <class Number>
struct Quantize {
    KOKKOS_INLINE_FUNCTION void operator()(const Team &team, const BoundedSpace &space,
                                           const TileResult &, int number) const {
        if (!space.has_plan())
            return;
        const Section section(space, number);
        const Quantizer<Number> quantize(space.state.plan);
        auto *to = space.integers<typename Number::Integer>(0) + section.first;
        uint32_t exceptions = 0;
        for_each(team, section.count, [&](int i) {
            const auto bits = number_at<Number>(space.task, section.first + i);
            to[i] = quantize(bits);
            exceptions += quantize.is_exception(bits);
        });
        if (exceptions)
            Kokkos::atomic_add(&space.state.plan.header.exceptions, exceptions);
    }
};

template <class Integer>
struct Difference {
    int axis;

    KOKKOS_INLINE_FUNCTION void operator()(const Team &team, const BoundedSpace &space,
                                           const TileResult &, int number) const {
        const Integer order = space.state.plan.header.orders[axis];
        if (!order)
            return;
        const TileShape &shape = space.task.shape;
        const uint32_t lag =
            shape.components * (axis < 2 ? shape.row : 1) * (axis ? 1 : shape.rows);
        const uint32_t period = lag * (axis == 2 ? shape.row : axis ? shape.rows : shape.depth);
        const Section section(space, number);
        const Integer *from = space.integers<Integer>(axis);
        Integer *to = space.integers<Integer>(axis + 1);
        for_each(team, section.count, [&](int i) {
            const uint32_t at = section.first + i;
            const uint32_t before = at % period;
            to[at] = from[at] - (before >= lag ? order * from[at - lag] : 0) +
                     (order == 2 && before >= 2 * lag ? from[at - 2 * lag] : 0);
        });
    }
};

// Group `number` of a section. It has zeros past the end of the tile.
template <class Number>
KOKKOS_INLINE_FUNCTION Group<typename Number::Integer>
group_at(const typename Number::Integer *residuals, Section section, int number) {
    Group<typename Number::Integer> group;
    for (int i = 0, at = number * BOUNDED_GROUP; i < BOUNDED_GROUP; i++, at++)
        group.codes[i] = at < section.count ? Number::zigzag(residuals[section.first + at]) : 0;
    return group;
}

// Writes the stream of classes, and counts them.
template <class Number>
struct Classify {
    KOKKOS_INLINE_FUNCTION void operator()(const Team &team, const BoundedSpace &space,
                                           const TileResult &, int number) const {
        using Counts = ClassCounts<uint64_t>;
        const Section section(space, number);
        if (!space.has_plan() || !section.count)
            return;
        const auto *residuals = space.integers<typename Number::Integer>(3);
        uint8_t *classes = space.stream_start(BOUNDED_STREAM_CLASSES) + section.first / 32;
        const bool is_last = section.first + section.count == space.task.shape.numbers;
        uint64_t counts = 0;
        Kokkos::parallel_reduce(
            Kokkos::TeamThreadRange(team, ((section.groups() + 3) / 4) | is_last),
            [&](int i, uint64_t &sum) {
                uint32_t four = 0;
                for (int k = 0; k < 4; k++) {
                    const auto group = group_at<Number>(residuals, section, 4 * i + k);
                    const int own = group.class_of(group.set_bits());
                    const uint32_t planes = group.planes_for(group.set_bits());
                    if (planes > space.state.wide_planes)
                        Kokkos::atomic_fetch_max(&space.state.wide_planes, planes);
                    four |= own << 2 * k;
                    sum += Counts::of(own);
                }
                classes[i] = static_cast<uint8_t>(four);
            },
            counts);
        once(team, [&] {
            space.state.section_counts[number] = counts;
            for (int own = BOUNDED_NIBBLE; own <= BOUNDED_WIDE; own++)
                Kokkos::atomic_add(&space.state.plan.header.groups[own - 1],
                                   Counts::in(counts, own));
        });
    }
};

struct PackMemory {
    uint32_t counts[SECTION_GROUPS + 1];
};

// Writes all other streams.
template <class Number>
struct PackGroups {
    KOKKOS_INLINE_FUNCTION void operator()(const Team &team, const BoundedSpace &space,
                                           const TileResult &, int number) const {
        const Section section(space, number);
        if (!space.has_payload() || !section.count)
            return;
        uint64_t earlier = 0;
        Kokkos::parallel_reduce(
            Kokkos::TeamThreadRange(team, number),
            [&](int i, uint64_t &sum) { sum += space.state.section_counts[i]; }, earlier);
        const uint8_t *classes = space.stream_start(BOUNDED_STREAM_CLASSES) + section.first / 32;
        const auto class_of = [&](int i) { return classes[i / 4] >> 2 * (i % 4) & 3; };
        uint32_t *counts = team_memory<PackMemory>(team).counts;
        for_each(team, section.groups(),
                 [&](int i) { counts[i] = ClassCounts<uint32_t>::of(class_of(i)); });
        accumulate(team, counts, section.groups());

        const auto *residuals = space.integers<typename Number::Integer>(3);
        auto *nibbles = reinterpret_cast<uint32_t *>(space.stream_start(BOUNDED_STREAM_NIBBLES));
        auto *bytes = reinterpret_cast<uint64_t *>(space.stream_start(BOUNDED_STREAM_BYTES));
        auto *wide = reinterpret_cast<uint64_t *>(space.stream_start(BOUNDED_STREAM_WIDE));
        const bounded_header header = space.header();
        const uint32_t wide_pitch = (header.groups[2] + 1) / 2 * 2;
        for_each(team, section.groups(), [&](int i) {
            const int own = class_of(i);
            if (own == BOUNDED_ZERO)
                return;
            const auto group = group_at<Number>(residuals, section, i);
            const uint32_t place =
                ClassCounts<uint64_t>::in(earlier, own) + ClassCounts<uint32_t>::in(counts[i], own);
            if (own == BOUNDED_NIBBLE)
                nibbles[place] = group.nibbles();
            if (own == BOUNDED_BYTE)
                bytes[place] = group.bytes(0);
            for (int plane = 0; own == BOUNDED_WIDE && plane < header.wide_planes; plane++)
                wide[plane * wide_pitch + place] = group.bytes(plane);
        });
        if (header.exceptions)
            list_exceptions(team, space, section);
        if (number == 0)
            once(team, [&] { memcpy(space.stream_start(0), &header, sizeof header); });
    }

    KOKKOS_INLINE_FUNCTION static void list_exceptions(const Team &team, const BoundedSpace &space,
                                                       Section section) {
        using Bits = typename Number::Bits;
        const Quantizer<Number> quantize(space.state.plan);
        auto *positions =
            reinterpret_cast<uint32_t *>(space.stream_start(BOUNDED_STREAM_POSITIONS));
        auto *values = reinterpret_cast<Bits *>(space.stream_start(BOUNDED_STREAM_VALUES));
        for_each(team, section.count, [&](int i) {
            const Bits bits = number_at<Number>(space.task, section.first + i);
            if (!quantize.is_exception(bits))
                return;
            const uint32_t place = Kokkos::atomic_fetch_add(&space.state.placed_exceptions, 1U);
            if (place >= space.state.plan.header.exceptions) // a faulty writer changes its data
                return;
            positions[place] = section.first + i;
            values[place] = bits;
        });
    }
};

} // namespace gstage
