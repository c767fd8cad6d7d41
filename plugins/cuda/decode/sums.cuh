// Undoes the bounded codec's differences. One thread block goes through a tile in order, a stretch
// of numbers at a time, and takes the running sums along each axis in shared memory.
#pragma once

#include "common/codec/bounded.h"
#include "plugins/cuda/decode/bits.cuh"
#include "plugins/shared/addressing.hpp"

namespace gstage::decode {

constexpr int SUM_THREADS = 512;

// The numbers of a stretch for each thread, at most.
PORTABLE constexpr int numbers_each(uint32_t integer_size) {
    return integer_size == 8 ? 8 : 16;
}

// A running sum along one axis. Seen as a matrix of `lag` columns, the tile's numbers are summed
// down each column, starting afresh after every `period` numbers.
struct AxisSum {
    uint32_t lag, period, length; // the axis has `length` rows
    Divider by_lag, by_period;
    uint32_t restarts;   // has the bits at multiples of `length`
    uint32_t carries_at; // in the scratch memory: each column's sum at the end of the last stretch

    // With so few columns, several threads have to share each.
    PORTABLE bool is_narrow() const {
        return lag <= SUM_THREADS / 4;
    }
};

struct SumPlan {
    uint32_t stretch; // a multiple of 32 numbers, and fewer than 1,024 groups
    int count;
    AxisSum axes[5];

    // Adds the room for the carries to `scratch_size`.
    static SumPlan of(const bounded_header &header, uint32_t numbers, uint32_t &scratch_size) {
        const uint32_t integer_size = header.type == GSTAGE_FLOAT64 ? 8 : 4;
        const uint32_t lengths[] = {header.depth, header.rows, header.row};
        SumPlan plan = {lesser<uint32_t>(SUM_THREADS * numbers_each(integer_size), 8160), 0, {}};
        uint32_t lag = header.components;
        for (int axis = 2; axis >= 0; lag *= lengths[axis--]) {
            const uint32_t period = lag * lengths[axis];
            AxisSum sum = {lag, period, lengths[axis], Divider::by(lag), Divider::by(period), 0, 0};
            for (uint32_t row = 0; row < 32; row += lengths[axis])
                sum.restarts |= 1U << row;
            for (int order = 0; order < header.orders[axis] && period > lag; order++) {
                sum.carries_at = scratch_size;
                scratch_size += (lesser(lag, numbers) * integer_size + 31) & ~31U;
                plan.axes[plan.count++] = sum;
                if (sum.is_narrow() && lag > 1)
                    plan.stretch =
                        lesser(plan.stretch,
                               (SUM_THREADS / lag * lag * (numbers_each(integer_size) + 1)) & ~31U);
            }
        }
        return plan;
    }
};

// Lies in shared memory.
template <class Integer>
struct Sums {
    static constexpr int EACH = numbers_each(sizeof(Integer));
    static constexpr int ROWS = EACH + 1; // an odd number keeps the banks from conflicting
    static constexpr uint32_t NEAR = 16;

    alignas(16) Integer numbers[SUM_THREADS * ROWS];
    Integer ends[SUM_THREADS], near_ends[SUM_THREADS];

    // Sums the `count` residuals from number `first` of the tile on, of which each thread brings
    // EACH consecutive ones. All threads can then see the sums in `numbers`.
    DEVICE void add_up(const SumPlan &plan, uint8_t *scratch, uint32_t first, uint32_t count,
                       Integer (&own)[EACH]) {
        const auto carries_of = [&](const AxisSum *axis) {
            return reinterpret_cast<Integer *>(scratch + axis->carries_at);
        };
        const AxisSum *axis = plan.axes;
        const AxisSum *const end = axis + plan.count;
#pragma unroll 1
        for (; axis < end && axis->lag == 1; axis++) {
            if (axis > plan.axes)
                __syncthreads();
            sum_own(*axis, carries_of(axis), first + EACH * threadIdx.x, threadIdx.x, own);
            if (EACH * (threadIdx.x + 1) == count)
                *carries_of(axis) = own[EACH - 1];
        }
        struct alignas(16) Consecutive {
            Integer at[EACH];
        } all;
#pragma unroll
        for (int i = 0; i < EACH; i++)
            all.at[i] = own[i];
        reinterpret_cast<Consecutive *>(numbers)[threadIdx.x] = all;
        __syncthreads();
#pragma unroll 1
        for (; axis < end; axis++) {
            if (axis->is_narrow())
                share_columns(*axis, carries_of(axis), first, count);
            else if (axis->lag <= 2 * SUM_THREADS)
                walk_columns<1, 4>(*axis, carries_of(axis), first, count);
            else
                walk_columns<4, 1>(*axis, carries_of(axis), first, count);
            __syncthreads();
        }
    }

  private:
    // The remainder of a value below twice the period.
    static DEVICE uint32_t wrapped(uint32_t value, uint32_t period) {
        return lesser(value, value - period);
    }

