// The second pass for bounded tiles: unpacks the residuals, sums them, turns the integers into
// numbers, and stores the wanted ones.
#pragma once

#include "plugins/cuda/decode/task.cuh"

namespace gstage::decode {

template <class Integer>
struct BoundedWorkspace {
    Sums<Integer> sums;
    Task task;
};

// The numbers that a stretch of sums stands for.
template <gstage_type TYPE>
struct Restored {
    static constexpr bool IS_WIDE = TYPE == GSTAGE_FLOAT64;
    using Integer = std::conditional_t<IS_WIDE, uint64_t, uint32_t>;
    using Number = std::conditional_t<IS_WIDE || TYPE == GSTAGE_FLOAT32, Integer, uint16_t>;

    const Integer *sums;
    std::conditional_t<IS_WIDE, bounded_grid64, bounded_grid32> grid;

    DEVICE Restored(const Integer *first, const bounded_header &header) : sums(first) {
        if constexpr (IS_WIDE)
            grid = bounded_grid_of64(&header);
        else
            grid = bounded_grid_of32(&header);
    }

    template <class Unit>
    DEVICE Unit load(int first) const {
        constexpr int COUNT = sizeof(Unit) / sizeof(Number);
        struct alignas(lesser<size_t>(COUNT * sizeof(Integer), 16)) Loaded {
            Integer at[COUNT];
        };
        const Loaded loaded = *reinterpret_cast<const Loaded *>(sums + first);
        struct {
            Number at[COUNT];
        } numbers;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if constexpr (IS_WIDE)
                numbers.at[i] = bounded_restore64(grid, loaded.at[i], TYPE);
            else
                numbers.at[i] = static_cast<Number>(bounded_restore32(grid, loaded.at[i], TYPE));
        }
        return bits_as<Unit>(numbers);
    }
};

// Reads the residuals of a tile's groups in order. A thread takes one group at a time.
template <class Integer>
class Unpacker {
  public:
    explicit DEVICE Unpacker(const Task &given) : task(given) {}

    // Unpacks up to EACH groups for each thread, from a multiple of 16 on. Each stage goes through
    // all of a thread's groups, so that their loads overlap. False if a stream is too short.
    template <int EACH>
    DEVICE bool unpack(uint32_t first, uint32_t count, Integer *to) {
        uint32_t classes[EACH]; // lane n has those of the groups from 16 n on
#pragma unroll
        for (int i = 0; i < EACH; i++) {
            const int done = i * SUM_THREADS + 16 * lane_id();
            const int left = static_cast<int>(count) - done;
            classes[i] = left > 0 ? stream<uint32_t>(BOUNDED_STREAM_CLASSES)[(first + done) / 16] &
                                        low_groups(left)
                                  : 0;
        }
        Found found[EACH];
#pragma unroll
        for (int i = 0; i < EACH; i++)
            found[i] = find(classes[i]);
        const bounded_header &header = task.bounded.header;
        if (taken[0] > header.groups[0] || taken[1] > header.groups[1] ||
            taken[2] > header.groups[2])
            return false;
        // Two groups of nibbles take as much as one of bytes.
        Words<2> bytes[EACH] = {};
#pragma unroll
        for (int i = 0; i < EACH; i++)
            if (found[i].kind != BOUNDED_ZERO &&
                (found[i].kind != BOUNDED_WIDE || header.wide_planes))
                bytes[i] = stream<Words<2>>(
                    BOUNDED_STREAM_CLASSES +
                    found[i].kind)[found[i].place >> (found[i].kind == BOUNDED_NIBBLE)];
#pragma unroll
        for (int i = 0; i < EACH; i++)
            expand(found[i], bytes[i], to + BOUNDED_GROUP * (i * SUM_THREADS + threadIdx.x));
        return true;
    }

    // The classes after the last group are padding, and have to be 0.
    DEVICE bool has_taken_all() const {
        const BoundedTask &bounded = task.bounded;
        const uint32_t count = bounded_group_count(bounded.numbers);
        const uint32_t size =
            bounded_stream_size(&bounded.header, bounded.numbers, BOUNDED_STREAM_CLASSES);
        for (uint32_t group = count; group < 4 * size; group++)
            if (stream<uint8_t>(BOUNDED_STREAM_CLASSES)[group / 4] >> 2 * (group % 4) & 3)
                return false;
        const uint32_t *groups = task.bounded.header.groups;
        return taken[0] == groups[0] && taken[1] == groups[1] && taken[2] == groups[2];
    }

  private:
    static constexpr uint32_t TALLY_BITS = 10, TALLY_MASK = (1U << TALLY_BITS) - 1;
    static_assert(SUM_THREADS == 32 * 16 && SUM_THREADS <= TALLY_MASK);

    // A group's class, and its place among the groups of that class.
    struct Found {
        uint32_t kind, place;
    };

    const Task &task;
    uint32_t taken[3] = {};

    template <class T>
    DEVICE const T *stream(uint32_t number) const {
        return reinterpret_cast<const T *>(in_global(task.scratch) +
                                           task.bounded.stream_at[number]);
    }

    static DEVICE uint32_t low_groups(int count) {
        return __funnelshift_lc(~0U, 0, 2 * count);
    }

    // How many of a word's groups have each class but the first.
    static DEVICE uint32_t tally(uint32_t classes) {
        const uint32_t low = classes & 0x55555555;
        const uint32_t high = classes >> 1 & 0x55555555;
        return __popc(low & ~high) + (__popc(high & ~low) << TALLY_BITS) +
               (__popc(low & high) << 2 * TALLY_BITS);
    }

