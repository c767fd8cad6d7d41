// The lossless encoder's one pass over the data. A thread block makes a Blosc2 block.
#pragma once

#include "plugins/cuda/storing.cuh"

namespace gstage {

// Sets of planes are masks. Every warp has them all, and so needs no memory to find its way.
struct PlaneFacts {
    uint32_t with_runs = 0, with_codes = 0, nonzero = 0;

    DEVICE uint32_t worth_coding() const {
        return nonzero & (with_runs | with_codes);
    }
};

template <int SIZE>
class Block {
  public:
    static constexpr int ELEMENTS = block_elements(SIZE);

    // Fills the planes from element `first` on, and gets their codes. It ends with a barrier.
    template <class Element>
    DEVICE PlaneFacts fill(const TileTask &task, uint32_t first, int size, TileResult &result,
                           const SequenceTables &given_tables) {
        start_copying(codes, *reinterpret_cast<const Codes *>(task.codes));
        start_copying(sequence_tables, given_tables);
        const bool has_runs = in_global_memory(task.codes)[lane_id() % SIZE].has_runs;
        const uint32_t start = first + warp_id() * Filter<SIZE>::PART;
        const uint32_t set_bits =
            start < task.elements
                ? Filter<SIZE>::template fill<Element>(task, start, planes, result, sums[warp_id()])
                : 0;
        if (__any_sync(ALL_LANES, has_runs))
            Borders::note(borders, planes, size);
        if (lane_id() < SIZE)
            reinterpret_cast<uint8_t *>(set_bits_of + lane_id())[warp_id()] =
                static_cast<uint8_t>(set_bits);
        finish_copies();
        __syncthreads();
        const PlaneCode &own = codes.at[lane_id() % SIZE];
        const Words<2> by_warp = set_bits_of[lane_id() % SIZE];
        const uint32_t seen = by_warp.at[0] | by_warp.at[1];
        PlaneFacts facts;
        facts.nonzero = __ballot_sync(ALL_LANES, seen) & ALL_PLANES;
        facts.with_runs = __ballot_sync(ALL_LANES, own.has_runs);
        facts.with_codes =
            __ballot_sync(ALL_LANES, own.tree_size && !(seen & own.uncoded_bits * 0x01010101));
        return facts;
    }

    // If there are two teams, they take the planes in turn. This ends with a barrier.
    DEVICE void code(const PlaneFacts &facts, int size) {
        constexpr int TEAMS = BLOCK_THREADS / Team::SIZE;
        uint32_t left = facts.worth_coding();
        if (Team::number())
            left &= left - 1;
#pragma unroll 1
        while (left) {
            const int plane = __ffs(static_cast<int>(left)) - 1;
            for (int i = 0; i < TEAMS; i++)
                left &= left - 1;
            const PlaneCode &own = codes.at[plane];
            Literals literals = {size, 0};
            if (facts.with_runs >> plane & 1)
                literals = remove_runs<Team>(planes[plane], size, borders[plane],
                                             run_totals[Team::number()]);
            code_plane<Team>(
                planes[plane], literals,
                {own.entries, facts.with_codes >> plane & 1 ? static_cast<int>(own.tree_size) : 0},
                &sequence_tables, totals[plane], coded[plane]);
        }
        __syncthreads();
    }

    // Blocks join their chunk in the order in which they finish; its table of offsets allows that.
    // For the last of the tile's `blocks` this returns the size of the chunk, and else 0.
    DEVICE uint32_t store(const TileTask &task, const PlaneFacts &facts, int size, uint32_t blocks,
                          TileResult &result) {
        using Writers = Warps<BLOCK_THREADS / lesser(SIZE, BLOCK_WARPS)>;
        uint8_t *chunk = in_global_memory(task.chunk);
        if (warp_id() == BLOCK_WARPS - 1)
            place(chunk, facts, size, blocks, result);
        else if (threadIdx.x < BLOCK_WARPS &&
                 static_cast<int>(threadIdx.x) * Filter<SIZE>::PART < size)
            publish_sums(sums[threadIdx.x], result); // both wait for memory at the same time
        __syncthreads();
#pragma unroll 1
        for (int plane = Writers::number(); plane < SIZE; plane += BLOCK_WARPS) {
            const BlockParts own = parts[plane];
            own.store<Writers>(chunk, planes[plane].words, codes.at[plane].tree, &sequence_tables);
        }
        return chunk_size;
    }

  private:
    using Team = Warps<greater(ELEMENTS / SPAN, 4) * 32>; // that codes a plane
    static constexpr uint32_t ALL_PLANES = (1U << SIZE) - 1;
    struct Codes {
        PlaneCode at[SIZE];
    };

    Plane<ELEMENTS> planes[SIZE];
    Codes codes;
    union { // a lane turns its plane's first into the second
        CodedPlane coded[SIZE];
        BlockParts parts[SIZE];
    };
    MomentSums sums[BLOCK_WARPS];
    SequenceTables sequence_tables;
    uint32_t totals[SIZE][Team::COUNT], run_totals[BLOCK_THREADS / Team::SIZE][Team::COUNT];
    union {
        Words<2> set_bits_of[SIZE]; // at first: each warp's byte is the OR of its part of the plane
        uint32_t chunk_size;        // at last: what `store` returns
    };
    Borders borders[SIZE];

