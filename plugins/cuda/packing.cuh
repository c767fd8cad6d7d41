// The bounded codec's one pass over the data. A thread block marches through a tile with a group
// for each thread: it takes the range, quantizes, takes differences, and packs the streams.
#pragma once

#include "plugins/cuda/planning.cuh"

namespace gstage {

constexpr uint32_t MARCH_STEP = BLOCK_THREADS * BOUNDED_GROUP; // numbers
static_assert(PayloadRoom::GRAIN == BLOCK_THREADS);

// Follows a thread's group along one axis of the tile.
class Axis {
  public:
    const uint32_t lag; // numbers from one index to the next

    DEVICE Axis(uint32_t given_lag, uint32_t length)
        : lag(given_lag), period(lag * length), stride(MARCH_STEP % period),
          phase(threadIdx.x * BOUNDED_GROUP % period) {}

    DEVICE void advance() {
        phase = lesser(phase + stride, phase + stride - period);
    }
    // Bit n is set if, `distance` numbers before the group's number n, the axis has not begun.
    DEVICE uint32_t lacking(uint32_t distance) const {
        uint32_t bits = low_bits(static_cast<int>(distance - phase));
#pragma unroll 1
        for (uint32_t start = period - phase; start < BOUNDED_GROUP; start += period)
            bits |= low_bits(static_cast<int>(distance)) << start;
        return bits;
    }

  private:
    const uint32_t period, stride;
    uint32_t phase;
};

// The groups of the current step, and BACK more before them.
template <class Integer, uint32_t BACK>
struct Ring {
    static constexpr uint32_t SLOTS = BLOCK_THREADS + BACK;
    static constexpr int WIDTH = 16 / sizeof(Integer);
    struct alignas(16) Vector {
        Integer at[WIDTH];
    };
    Vector vectors[BOUNDED_GROUP / WIDTH][SLOTS];

    // Takes differences of the order 1 or 2, with one barrier. `slot` follows the thread's group.
    DEVICE void difference(Group<Integer> &group, const Axis &axis, uint32_t order,
                           uint32_t &slot) {
#pragma unroll
        for (int i = 0; i < BOUNDED_GROUP / WIDTH; i++) {
            Vector own;
#pragma unroll
            for (int k = 0; k < WIDTH; k++)
                own.at[k] = group.codes[i * WIDTH + k];
            vectors[i][slot] = own;
        }
        __syncthreads();
#pragma unroll 1
        for (uint32_t term = 1; term <= order; term++) {
            const uint32_t distance = term * axis.lag;
            const uint32_t back = (distance + BOUNDED_GROUP - 1) / BOUNDED_GROUP;
            add_shifted<0, BOUNDED_GROUP>(group, back * BOUNDED_GROUP - distance,
                                          wrapped(slot + SLOTS - back), axis.lacking(distance),
                                          term == 1 ? Integer{0} - order : 1);
        }
        slot = wrapped(slot + BLOCK_THREADS);
    }

  private:
    static DEVICE uint32_t wrapped(uint32_t slot) {
        return lesser(slot, slot - SLOTS);
    }

