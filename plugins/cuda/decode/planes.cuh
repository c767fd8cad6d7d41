// The second pass for lossless and uncompressed tiles: puts the runs back into a block's byte
// planes, undoes the two filters, and stores the wanted elements.
#pragma once

#include "plugins/cuda/decode/task.cuh"

namespace gstage::decode {

constexpr int PLANE_WARPS = 8;
constexpr int PLANE_THREADS = 32 * PLANE_WARPS;

struct PlaneWorkspace {
    Words<4> elements[PLANE_WARPS][128]; // through which a warp's stores become consecutive
    PlaneSource sources[16];
    uint32_t totals[2][8][PLANE_WARPS];
    Task task;
};

// Values as they lie in global memory.
template <int SIZE>
struct PlainValues {
    const uint8_t *first;

    template <class Unit>
    DEVICE Unit load(int i) const {
        return *reinterpret_cast<const Unit *>(first + i * SIZE);
    }
};

// A warp's elements in shared memory. Their order keeps the banks from conflicting, both when each
// lane writes four vectors in a row and when consecutive lanes read.
template <int SIZE>
struct WarpElements {
    Words<4> *vectors;

    DEVICE uint8_t *byte(int at) const {
        return reinterpret_cast<uint8_t *>(vectors) + (at ^ (at >> 3 & 0x30));
    }
    template <class Unit>
    DEVICE Unit load(int i) const {
        return *reinterpret_cast<const Unit *>(byte(i * SIZE));
    }
};

// A thread makes up to 64 bytes of consecutive elements at a time, from WORDS words of each plane.
template <int SIZE>
class PlaneJoiner {
  public:
    static DEVICE void copy_block(const Task &task, uint32_t block) {
        const uint32_t first = block * block_elements(SIZE);
        const uint8_t *values =
            in_global(task.chunk) + (task.form == GPU_TILE_STORED ? sizeof(chunk_header) : 0);
        task.placement.store<SIZE, PLANE_THREADS, block_elements(SIZE) / PLANE_THREADS>(
            PlainValues<SIZE>{values + first * SIZE}, first,
            static_cast<int>(task.elements_in(block)));
    }

    static DEVICE bool join_block(PlaneWorkspace &work, uint32_t block) {
        const Task &task = work.task;
        if (threadIdx.x < SIZE)
            work.sources[threadIdx.x] = task.sources_of(block)[threadIdx.x];
        __syncthreads();
        const int size = static_cast<int>(task.elements_in(block));
        const WarpElements<SIZE> elements = {work.elements[warp_id()]};
        uint32_t carries[PAIRS] = {};
        for (int step = 0; step * STEP < size; step++) {
            const int position = step * STEP + static_cast<int>(threadIdx.x) * EACH;
            Part parts[SIZE];
#pragma unroll
            for (int plane = 0; plane < SIZE; plane++)
                parts[plane] = load(task, work.sources[plane], lesser(position, size - 1));
            uint32_t before[PAIRS];
            sum_earlier(parts, work.totals[step % 2], carries, before);
            unfilter(parts, before, elements);
            __syncwarp();
            const int first = step * STEP + warp_id() * 32 * EACH;
            task.placement.store<SIZE, 32, EACH>(elements, block * block_elements(SIZE) + first,
                                                 lesser(size - first, 32 * EACH));
        }
        return runs_are_zeros(work);
    }

  private:
    static constexpr int EACH = lesser(16, 64 / SIZE);
    static constexpr int WORDS = EACH / 4;
    static constexpr int STEP = EACH * PLANE_THREADS;
    static constexpr int PAIRS = (SIZE + 1) / 2; // the sums of two planes share a word
    static constexpr uint32_t PAIR_BYTES = 0x00ff00ff;
    using Part = Words<WORDS>;

    static DEVICE const uint32_t *segments_of(const Task &task, const PlaneSource &source) {
        return reinterpret_cast<const uint32_t *>(in_global(task.scratch) + source.segments_at);
    }

    // In Zstandard, a run repeats the literal before it.
    static DEVICE bool runs_are_zeros(const PlaneWorkspace &work) {
        uint32_t repeated = 0;
#pragma unroll 1
        for (const PlaneSource *source = work.sources; source < work.sources + SIZE; source++)
            for (uint32_t run = threadIdx.x; run < source->runs; run += PLANE_THREADS)
                repeated |=
                    source->literals[(segments_of(work.task, *source)[run + 1] & 0xffff) - 1];
        return !repeated;
    }

    static DEVICE Part load(const Task &task, const PlaneSource &source, int position) {
        if (!source.literals)
            return {};
        position &= -EACH;
        if (source.runs)
            return load_with_runs(source, segments_of(task, source), position);
        if constexpr (WORDS == 4) {
            const int skew = static_cast<int>(reinterpret_cast<uintptr_t>(source.literals) % 16);
            return load_unaligned<4>(in_global(source.literals) - skew, skew + position);
        } else {
            return words_at<WORDS>(in_global(source.literals) + position);
        }
    }