    // One warp takes the block's place in the chunk, with a lane for each plane, and writes what
    // goes between the parts.
    DEVICE void place(uint8_t *chunk, const PlaneFacts &facts, int size, uint32_t blocks,
                      TileResult &result) {
        const int plane = lane_id() % SIZE;
        const uint32_t with_sequences =
            __ballot_sync(ALL_LANES, facts.worth_coding() >> plane & 1 && coded[plane].runs);
        const ZstdBlock block = zstd_block(plane, facts, size, with_sequences);
        const uint32_t own_size = lane_id() < SIZE ? block.size() : 0;
        const BlockFrame frame(warp_sum(own_size), size * SIZE);
        unsigned long long earlier = 0; // blocks << 32 | their end
        if (lane_id() == 0)
            earlier = atomicAdd(reinterpret_cast<unsigned long long *>(&result.chunk_size),
                                1ULL << 32 | frame.total());
        const uint32_t within = BlockFrame::PREFIX + warp_scan(own_size) - own_size;
        const uint32_t start = __shfl_sync(ALL_LANES, static_cast<uint32_t>(earlier), 0);
        __syncwarp();
        if (lane_id() >= SIZE)
            return;
        parts[plane] = block.parts_at(start + within);
        block.store_fields(chunk + start + within);
        if (lane_id() != 0)
            return;
        chunk_size = earlier >> 32 == blocks - 1 ? start + frame.total() : 0;
        reinterpret_cast<uint32_t *>(chunk + sizeof(chunk_header))[blockIdx.x] = start;
        frame.store(chunk + start);
    }

    // Consecutive planes of zeros become one RLE block, which the first of them holds. The first
    // plane with sequences describes their tables.
    DEVICE ZstdBlock zstd_block(int plane, const PlaneFacts &facts, int size,
                                uint32_t with_sequences) const {
        if (!(facts.nonzero >> plane & 1)) {
            const int count = __ffs(static_cast<int>((facts.nonzero | 1U << SIZE) >> plane)) - 1;
            const bool is_first = (facts.nonzero << 1 | 1) >> plane & 1;
            return ZstdBlock(is_first ? zeros_block(count * size) : Field{0, 0});
        }
        return {facts.worth_coding() >> plane & 1 ? coded[plane] : CodedPlane::raw(size),
                codes.at[plane].tree_size,
                with_sequences & low_bits(plane) ? 0 : sequence_tables.description_size};
    }
};

// An H100 has room for three such thread blocks on each multiprocessor.
static_assert(sizeof(Block<8>) <= 76800);

// Adds 1, once the whole GPU can see what this thread has stored or seen. __threadfence() would
// also empty the first-level cache, which other thread blocks are using.
DEVICE void count_after_stores(uint32_t &counter) {
#ifdef __CUDA_ARCH__
    asm volatile("red.release.gpu.add.u32 [%0], 1;" ::"l"(&counter) : "memory");
#else
    counter++;
#endif
}

// In the grid, x is the Blosc2 block and y is the tile. The block that is placed last finishes the
// chunk, while that is still in the cache. It waits only for blocks that have got their places, and
// so are running.
template <class Element, int SIZE = sizeof(typename Element::Bits)>
__global__ void __launch_bounds__(BLOCK_THREADS, SIZE < 16 ? 3 : 2)
    encode_blocks(const TileTask *__restrict__ tasks, TileResult *results,
                  const SequenceTables *tables, const __grid_constant__ ChecksumSecret secret) {
    constexpr int ELEMENTS = Block<SIZE>::ELEMENTS;
    static_assert(sizeof(Block<SIZE>) >= sizeof(Checksummer<BLOCK_THREADS>));
    auto &block = *reinterpret_cast<Block<SIZE> *>(shared_memory);
    const TileTask &task = tasks[blockIdx.y];
    TileResult &result = results[blockIdx.y];
    const uint32_t elements = task.elements;
    const uint32_t first = blockIdx.x * ELEMENTS;
    if ((first >= elements) | result.has_checksum) // the tile may have a bounded chunk
        return;
    const int size = lesser<int>(elements - first, ELEMENTS);
    const uint32_t blocks = (elements - 1) / ELEMENTS + 1;
    const PlaneFacts facts = block.template fill<Element>(task, first, size, result, *tables);
    block.code(facts, size);
    const uint32_t chunk_size = block.store(task, facts, size, blocks, result);
    __syncwarp();
    if (lane_id() == 0)
        count_after_stores(result.finished_warps);
    if (!chunk_size)
        return;
    __syncthreads();
    if (threadIdx.x == 0) {
        while (*static_cast<volatile uint32_t *>(&result.finished_warps) < blocks * BLOCK_WARPS) {
        }
        __threadfence();
        *reinterpret_cast<chunk_header *>(task.chunk) =
            chunk_header_planes(elements * SIZE, SIZE, ELEMENTS * SIZE, chunk_size);
    }
    const uint32_t rival_size = result.rival_size;
    const bool rival_wins = rival_size && rival_size < chunk_size;
    __syncthreads();
    if (rival_wins)
        copy_chunk(task.chunk, task.payload, rival_size);
    if (threadIdx.x == 0 && rival_wins)
        result.chunk_size = rival_size;
    else if (threadIdx.x == 0)
        result.payload_size = 0;
    seal_chunk(task.chunk, rival_wins ? rival_size : chunk_size, result, secret);
}

} // namespace gstage