    // Adds a multiple of the eight numbers that start `shift` numbers into a slot. Registers have
    // no addresses, so each shift from LEAST on, of CHOICES, has code of its own.
    template <int LEAST, int CHOICES>
    DEVICE void add_shifted(Group<Integer> &group, uint32_t shift, uint32_t slot, uint32_t lacking,
                            Integer factor) const {
        if constexpr (CHOICES > 1) {
            if (shift & CHOICES / 2)
                add_shifted<LEAST + CHOICES / 2, CHOICES / 2>(group, shift, slot, lacking, factor);
            else
                add_shifted<LEAST, CHOICES / 2>(group, shift, slot, lacking, factor);
        } else {
#pragma unroll
            for (int at = LEAST / WIDTH * WIDTH; at < LEAST + BOUNDED_GROUP; at += WIDTH) {
                const auto loaded = bits_as<Vector>(load_whole(reinterpret_cast<const Words<4> *>(
                    &vectors[at % BOUNDED_GROUP / WIDTH]
                            [at < BOUNDED_GROUP ? slot : wrapped(slot + 1)])));
#pragma unroll
                for (int k = 0; k < WIDTH; k++) {
                    const int i = at + k - LEAST;
                    if (i >= 0 && i < BOUNDED_GROUP && !(lacking >> i & 1))
                        group.codes[i] += factor * loaded.at[k];
                }
            }
        }
    }
};

template <class Integer>
struct PackMemory {
    Ring<Integer, LONGEST_ROW_LAG / BOUNDED_GROUP> rows;
    Ring<Integer, 2 * BOUNDED_MOST_COMPONENTS / BOUNDED_GROUP> row;
    uint32_t totals[2][BLOCK_WARPS]; // steps take turns
    uint32_t exceptions, wide_planes[BLOCK_WARPS];
};

// Reads groups of numbers that start at any element.
template <class Element>
class GroupLoader {
  public:
    using Load = Quads<sizeof(typename Element::Bits)>;
    using Bits = typename NumberIn<Element>::Bits;
    static constexpr uint32_t PARTS = sizeof(typename Element::Bits) / sizeof(Bits);
    static constexpr int QUADS = BOUNDED_GROUP / PARTS / 4;
    struct Numbers {
        Bits at[BOUNDED_GROUP];
    };

    explicit DEVICE GroupLoader(const TileTask &given)
        : task(given), scalars(given), is_near(given.in_quads || Load::suits_scalars(given)) {}

    // Numbers that lie outside the tile may come out as any of its own. `aligned` says that the
    // group starts with a quad that can be loaded as a vector.
    DEVICE Numbers operator()(uint32_t position, bool aligned) const {
        const auto first = static_cast<uint32_t>(static_cast<int>(position) >> (PARTS - 1));
        const bool all_exist = greater(first, first + 4 * QUADS - 1) < task.elements;
        if (all_exist && aligned)
            return with(static_cast<const typename Load::Vectors &>(scalars), first);
        if (all_exist && is_near)
            return with(scalars, first);
        return with(typename Load::AnyLayout{task}, first);
    }

    DEVICE void prefetch_at(uint32_t position) const {
        if (is_near && position / PARTS < task.elements)
            scalars.prefetch(position / PARTS);
    }

  private:
    const TileTask &task;
    typename Load::Scalars scalars;
    bool is_near;

    template <class Loader>
    static DEVICE Numbers with(const Loader &load, uint32_t first) {
        struct {
            typename Load::Quad at[QUADS];
        } quads;
#pragma unroll
        for (int i = 0; i < QUADS; i++)
            quads.at[i] = load(first + 4 * i);
        return bits_as<Numbers>(quads);
    }
};

// Appends one step's groups to the streams, with one barrier.
template <class Integer>
struct StreamWriter {
    const PayloadRoom room;
    uint32_t groups[3] = {}; // of each class so far
    Integer wide_bits = 0;

    DEVICE void append(const Group<Integer> &group, uint32_t step, uint32_t *totals) {
        const Integer bits = group.set_bits();
        const int own = Group<Integer>::class_of(bits);
        const uint32_t odd = __ballot_sync(ALL_LANES, own & 1);
        const uint32_t high = __ballot_sync(ALL_LANES, own & 2);
        const uint32_t placed = static_cast<uint32_t>(own) << 2 * (lane_id() % 16);
        const Words<2> classes = {
            {warp_or(lane_id() < 16 ? placed : 0), warp_or(lane_id() < 16 ? 0 : placed)}};
        if (lane_id() == 0)
            room.classes()[step * BLOCK_WARPS + warp_id()] = bits_as<uint64_t>(classes);
        // The counts of the three classes share a word.
        const WarpTotals<Warps<BLOCK_THREADS>> sums(warp_sum(1U << 10 * own >> 10), totals);
        const uint32_t earlier = sums.of_earlier();
        const uint32_t total = sums.of_all();
        const uint32_t alike = (own & 1 ? odd : ~odd) & (own & 2 ? high : ~high);
        const uint32_t below = __popc(alike & low_bits(lane_id()));
        if (own == BOUNDED_NIBBLE) {
            room.nibbles()[groups[0] + (earlier & 1023) + below] = group.nibbles();
        } else if (own == BOUNDED_BYTE) {
            room.bytes()[groups[1] + (earlier >> 10 & 1023) + below] = plane_of(group, 0);
        } else if (own == BOUNDED_WIDE) {
            wide_bits |= bits;
#pragma unroll
            for (uint32_t plane = 0; plane < sizeof(Integer); plane++)
                room.wide(plane)[groups[2] + (earlier >> 20) + below] = plane_of(group, plane);
        }
#pragma unroll
        for (int i = 0; i < 3; i++)
            groups[i] += total >> 10 * i & 1023;
    }