    // A run is longer than a thread's part, so the part has literals of one segment at most.
    static DEVICE Part load_with_runs(const PlaneSource &source, const uint32_t *segments,
                                      int position) {
        static_assert(MIN_RUN >= EACH);
        const uint32_t past = (position + EACH) << 16;
        uint32_t number = 0;
        for (uint32_t step = 1U << floor_log2(source.runs); step; step /= 2)
            if (const uint32_t later = lesser(number + step, source.runs); segments[later] < past)
                number = later;
        const int before = static_cast<int>(segments[number] & 0xffff);
        const int start = static_cast<int>(segments[number] >> 16) - position;
        const int end = start + static_cast<int>(segments[number + 1] & 0xffff) - before;
        if (end <= greater(start, 0))
            return {};
        Part part = words_at<WORDS>(in_global(source.literals) + before - start);
#pragma unroll
        for (int i = 0; i < WORDS; i++)
            part.at[i] &= low_bytes(end - 4 * i) & ~low_bytes(start - 4 * i);
        return part;
    }

    static DEVICE uint32_t low_bytes(int count) {
        return __funnelshift_lc(~0U, 0, greater(8 * count, 0));
    }

    // Finds for each plane the sum of all its bytes before this thread's. Has one barrier.
    static DEVICE void sum_earlier(const Part (&parts)[SIZE], uint32_t (&totals)[8][PLANE_WARPS],
                                   uint32_t (&carries)[PAIRS], uint32_t (&before)[PAIRS]) {
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++) {
            uint32_t sums[2] = {};
#pragma unroll
            for (int i = 0; i < lesser(SIZE, 2) * WORDS; i++)
                sums[i / WORDS] =
                    __dp4a(parts[2 * pair + i / WORDS].at[i % WORDS], 0x01010101U, sums[i / WORDS]);
            const uint32_t own = __byte_perm(sums[0], sums[1], 0x3430);
            before[pair] = warp_prefix_sum(own);
            if (lane_id() == 31)
                totals[pair][warp_id()] = before[pair] & PAIR_BYTES;
            before[pair] -= own;
        }
        __syncthreads();
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++) {
            const uint32_t total = lane_id() < PLANE_WARPS ? totals[pair][lane_id()] : 0;
            before[pair] += carries[pair] + warp_sum(lane_id() < warp_id() ? total : 0);
            carries[pair] = (carries[pair] + warp_sum(total)) & PAIR_BYTES;
        }
    }

    // Only the low byte of each sum counts.
    static DEVICE void unfilter(const Part (&parts)[SIZE], const uint32_t (&before)[PAIRS],
                                WarpElements<SIZE> to) {
        uint32_t bytes[EACH * SIZE];
#pragma unroll
        for (int plane = 0; plane < SIZE; plane++) {
            uint32_t sum = before[plane / 2] >> 16 * (plane % 2);
#pragma unroll
            for (int i = 0; i < EACH; i++) {
                bytes[i * SIZE + plane] =
                    __dp4a(parts[plane].at[i / 4], 0x01010101U >> 8 * (3 - i % 4), sum);
                sum = i % 4 == 3 ? bytes[i * SIZE + plane] : sum;
            }
        }
#pragma unroll
        for (int at = 0; at < EACH * SIZE; at += 16) {
            Words<4> vector;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const uint32_t *four = bytes + at + 4 * i;
                vector.at[i] = __byte_perm(__byte_perm(four[0], four[1], 0x0040),
                                           __byte_perm(four[2], four[3], 0x0040), 0x5410);
            }
            *reinterpret_cast<Words<4> *>(to.byte(lane_id() * EACH * SIZE + at)) = vector;
        }
    }
};

// In the grid, x counts from the first block with wanted elements, and y is the tile. Tiles with
// another element size are left to another launch.
template <int SIZE>
__global__ void __launch_bounds__(PLANE_THREADS, 4) join_planes(Wave *wave) {
    PlaneWorkspace &work = *reinterpret_cast<PlaneWorkspace *>(shared_memory);
    const Task &given = wave->tasks()[blockIdx.y];
    const uint32_t block = given.first_block + blockIdx.x;
    if (given.element_size != SIZE || block >= given.end_block ||
        !load_task<PLANE_THREADS>(work.task, wave, blockIdx.y))
        return;
    if (work.task.form != GPU_TILE_PLANES)
        PlaneJoiner<SIZE>::copy_block(work.task, block);
    else if (!PlaneJoiner<SIZE>::join_block(work, block))
        wave->declined[blockIdx.y] = 1;
}

} // namespace gstage::decode