    // A thread takes whole columns, and loads ACROSS x DOWN numbers at once.
    template <int ACROSS, int DOWN>
    DEVICE void walk_columns(const AxisSum axis, Integer *carries, uint32_t first, uint32_t count) {
        const uint32_t columns = lesser(axis.lag, count);
        const uint32_t first_phase = first - axis.by_period(first) * axis.period;
        const uint32_t first_slot = first - axis.by_lag(first) * axis.lag;
        for (uint32_t left = threadIdx.x; left < columns; left += ACROSS * SUM_THREADS) {
            uint32_t phases[ACROSS]; // the place in the period
            uint32_t slots[ACROSS];
            Integer sums[ACROSS];
#pragma unroll
            for (int k = 0; k < ACROSS; k++) {
                phases[k] = wrapped(first_phase + left + k * SUM_THREADS, axis.period);
                slots[k] = wrapped(first_slot + left + k * SUM_THREADS, axis.lag);
                sums[k] = phases[k] >= axis.lag && left + k * SUM_THREADS < columns
                              ? carries[slots[k]]
                              : 0;
            }
            for (uint32_t top = left; top < count; top += DOWN * axis.lag) {
                const auto place = [&](int i) {
                    return top + i % ACROSS * SUM_THREADS + i / ACROSS * axis.lag;
                };
                const auto exists = [&](int i) {
                    return place(i) < count && left + i % ACROSS * SUM_THREADS < columns;
                };
                Integer loaded[ACROSS * DOWN];
#pragma unroll
                for (int i = 0; i < ACROSS * DOWN; i++)
                    loaded[i] = exists(i) ? numbers[place(i)] : 0;
#pragma unroll
                for (int i = 0; i < ACROSS * DOWN; i++) {
                    Integer &sum = sums[i % ACROSS];
                    uint32_t &phase = phases[i % ACROSS];
                    if (exists(i))
                        numbers[place(i)] = sum = loaded[i] + (phase < axis.lag ? 0 : sum);
                    phase = wrapped(phase + axis.lag, axis.period);
                }
            }
#pragma unroll
            for (int k = 0; k < ACROSS; k++)
                if (left + k * SUM_THREADS < columns)
                    carries[slots[k]] = sums[k];
        }
    }

    // Each thread has LENGTH numbers of a column, from `top` on, and `above` threads have the
    // column's earlier ones. It sums its own, and adds what those threads end with. Has barriers.
    template <int LENGTH>
    DEVICE void sum_own(const AxisSum &axis, const Integer *carries, uint32_t top, uint32_t above,
                        Integer (&own)[LENGTH]) {
        const uint32_t lag = axis.lag;
        const uint32_t phase = top - axis.by_period(top) * axis.period;
        const uint32_t row = axis.by_lag(phase); // since the last restart
        const uint32_t to_restart = row ? axis.length - row : 0;
        const uint32_t restarts = to_restart < LENGTH ? axis.restarts << to_restart : 0;
        if (row && !above)
            own[0] += carries[phase - row * lag];
#pragma unroll
        for (int i = 1; i < LENGTH; i++)
            if (!(restarts >> i & 1))
                own[i] += own[i - 1];
        ends[threadIdx.x] = own[LENGTH - 1];
        __syncthreads();
        const uint32_t needed = lesser(above, (row + LENGTH - 1) / LENGTH);
        Integer before = 0;
#pragma unroll 2
        for (uint32_t i = 1; i <= lesser(needed, NEAR); i++)
            before += ends[threadIdx.x - i * lag];
        if (axis.length > NEAR * LENGTH) {
            near_ends[threadIdx.x] = before;
            __syncthreads();
            for (uint32_t i = NEAR; i < needed; i += NEAR)
                before += near_ends[threadIdx.x - i * lag];
        }
#pragma unroll
        for (uint32_t i = 0; i < LENGTH; i++)
            own[i] += i < to_restart ? before : 0;
    }

    // A thread takes ROWS numbers of a column.
    DEVICE void share_columns(const AxisSum axis, Integer *carries, uint32_t first,
                              uint32_t count) {
        const uint32_t above = axis.by_lag(threadIdx.x);
        const uint32_t top = threadIdx.x + above * (ROWS - 1) * axis.lag;
        const bool is_active = top < count;
        Integer own[ROWS] = {};
        if (is_active) {
#pragma unroll
            for (int i = 0; i < ROWS; i++)
                own[i] = numbers[top + i * axis.lag];
        }
        sum_own(axis, carries, first + top, above, own);
        if (!is_active)
            return;
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            numbers[top + i * axis.lag] = own[i];
        if (const uint32_t last = axis.by_lag(count - 1 - top); last < ROWS)
            carries[first + top - axis.by_lag(first + top) * axis.lag] =
                numbers[top + last * axis.lag];
    }
};

} // namespace gstage::decode
