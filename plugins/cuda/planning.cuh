// The bounded codec's first kernels: they find what a relative bound comes to, and plan each tile.
#pragma once

#include "common/codec/relative_bound.h"
#include "plugins/cuda/sampling.cuh"

namespace gstage {

// The class of an element's numbers, or void if the bounded codec does not take the element.
template <class Element>
using NumberIn = std::conditional_t<
    std::is_same_v<Element, FloatElement<int16_t, 10>>, Float16Number,
    std::conditional_t<
        std::is_same_v<Element, FloatElement<int16_t, 7>>, Bfloat16Number,
        std::conditional_t<std::is_same_v<Element, FloatElement<int32_t, 23>> ||
                               std::is_same_v<Element, ComplexElement<float>>,
                           Float32Number,
                           std::conditional_t<std::is_base_of_v<FloatElement<int64_t, 52>, Element>,
                                              Float64Number, void>>>>;

template <class Number>
DEVICE PayloadRoom room_of(const TileTask &task) {
    return {in_global_memory(task.payload), task.shape.numbers, sizeof(typename Number::Bits)};
}

template <class Number>
DEVICE typename Number::Bits load_number(const TileTask &task, uint32_t position) {
    const uint32_t is_complex = task.shape.parts - 1;
    const uint32_t element = task.addressing.offset(position >> is_complex);
    return in_global_memory(reinterpret_cast<const typename Number::Bits *>(
        task.data))[(element << is_complex) + (position & is_complex)];
}

// A block is read whole up to this size. Of a larger one as much is read, or a sixteenth.
constexpr uint64_t BLOCK_SAMPLE_BYTES = 32 << 20;

// Adds the finite values of a sample of one tile to the range of its block.
template <class Element>
__global__ void __launch_bounds__(BLOCK_THREADS)
    sample_blocks(const TileTask *__restrict__ tasks, TileResult *results) {
    using Load = Quads<sizeof(typename Element::Bits)>;
    const TileTask &task = tasks[blockIdx.x];
    if (!(task.relative_bound > 0))
        return;
    const uint32_t first_tile = blockIdx.x - task.tiles_before;
    const auto share = static_cast<uint32_t>(lesser<uint64_t>(
        greater<uint64_t>(tasks[first_tile].block_size / BLOCK_SAMPLE_BYTES, 1), 16));
    const uint32_t taken = (task.elements - 1) / (STRIPE * share) + 1;
    const RangeRules rules = task.rules.of_finite(Element::INFINITE);
    Survey<Element> survey(rules);
    Load::with_loader(task, taken * STRIPE <= task.elements, [&](auto load) {
        constexpr int IN_FLIGHT = Load::template IN_FLIGHT<decltype(load)>;
#pragma unroll 1
        for (uint32_t first = warp_id(); first < taken; first += IN_FLIGHT * BLOCK_WARPS) {
            typename Load::Quad quads[IN_FLIGHT];
#pragma unroll
            for (int i = 0; i < IN_FLIGHT; i++) {
                const uint32_t number = lesser(first + i * BLOCK_WARPS, taken - 1);
                quads[i] = load(sampled_stripe(number, taken, task.elements) + 4 * lane_id());
            }
#pragma unroll
            for (const auto &quad : quads)
                survey.add(quad);
        }
    });
    survey.publish_range(results[first_tile].block_low, results[first_tile].block_high);
}

template <class Element>
DEVICE double absolute_bound(const TileTask &task, const TileResult &first_result) {
    using Key = typename Element::Key;
    if (!(task.relative_bound > 0))
        return task.error_bound;
    gstage_range range = task.block_range;
    if (first_result.block_low <= first_result.block_high) {
        const double low = Element::value(static_cast<Key>(first_result.block_low)).f;
        const double high = Element::value(static_cast<Key>(first_result.block_high)).f;
        range.min.f = range.known ? lesser(range.min.f, low) : low;
        range.max.f = range.known ? greater(range.max.f, high) : high;
        range.known = true;
    }
    return relative_bound_apply(task.error_bound, task.relative_bound, &range);
}

constexpr int PLAN_THREADS = 128;

// A whole thread block, as plan.hpp wants it.
struct PlanTeam {
    static constexpr int SIZE = PLAN_THREADS;

    DEVICE int rank() const {
        return static_cast<int>(threadIdx.x);
    }
    DEVICE int sum(int value) const {
        return warp_sum(of_each_warp(warp_sum(value), 0));
    }
    DEVICE int max(int value) const {
        return warp_max(of_each_warp(warp_max(value), INT32_MIN));
    }

  private:
    static DEVICE int of_each_warp(int own, int otherwise) {
        auto *values = reinterpret_cast<int *>(shared_memory);
        __syncthreads();
        if (lane_id() == 0)
            values[warp_id()] = own;
        __syncthreads();
        return lane_id() < SIZE / 32 ? values[lane_id()] : otherwise;
    }
};

// A thread block has one tile.
template <class Element, class Number = NumberIn<Element>>
__global__ void __launch_bounds__(PLAN_THREADS, 4)
    plan_tiles(const TileTask *__restrict__ tasks, TileResult *results) {
    const TileTask &task = tasks[blockIdx.x];
    const double bound = absolute_bound<Element>(task, results[blockIdx.x - task.tiles_before]);
    const auto plan_with = [&](auto load) {
        const TilePlan plan =
            plan_tile<Number>(PlanTeam{}, task.shape, bound, task.has_fill, task.fill, load);
        if (threadIdx.x != 0)
            return;
        room_of<Number>(task).plan() = plan;
        results[blockIdx.x].error_bound = bound;
    };
    // Without a loop over the axes, a thread can ask for a whole stencil at once.
    if (task.addressing.jump_count <= 2 && std::is_integral_v<typename Element::Bits>) {
        const typename Quads<sizeof(typename Number::Bits)>::Vectors near(task);
        plan_with([&](uint32_t position) {
            return bits_as<typename Number::Bits>(near.data[near.offset(position)]);
        });
    } else {
        plan_with([&](uint32_t position) { return load_number<Number>(task, position); });
    }
}

} // namespace gstage
