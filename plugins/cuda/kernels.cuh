// The kernels, and the order in which they run. `sample_tiles` and `build_codes` read a sixteenth
// of each tile to choose its Huffman codes; `encode_blocks` then makes the one pass over the data.
#pragma once

#include "plugins/cuda/entropy.cuh"

namespace gstage {

constexpr int CODE_WARPS = 4;
constexpr int RANGE_THREADS = 256;
constexpr int RANGE_BYTES = 65536; // per thread block

// Every thread needs its tile's task often, so the thread block keeps a copy.
template <int SIZE>
struct Workspace {
    Block<SIZE> block;
    TileTask task;
    SequenceTables tables;
};

// Each thread copies one word.
template <class T>
DEVICE void copy_together(T &to, const T &from) {
    static_assert(sizeof(T) % 4 == 0 && sizeof(T) / 4 <= Block<16>::THREADS);
    if (threadIdx.x < sizeof(T) / 4)
        reinterpret_cast<uint32_t *>(&to)[threadIdx.x] =
            reinterpret_cast<const uint32_t *>(&from)[threadIdx.x];
}

template <int SIZE>
using ElementOfSize = std::conditional_t<
    SIZE == 16, ComplexElement<double>,
    IntegerElement<std::conditional_t<
        SIZE == 8, int64_t,
        std::conditional_t<SIZE == 4, int32_t, std::conditional_t<SIZE == 2, int16_t, int8_t>>>>>;

template <class Element, bool ROUNDS, int SIZE = sizeof(typename Element::Bits)>
__global__ void __launch_bounds__(Block<SIZE>::THREADS, 2) sample_tiles(const TileTask *tasks) {
    constexpr int THREADS = Block<SIZE>::THREADS;
    Block<SIZE> &block = reinterpret_cast<Workspace<SIZE> *>(shared_memory)->block;
    TileTask &task = reinterpret_cast<Workspace<SIZE> *>(shared_memory)->task;
    const int thread = static_cast<int>(threadIdx.x);
    copy_together(task, tasks[blockIdx.x]);
    for (int i = thread; i < SIZE * 256; i += THREADS)
        block.tables[i / 256][i % 256] = 0;
    __syncthreads();
    using Filter = Quads<Element, ROUNDS>;
    Filter::with_loader(task, task.elements >= Block<SIZE>::ELEMENTS,
                        [&](auto load) { Filter::sample(task, load, block); });
    __syncthreads();
    const int size = lesser<int>(task.elements, Block<SIZE>::ELEMENTS);
#pragma unroll 1
    for (int number = 0; number < SIZE; number++) {
        uint32_t *counts = block.tables[number];
        const GranuleRuns own(block, block.planes[number].bytes, size);
        const int literals = own.end - own.first;
        if (literals) {
#pragma unroll
            for (int i = 0; i < GRANULE; i++)
                atomicAdd(entry_for(own.granule, i, counts), 1);
        }
        const BlockSum<Block<SIZE>::WARPS> sum(literals | own.starts_run << 16,
                                               block.code_sums[number]);
        const uint32_t total = sum.of_warps(Block<SIZE>::WARPS);
        PlaneCode &code = task.codes[number];
        for (int symbol = thread; symbol < 256; symbol += THREADS)
            if (symbol)
                code.entries[symbol] = counts[symbol];
        if (warp_id() != 0)
            continue;
        int nonzero = 0;
        for (int symbol = lane_id(); symbol < 256; symbol += 32)
            nonzero += symbol ? static_cast<int>(counts[symbol]) : 0;
        nonzero = warp_sum(nonzero);
        if (thread == 0)
            choose_runs(code, ROUNDS, size, static_cast<int>(total & 0xffff), nonzero,
                        static_cast<int>(total >> 16));
    }
}

template <int SIZE>
__global__ void __launch_bounds__(32 * CODE_WARPS) build_codes(const TileTask *tasks, int count) {
    auto *workspaces = reinterpret_cast<HuffmanWorkspace *>(shared_memory);
    const int plane = static_cast<int>(blockIdx.x) * CODE_WARPS + warp_id();
    if (plane < count * SIZE)
        build_code(WarpTeam{}, tasks[plane / SIZE].codes[plane % SIZE], workspaces[warp_id()]);
}

template <int SIZE>
DEVICE void load_codes(Block<SIZE> &block, const PlaneCode *codes) {
    for (int number = warp_id(); number < SIZE; number += Block<SIZE>::WARPS) {
        const PlaneCode &code = codes[number];
        const int tree_size = static_cast<int>(code.tree_size);
        if (lane_id() == 0) {
            block.tree_sizes[number] = tree_size;
            block.has_runs[number] = code.has_runs;
            block.uncoded_bits[number] = tree_size ? code.uncoded_bits : 0;
        }
        if (!tree_size)
            continue;
        reinterpret_cast<Granule *>(block.tables[number])[lane_id()] =
            reinterpret_cast<const Granule *>(code.entries)[lane_id()];
        uint8_t *tree = block.planes[number].head + PLANE_HEAD - JUMP_TABLE_BYTES - tree_size;
        for (int i = lane_id(); i < tree_size; i += 32)
            tree[i] = code.tree[i];
    }
}

template <int SKIP, int THREADS>
DEVICE void copy_vectors(Words<4> *to, const uint8_t *from, uint32_t bits, int first, int count) {
#pragma unroll 2
    for (int i = first; i < count; i += THREADS)
        to[i] = shift_down<SKIP, 4>(*reinterpret_cast<const Words<8> *>(from + 16 * i), bits);
}

// THREADS threads copy from shared to global memory. Both ends may have any alignment.
template <int THREADS>
DEVICE void copy_out(uint8_t *to, const uint8_t *aligned, int offset, int size) {
    const int thread = static_cast<int>(threadIdx.x % THREADS);
    const int head = lesser(static_cast<int>(-reinterpret_cast<uintptr_t>(to) % 16), size);
    const int count = (size - head) / 16;
    const int at = thread < 16 ? thread : head + 16 * count + thread - 16;
    if (at < (thread < 16 ? head : size))
        to[at] = aligned[offset + at];
    auto *vectors = reinterpret_cast<Words<4> *>(to + head);
    const int start = offset + head;
    const uint8_t *from = aligned + (start & ~15);
    if (start % 16 < 4)
        copy_vectors<0, THREADS>(vectors, from, 8 * start, thread, count);
    else if (start % 16 < 8)
        copy_vectors<1, THREADS>(vectors, from, 8 * start, thread, count);
    else if (start % 16 < 12)
        copy_vectors<2, THREADS>(vectors, from, 8 * start, thread, count);
    else
        copy_vectors<3, THREADS>(vectors, from, 8 * start, thread, count);
}

// Blocks join their chunk in the order in which they finish; its table of offsets allows that.
template <int SIZE>
DEVICE void store_block(Block<SIZE> &block, uint8_t *chunk, uint32_t number, uint32_t raw_size,
                        TileResult &result) {
    if (threadIdx.x == 0) {
        uint32_t size = 0;
        for (const uint32_t coded : block.coded)
            size += coded & 0xffff;
        const BlockFrame frame(size, raw_size);
        block.place = atomicAdd(&result.chunk_size, frame.total());
        reinterpret_cast<uint32_t *>(chunk + sizeof(chunk_header))[number] = block.place;
        frame.store(chunk + block.place);
    }
    __syncthreads();
    constexpr int TEAMS = lesser(SIZE, Block<SIZE>::WARPS);
    constexpr int TEAM_THREADS = Block<SIZE>::THREADS / TEAMS;
#pragma unroll 1
    for (int plane = static_cast<int>(threadIdx.x / TEAM_THREADS); plane < SIZE; plane += TEAMS) {
        const uint32_t before = warp_sum(lane_id() < plane ? block.coded[lane_id()] & 0xffff : 0);
        copy_out<TEAM_THREADS>(chunk + block.place + BlockFrame::PREFIX + before,
                               reinterpret_cast<uint8_t *>(&block.planes[plane]),
                               static_cast<int>(block.coded[plane] >> 16),
                               static_cast<int>(block.coded[plane] & 0xffff));
    }
}

// In the grid, x is the Blosc2 block and y is the tile.
template <class Element, bool ROUNDS, int SIZE = sizeof(typename Element::Bits)>
__global__ void __launch_bounds__(Block<SIZE>::THREADS, SIZE >= 8 ? 3 : 2)
    encode_blocks(const TileTask *tasks, TileResult *results, const SequenceTables *given_tables) {
    auto &[block, task, tables] = *reinterpret_cast<Workspace<SIZE> *>(shared_memory);
    copy_together(task, tasks[blockIdx.y]);
    copy_together(tables, *given_tables);
    if (threadIdx.x < sizeof block.changes / 4)
        block.changes[threadIdx.x] = 0;
    __syncthreads();
    const uint32_t first = blockIdx.x * Block<SIZE>::ELEMENTS;
    if (first >= task.elements)
        return;
    Quads<Element, ROUNDS>::filter(task, first, block, results[blockIdx.y]);
    load_codes(block, task.codes);
    __syncthreads();
    const int size = lesser<int>(task.elements - first, Block<SIZE>::ELEMENTS);
    bool has_tables = false;
#pragma unroll 1
    for (int plane = 0; plane < SIZE; plane++)
        code_plane(block, plane, size, tables, has_tables);
    __syncthreads();
    store_block(block, task.chunk, blockIdx.x, size * SIZE, results[blockIdx.y]);
}

// Finds only the ranges of contiguous tiles. In the grid, x is a piece of RANGE_BYTES and y is the
// tile.
template <class Element>
__global__ void __launch_bounds__(RANGE_THREADS)
    find_ranges(const TileTask *tasks, TileResult *results) {
    using Bits = typename Element::Bits;
    constexpr int WIDTH = 16 / sizeof(Bits);
    constexpr int IN_FLIGHT = 8;
    struct alignas(16) Vector {
        Bits at[WIDTH];
    };
    const TileTask &task = tasks[blockIdx.y];
    const int thread = static_cast<int>(threadIdx.x);
    const int first = static_cast<int>(blockIdx.x * (RANGE_BYTES / sizeof(Bits)));
    const int count = lesser<int>(task.elements - first, RANGE_BYTES / sizeof(Bits));
    if (count <= 0)
        return;
    const Bits *values = reinterpret_cast<const Bits *>(task.data) + first;
    const int head = lesser<int>(-reinterpret_cast<uintptr_t>(values) % 16 / sizeof(Bits), count);
    const auto *vectors = reinterpret_cast<const Words<4> *>(values + head);
    const int vector_count = (count - head) / WIDTH;
    const RangeRules rules = task.rules;
    KeyRange<Element> range;
    for (int at = thread; at < vector_count; at += IN_FLIGHT * RANGE_THREADS) {
        Words<4> loaded[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            loaded[i] = vectors[lesser(at + i * RANGE_THREADS, vector_count - 1)];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (at + i * RANGE_THREADS < vector_count)
                range.add(bits_as<Vector>(loaded[i]).at, WIDTH, rules);
    }
    if (thread < head)
        range.add(values + thread, 1, rules);
    if (head + vector_count * WIDTH + thread < count)
        range.add(values + head + vector_count * WIDTH + thread, 1, rules);
    publish_range(range, results[blockIdx.y]);
}

// `launch(kernel, grid, threads, shared_bytes, arguments...)` queues one kernel.
template <class Launch>
void launch_group(const TileGroup &group, const SequenceTables *tables, Launch launch) {
    with_coding(group.type, group.codec, [&](auto element, auto rounds) {
        using Element = decltype(element);
        constexpr bool ROUNDS = decltype(rounds)::value;
        constexpr int SIZE = sizeof(typename Element::Bits);
        constexpr int THREADS = Block<SIZE>::THREADS;
        const auto pieces = [&](unsigned elements) {
            return dim3((group.most_elements - 1) / elements + 1, group.count);
        };
        if (group.codec == GSTAGE_CODEC_NONE) {
            launch(find_ranges<Element>, pieces(RANGE_BYTES / SIZE), RANGE_THREADS, 0, group.tasks,
                   group.results);
            return;
        }
        using Sampled = std::conditional_t<ROUNDS, Element, ElementOfSize<SIZE>>;
        launch(sample_tiles<Sampled, ROUNDS>, dim3(group.count), THREADS, sizeof(Workspace<SIZE>),
               group.tasks);
        launch(build_codes<SIZE>, dim3((group.count * SIZE - 1) / CODE_WARPS + 1), 32 * CODE_WARPS,
               CODE_WARPS * sizeof(HuffmanWorkspace), group.tasks, static_cast<int>(group.count));
        launch(encode_blocks<Element, ROUNDS>, pieces(Block<SIZE>::ELEMENTS), THREADS,
               sizeof(Workspace<SIZE>), group.tasks, group.results, tables);
    });
}

} // namespace gstage
