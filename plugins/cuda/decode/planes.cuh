// The second pass for lossless and uncompressed tiles: puts the runs back into a block's byte
// planes, undoes the two filters, and stores the wanted elements.
#pragma once

#include "plugins/cuda/decode/task.cuh"

namespace gstage::decode {

constexpr int PLANE_WARPS = 8;
constexpr int PLANE_THREADS = 32 * PLANE_WARPS;

// A plane is cut into 1,024 parts, one for each thread and step. This is about 32 of them.
struct alignas(8) SegmentMarks {
    uint32_t starts;  // a bit for each part in which a segment starts after a run
    uint32_t earlier; // such starts before these parts
};

struct PlaneWorkspace {
    Words<4> elements[PLANE_WARPS][128]; // through which a warp's stores become consecutive
    PlaneSource sources[16];
    SegmentMarks marks[16][32];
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
        const uint8_t *values = in_global_memory(task.chunk) +
                                (task.form == GPU_TILE_STORED ? sizeof(chunk_header) : 0);
        task.placement.store<SIZE, PLANE_THREADS, block_elements(SIZE) / PLANE_THREADS>(
            PlainValues<SIZE>{values + first * SIZE}, first,
            static_cast<int>(task.elements_in(block)));
    }

    static DEVICE bool join_block(PlaneWorkspace &work, uint32_t block) {
        const Task &task = work.task;
        if (threadIdx.x < SIZE)
            work.sources[threadIdx.x] = task.sources_of(block)[threadIdx.x];
        const int size = static_cast<int>(task.elements_in(block));
        const bool repeats_zeros = mark_segments(work, size);
        const WarpElements<SIZE> elements = {work.elements[warp_id()]};
        uint32_t carries[PAIRS] = {};
        for (int step = 0; step * STEP < size; step++) {
            const int position = step * STEP + static_cast<int>(threadIdx.x) * EACH;
            Part parts[SIZE];
            load_parts(work, lesser(position, size - 1) & -EACH, parts);
            uint32_t before[PAIRS];
            sum_earlier(parts, work.totals[step % 2], carries, before);
            unfilter(parts, before, elements);
            __syncwarp();
            const int first = step * STEP + warp_id() * 32 * EACH;
            task.placement.store<SIZE, 32, EACH>(elements, block * block_elements(SIZE) + first,
                                                 lesser(size - first, 32 * EACH));
        }
        return repeats_zeros;
    }

  private:
    static constexpr int EACH = lesser(16, 64 / SIZE);
    static constexpr int WORDS = EACH / 4;
    static constexpr int STEP = EACH * PLANE_THREADS;
    static constexpr int PAIRS = (SIZE + 1) / 2; // the sums of two planes share a word
    static constexpr uint32_t PAIR_BYTES = 0x00ff00ff;
    using Part = Words<WORDS>;

    static DEVICE const uint32_t *segments_of(const Task &task, const PlaneSource &source) {
        return reinterpret_cast<const uint32_t *>(in_global_memory(task.scratch) +
                                                  source.segments_at);
    }

    // Has barriers, the first of which lets all threads see the sources. In Zstandard, a run
    // repeats the literal before it. This returns false if it finds one that is not 0.
    static DEVICE bool mark_segments(PlaneWorkspace &work, int size) {
        static_assert(block_elements(SIZE) == 1024 * EACH && MIN_RUN >= EACH);
        for (int plane = warp_id(); plane < SIZE; plane += PLANE_WARPS)
            work.marks[plane][lane_id()] = {};
        if (!__syncthreads_or(threadIdx.x < SIZE && work.sources[threadIdx.x].runs))
            return true;
        constexpr int TEAM = PLANE_THREADS / SIZE;
        const PlaneSource &source = work.sources[threadIdx.x / TEAM];
        uint32_t repeated = 0;
#pragma unroll 4
        for (uint32_t run = threadIdx.x % TEAM; run < source.runs; run += TEAM) {
            const uint32_t segment = segments_of(work.task, source)[run + 1];
            const uint32_t part = (segment >> 16) / EACH;
            repeated |= in_global_memory(source.literals)[(segment & 0xffff) - 1];
            if (static_cast<int>(segment >> 16) < size)
                atomicOr(&work.marks[threadIdx.x / TEAM][part / 32].starts, 1U << part % 32);
        }
        __syncthreads();
        for (int plane = warp_id(); plane < SIZE; plane += PLANE_WARPS) {
            SegmentMarks &marks = work.marks[plane][lane_id()];
            marks.earlier = warp_scan(__popc(marks.starts)) - __popc(marks.starts);
        }
        __syncthreads();
        return !repeated;
    }

    // A run is longer than a part, so a part has literals of one segment at most. Each stage goes
    // through several planes before the next begins, so that their loads overlap.
    static DEVICE void load_parts(const PlaneWorkspace &work, int position, Part (&parts)[SIZE]) {
        constexpr int AT_ONCE = lesser(SIZE, 4);
        const uint32_t number = position / EACH;
#pragma unroll
        for (int first = 0; first < SIZE; first += AT_ONCE) {
            const PlaneSource *sources = work.sources + first;
            uint32_t bounds[AT_ONCE][2] = {};
#pragma unroll
            for (int k = 0; k < AT_ONCE; k++) {
                if (!sources[k].runs)
                    continue;
                const SegmentMarks marks = work.marks[first + k][number / 32];
                const uint32_t *segment = segments_of(work.task, sources[k]) + marks.earlier +
                                          __popc(marks.starts << (31 - number % 32));
                bounds[k][0] = segment[0];
                bounds[k][1] = segment[1];
            }
            int starts[AT_ONCE]; // of the literals, from the part's own start
            int ends[AT_ONCE];
            UnalignedWords<WORDS> loaded[AT_ONCE] = {};
#pragma unroll
            for (int k = 0; k < AT_ONCE; k++) {
                const int before = static_cast<int>(bounds[k][0] & 0xffff);
                starts[k] = static_cast<int>(bounds[k][0] >> 16) - position;
                ends[k] = sources[k].runs
                              ? starts[k] + static_cast<int>(bounds[k][1] & 0xffff) - before
                              : EACH;
                if (sources[k].literals && ends[k] > 0)
                    loaded[k].load(in_global_memory(sources[k].literals) + (before - starts[k]));
            }
#pragma unroll
            for (int k = 0; k < AT_ONCE; k++) {
                Part &part = parts[first + k] = loaded[k].get();
                if (!sources[k].runs)
                    continue;
#pragma unroll
                for (int i = 0; i < WORDS; i++)
                    part.at[i] &= low_bytes(ends[k] - 4 * i) & ~low_bytes(starts[k] - 4 * i);
            }
        }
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
            before[pair] = warp_scan(own);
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