  private:
    // This is Group::bytes, with the permutations that the lossless filter has.
    static DEVICE uint64_t plane_of(const Group<Integer> &group, int plane) {
        struct Halves {
            Words<sizeof(Integer)> at[2];
        };
        const auto halves = bits_as<Halves>(group);
        return bits_as<uint64_t>(
            Words<2>{{Filter<sizeof(Integer)>::plane_word(halves.at[0], plane),
                      Filter<sizeof(Integer)>::plane_word(halves.at[1], plane)}});
    }
};

// Quantizes whole groups. Most lie where every number fits and is below the hole, and then take
// half the instructions.
template <class Number>
class GroupQuantizer {
  public:
    using Bits = typename Number::Bits;
    using Integer = typename Number::Integer;

    explicit DEVICE GroupQuantizer(const TilePlan &plan) : each(plan) {
        // No rounding can lift a number by two levels.
        const double below_hole = static_cast<double>(plan.header.hole - 3) * plan.header.step;
        highest_easy = static_cast<Real>(lesser<double>(below_hole, each.limit));
        // A hole below the base lies among the tile's numbers.
        has_easy = plan.header.hole > plan.header.base &&
                   !(each.fill >= -each.limit && each.fill <= highest_easy);
    }

    // Returns whether the group was an easy one, which has no exceptions.
    DEVICE bool operator()(const Bits (&numbers)[BOUNDED_GROUP], Group<Integer> &group) const {
        if (has_easy) {
            bool is_easy = true;
#pragma unroll
            for (int i = 0; i < BOUNDED_GROUP; i++) {
                const Real value = Number::widen(numbers[i]);
                is_easy &= (value >= -each.limit) & (value <= highest_easy);
                group.codes[i] = each.level(numbers[i]) - each.base;
            }
            if (is_easy)
                return true;
        }
#pragma unroll
        for (int i = 0; i < BOUNDED_GROUP; i++)
            group.codes[i] = each(numbers[i]);
        return false;
    }

    // Notes the positions of the exceptions of a group that starts at number `first` of `total`.
    DEVICE void note_exceptions(const Bits (&numbers)[BOUNDED_GROUP], uint32_t first,
                                uint32_t total, const PayloadRoom &room, uint32_t &count) const {
        bool has_any = false;
#pragma unroll
        for (const Bits bits : numbers)
            has_any |= each.is_exception(bits);
        if (!has_any)
            return;
#pragma unroll
        for (uint32_t i = 0; i < BOUNDED_GROUP; i++) {
            if (first + i >= total || !each.is_exception(numbers[i]))
                continue;
            const uint32_t at = atomicAdd(&count, 1);
            if (at < bounded_most_exceptions(total))
                room.positions()[at] = first + i;
        }
    }

