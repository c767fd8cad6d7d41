// The second pass for bounded tiles: unpacks the residuals, sums them, turns the integers into
// numbers, and stores the wanted ones.
#pragma once

#include "plugins/cuda/decode/task.cuh"

namespace gstage::decode {

template <class Integer>
struct BoundedWorkspace {
    Sums<Integer> sums;
    uint32_t tallies[SUM_THREADS / 32];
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

// Reads the residuals of a tile's groups in order, a stretch at a time. A thread takes one or two
// consecutive groups. To find where they lie in their streams, the threads tally their classes.
template <class Integer>
class Unpacker {
  public:
    static constexpr int EACH = numbers_each(sizeof(Integer));

    DEVICE Unpacker(const Task &given, uint32_t *warp_tallies)
        : task(given), tallies(warp_tallies) {}

    // The three steps for a stretch. The first starts a load, and a barrier must follow the second.
    DEVICE void load_classes(uint32_t first, uint32_t stretch) {
        const uint32_t group = first / BOUNDED_GROUP + GROUPS * threadIdx.x;
        const uint32_t end = bounded_group_count(lesser(first + stretch, task.bounded.numbers));
        const uint32_t count = group < end ? lesser<uint32_t>(end - group, GROUPS) : 0;
        classes = count ? stream<uint8_t>(BOUNDED_STREAM_CLASSES)[group / 4] : 0;
        mask = (1U << 2 * count) - 1;
    }

    DEVICE void tally_classes() {
        classes = classes >> 2 * (GROUPS * threadIdx.x % 4) & mask;
        const uint32_t own = tally(classes & 3) + tally(classes >> 2);
        const uint32_t sum = warp_scan(own);
        if (lane_id() == 31)
            tallies[warp_id()] = sum;
        before = sum - own;
    }

    // False, for all threads alike, if a stream is too short.
    DEVICE bool unpack(Integer (&residuals)[EACH]) {
        const uint32_t of_warp = lane_id() < SUM_THREADS / 32 ? tallies[lane_id()] : 0;
        const uint32_t total = warp_sum(of_warp);
        before += warp_sum(lane_id() < warp_id() ? of_warp : 0);
        uint32_t kinds[GROUPS];
        uint32_t places[GROUPS]; // among the groups of the same class
#pragma unroll
        for (int i = 0; i < GROUPS; i++) {
            const uint32_t kind = kinds[i] = classes >> 2 * i & 3;
            places[i] = (kind == BOUNDED_NIBBLE ? taken[0]
                         : kind == BOUNDED_BYTE ? taken[1]
                                                : taken[2]) +
                        (before >> (TALLY_BITS * (kind - 1) & 31) & TALLY_MASK);
            before += tally(kind);
        }
        const bounded_header &header = task.bounded.header;
        bool fits = true;
#pragma unroll
        for (uint32_t i = 0; i < 3; i++)
            fits &= (taken[i] += total >> TALLY_BITS * i & TALLY_MASK) <= header.groups[i];
        if (!fits || (taken[2] && !header.wide_planes))
            return false;
        // Two groups of nibbles take as much as one of bytes.
        Words<2> bytes[GROUPS] = {};
#pragma unroll
        for (int i = 0; i < GROUPS; i++)
            if (kinds[i] != BOUNDED_ZERO)
                bytes[i] = stream<Words<2>>(BOUNDED_STREAM_CLASSES +
                                            kinds[i])[places[i] >> (kinds[i] == BOUNDED_NIBBLE)];
#pragma unroll
        for (int i = 0; i < GROUPS; i++) {
            if (kinds[i] == BOUNDED_WIDE)
                expand_wide(bytes[i], places[i], residuals + BOUNDED_GROUP * i);
            else
                expand(kinds[i] == BOUNDED_NIBBLE
                           ? spread(places[i] % 2 ? bytes[i].at[1] : bytes[i].at[0])
                           : bytes[i],
                       residuals + BOUNDED_GROUP * i);
        }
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
    static constexpr int GROUPS = EACH / BOUNDED_GROUP;
    static constexpr uint32_t TALLY_BITS = 10, TALLY_MASK = (1U << TALLY_BITS) - 1;

    const Task &task;
    uint32_t *tallies;
    uint32_t classes = 0, mask = 0, before = 0;
    uint32_t taken[3] = {};

    template <class T>
    DEVICE const T *stream(uint32_t number) const {
        return reinterpret_cast<const T *>(in_global_memory(task.scratch) +
                                           task.bounded.stream_at[number]);
    }

    // A word counts the groups of each class but the first.
    static DEVICE uint32_t tally(uint32_t kind) {
        return 1U << TALLY_BITS * kind >> TALLY_BITS;
    }

    static DEVICE Words<2> spread(uint32_t nibbles) {
        const uint32_t even = nibbles & 0x0f0f0f0f;
        const uint32_t odd = nibbles >> 4 & 0x0f0f0f0f;
        return {{__byte_perm(even, odd, 0x5140), __byte_perm(even, odd, 0x7362)}};
    }

    // Undoes the zigzag of four bytes at a time.
    static DEVICE void expand(Words<2> codes, Integer *residuals) {
#pragma unroll
        for (int i = 0; i < BOUNDED_GROUP; i++) {
            const uint32_t four =
                (codes.at[i / 4] >> 1 & 0x7f7f7f7f) ^ (codes.at[i / 4] & 0x01010101) * 255;
            residuals[i] = static_cast<Integer>(static_cast<int8_t>(four >> 8 * (i % 4)));
        }
    }

    DEVICE void expand_wide(Words<2> bytes, uint32_t place, Integer *residuals) const {
        const auto byte = [&](int i) -> Integer {
            return __byte_perm(bytes.at[i / 4], 0, 0x4440 + i % 4);
        };
#pragma unroll
        for (int i = 0; i < BOUNDED_GROUP; i++)
            residuals[i] = byte(i);
#pragma unroll 1
        for (uint32_t plane = 1; plane < task.bounded.header.wide_planes; plane++) {
            bytes = stream<Words<2>>(BOUNDED_STREAM_WIDE + plane)[place];
#pragma unroll
            for (int i = 0; i < BOUNDED_GROUP; i++)
                residuals[i] |= byte(i) << 8 * plane;
        }
#pragma unroll
        for (int i = 0; i < BOUNDED_GROUP; i++) {
            if constexpr (sizeof(Integer) == 8)
                residuals[i] = bounded_unzigzag64(residuals[i]);
            else
                residuals[i] = bounded_unzigzag32(residuals[i]);
        }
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
    Unpacker<Integer> unpacker(task, work.tallies);
    unpacker.load_classes(0, plan.stretch);
    unpacker.tally_classes();
    __syncthreads();
    uint32_t first = 0;
    for (; first < task.placement.end; first += plan.stretch) {
        const uint32_t count = lesser(plan.stretch, task.bounded.numbers - first);
        Integer residuals[EACH];
        if (!unpacker.unpack(residuals))
            return false;
        unpacker.load_classes(first + plan.stretch, plan.stretch);
        work.sums.add_up(plan, in_global_memory(task.scratch), first, count, residuals);
        unpacker.tally_classes();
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