    DEVICE Found find(uint32_t classes) {
        const uint32_t of_lane = tally(classes);
        const int own_lane = static_cast<int>(threadIdx.x / 16);
        const uint32_t own_word = __shfl_sync(ALL_LANES, classes, own_lane);
        const uint32_t of_warps = warp_sum(lane_id() < 2 * warp_id() ? of_lane : 0);
        const uint32_t of_half = __shfl_sync(ALL_LANES, of_lane, 2 * warp_id());
        const uint32_t before =
            of_warps + (own_lane % 2 ? of_half : 0) + tally(own_word & low_groups(lane_id() % 16));
        const uint32_t total = warp_sum(of_lane);
        const uint32_t kind = own_word >> 2 * (threadIdx.x % 16) & 3;
        const uint32_t place = (kind == BOUNDED_NIBBLE ? taken[0]
                                : kind == BOUNDED_BYTE ? taken[1]
                                                       : taken[2]) +
                               (before >> (TALLY_BITS * (kind - 1) & 31) & TALLY_MASK);
#pragma unroll
        for (uint32_t i = 0; i < 3; i++)
            taken[i] += total >> TALLY_BITS * i & TALLY_MASK;
        return {kind, place};
    }

    // `bytes` has the group's nibbles, or its lowest bytes.
    DEVICE void expand(Found group, Words<2> bytes, Integer *to) const {
        if (group.kind == BOUNDED_NIBBLE) {
            const uint32_t nibbles = group.place % 2 ? bytes.at[1] : bytes.at[0];
            const uint32_t even = nibbles & 0x0f0f0f0f;
            const uint32_t odd = nibbles >> 4 & 0x0f0f0f0f;
            bytes = {{__byte_perm(even, odd, 0x5140), __byte_perm(even, odd, 0x7362)}};
        }
        const uint32_t planes = group.kind == BOUNDED_WIDE ? task.bounded.header.wide_planes : 0;
        struct alignas(16) {
            Integer at[BOUNDED_GROUP];
        } codes;
        const auto byte = [&](int i) -> Integer {
            return __byte_perm(bytes.at[i / 4], 0, 0x4440 + i % 4);
        };
#pragma unroll
        for (int i = 0; i < BOUNDED_GROUP; i++)
            codes.at[i] = byte(i);
#pragma unroll 1
        for (uint32_t plane = 1; plane < planes; plane++) {
            bytes = stream<Words<2>>(BOUNDED_STREAM_WIDE + plane)[group.place];
#pragma unroll
            for (int i = 0; i < BOUNDED_GROUP; i++)
                codes.at[i] |= byte(i) << 8 * plane;
        }
#pragma unroll
        for (Integer &code : codes.at) {
            if constexpr (sizeof code == 8)
                code = bounded_unzigzag64(code);
            else
                code = bounded_unzigzag32(code);
        }
        *reinterpret_cast<decltype(codes) *>(to) = codes;
    }
};

// Has to follow a barrier, so that it overwrites what other threads have stored.
template <int SIZE>
DEVICE bool store_exceptions(const Task &task) {
    const BoundedTask &bounded = task.bounded;
    const uint8_t *positions = task.scratch + bounded.stream_at[BOUNDED_STREAM_POSITIONS];
    const uint8_t *values = task.scratch + bounded.stream_at[BOUNDED_STREAM_VALUES];
    for (uint32_t i = threadIdx.x; i < bounded.header.exceptions; i += SUM_THREADS) {
        const uint32_t position = reinterpret_cast<const uint32_t *>(positions)[i];
        if (position >= bounded.numbers)
            return false;
        if (char *place = task.placement.locate(position))
            task.placement.store_one<SIZE>(place, reinterpret_cast<const Bytes<SIZE> *>(values)[i]);
    }
    return true;
}

template <gstage_type TYPE, class Integer>
DEVICE bool restore_tile(BoundedWorkspace<Integer> &work) {
    constexpr int SIZE = sizeof(typename Restored<TYPE>::Number);
    constexpr int EACH = numbers_each(sizeof(Integer));
    const Task &task = work.task;
    const SumPlan &plan = task.bounded.sums;
    Unpacker<Integer> unpacker(task);
    uint32_t first = 0;
    for (; first < task.placement.end; first += plan.stretch) {
        const uint32_t count = lesser(plan.stretch, task.bounded.numbers - first);
        if (!unpacker.template unpack<EACH / BOUNDED_GROUP>(
                first / BOUNDED_GROUP, bounded_group_count(count), work.sums.numbers))
            return false; // for all threads alike
        __syncthreads();
#pragma unroll 1
        for (const AxisSum *axis = plan.axes; axis < plan.axes + plan.count; axis++) {
            work.sums.add_up(*axis, in_global(task.scratch), first, count);
            __syncthreads();
        }
        if (first + count > task.placement.first)
            task.placement.store<SIZE, SUM_THREADS, EACH>(
                Restored<TYPE>(work.sums.numbers, task.bounded.header), first,
                static_cast<int>(count));
        __syncthreads();
    }
    return (first < task.bounded.numbers || unpacker.has_taken_all()) &&
           store_exceptions<SIZE>(task);
}

// In the grid, x is the tile. Tiles with another type of number are left to another launch.
template <gstage_type TYPE>
__global__ void __launch_bounds__(SUM_THREADS, 2) restore_numbers(Wave *wave) {
    using Workspace = BoundedWorkspace<typename Restored<TYPE>::Integer>;
    Workspace &work = *reinterpret_cast<Workspace *>(shared_memory);
    const Task &given = wave->tasks()[blockIdx.x];
    if (given.form == GPU_TILE_BOUNDED && given.bounded.header.type == TYPE &&
        load_task<SUM_THREADS>(work.task, wave, blockIdx.x) && !restore_tile<TYPE>(work))
        wave->declined[blockIdx.x] = 1;
}

} // namespace gstage::decode