  private:
    using Real = typename Number::Real;
    const Quantizer<Number> each;
    Real highest_easy;
    bool has_easy;
};

// A thread block has one tile. It leaves the counts of the streams in the plan's header.
template <class Element, class Number = NumberIn<Element>>
__global__ void __launch_bounds__(BLOCK_THREADS, sizeof(typename Number::Bits) < 8 ? 4 : 2)
    pack_tiles(const TileTask *__restrict__ tasks, TileResult *results) {
    using Integer = typename Number::Integer;
    using Loader = GroupLoader<Element>;
    auto &memory = *reinterpret_cast<PackMemory<Integer> *>(shared_memory);
    const TileTask &task = tasks[blockIdx.x];
    StreamWriter<Integer> writer = {room_of<Number>(task)};
    bounded_header &header = writer.room.plan().header;
    if (!(header.step > 0))
        return;
    const GroupQuantizer<Number> quantize(writer.room.plan());
    const uint32_t orders[3] = {header.orders[0], header.orders[1], header.orders[2]};
    const uint32_t numbers = task.shape.numbers;
    Axis row(task.shape.components, task.shape.row);
    Axis rows(row.lag * task.shape.row, task.shape.rows);
    Axis depth(rows.lag * task.shape.rows, task.shape.depth);
    const Loader load(task);
    const bool is_aligned = task.in_quads;
    const bool is_aligned_in_depth = is_aligned && depth.lag % (4 * Loader::PARTS) == 0;
    Survey<Element> survey(task.rules);
    uint32_t slots[2] = {threadIdx.x, threadIdx.x};
    if (threadIdx.x == 0)
        memory.exceptions = 0;
    __syncthreads();
    uint32_t step = 0;
#pragma unroll 1
    for (; step * MARCH_STEP < numbers; step++) {
        const uint32_t first = step * MARCH_STEP + threadIdx.x * BOUNDED_GROUP;
        const auto own = load(first, is_aligned);
        // The plane before is too large to keep, so it is read and quantized again.
        const uint32_t lacking = orders[0] ? depth.lacking(depth.lag) & 255 : 255;
        typename Loader::Numbers earlier = {};
        if (lacking != 255)
            earlier = load(first - depth.lag, is_aligned_in_depth);
        load.prefetch_at(first + 2 * MARCH_STEP);
        const int valid = static_cast<int>(numbers - first);
        if (valid >= BOUNDED_GROUP)
            survey.add(own);
        else
            survey.add_first(own, valid / static_cast<int>(Loader::PARTS));
        Group<Integer> group;
        if (!quantize(own.at, group))
            quantize.note_exceptions(own.at, first, numbers, writer.room, memory.exceptions);
        if (lacking != 255) {
            Group<Integer> before;
            quantize(earlier.at, before);
#pragma unroll
            for (int i = 0; i < BOUNDED_GROUP; i++)
                if (!(lacking >> i & 1))
                    group.codes[i] -= before.codes[i];
        }
        if (orders[1])
            memory.rows.difference(group, rows, orders[1], slots[0]);
        if (orders[2])
            memory.row.difference(group, row, orders[2], slots[1]);
#pragma unroll
        for (Integer &code : group.codes)
            code = Number::zigzag(code);
        if (valid < BOUNDED_GROUP) {
#pragma unroll
            for (int i = 0; i < BOUNDED_GROUP; i++)
                group.codes[i] = i < valid ? group.codes[i] : 0;
        }
        writer.append(group, step, memory.totals[step % 2]);
        depth.advance();
        rows.advance();
        row.advance();
    }
    survey.publish(results[blockIdx.x]);
    const int wide_planes = warp_max(Group<Integer>::planes_for(writer.wide_bits));
    if (lane_id() == 0)
        memory.wide_planes[warp_id()] = wide_planes;
    __syncthreads();
    if (threadIdx.x != 0)
        return;
    writer.room.classes()[step * BLOCK_WARPS] = 0;
    if (writer.groups[0] % 2)
        writer.room.nibbles()[writer.groups[0]] = 0; // completes the last unit
    for (int i = 0; i < 3; i++)
        header.groups[i] = writer.groups[i];
    header.exceptions = memory.exceptions;
    for (const uint32_t planes : memory.wide_planes)
        header.wide_planes = static_cast<uint8_t>(greater<uint32_t>(header.wide_planes, planes));
}

} // namespace gstage
