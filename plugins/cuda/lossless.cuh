// The lossless encoder's one pass over the data. A thread block makes a Blosc2 block.
#pragma once

#include "plugins/cuda/sealing.cuh"
#include "plugins/cuda/storing.cuh"

namespace gstage {

// Sets of planes are masks. Every warp has them all, and so needs no memory to find its way.
struct PlaneFacts {
    uint32_t with_runs = 0, sharing_runs = 0, with_codes = 0, nonzero = 0;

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
            Borders::note(coding.borders, planes, size);
        if (lane_id() < SIZE)
            reinterpret_cast<uint8_t *>(coding.set_bits_of + lane_id())[warp_id()] =
                static_cast<uint8_t>(set_bits);
        finish_copies();
        __syncthreads();
        const PlaneCode &own = codes.at[lane_id() % SIZE];
        const Words<2> by_warp = coding.set_bits_of[lane_id() % SIZE];
        const uint32_t seen = by_warp.at[0] | by_warp.at[1];
        PlaneFacts facts;
        facts.nonzero = __ballot_sync(ALL_LANES, seen) & ALL_PLANES;
        facts.with_runs = __ballot_sync(ALL_LANES, own.has_runs);
        facts.sharing_runs = __ballot_sync(ALL_LANES, own.shares_runs);
        facts.with_codes =
            __ballot_sync(ALL_LANES, own.tree_size && !(seen & own.uncoded_bits * 0x01010101));
        return facts;
    }

    // If there are two teams, they take the planes in turn. Those of a team's planes that share
    // their runs have them removed together, and the first codes their sequences. This ends with a
    // barrier.
    DEVICE void code(const PlaneFacts &facts, int size) {
        uint32_t left = facts.worth_coding();
        if constexpr (Team::SIZE < BLOCK_THREADS)
            left = __ballot_sync(ALL_LANES,
                                 left >> lane_id() & 1 &&
                                     __popc(left & low_bits(lane_id())) % 2 == Team::number());
#pragma unroll 1
        while (left) {
            const int first = __ffs(static_cast<int>(left)) - 1;
            const uint32_t alike = (facts.sharing_runs >> first) | 1;
            const uint32_t set =
                facts.with_runs >> first & 1 ? left & (alike & ~(alike + 1)) << first : 1U << first;
            left &= ~set;
            Literals literals = {size, 0};
            if (facts.with_runs >> first & 1)
                literals = remove_runs<Team>(planes, set, size, coding.borders,
                                             coding.run_totals[Team::number()]);
            for_each_plane(set, [&](int plane) {
                const PlaneCode &own = codes.at[plane];
                const bool has_code = facts.with_codes >> plane & 1;
                const int runs = plane == first ? literals.runs : 0;
                if (has_code || runs)
                    code_plane<Team>(planes[plane], {literals.count, runs},
                                     {own.entries, has_code ? static_cast<int>(own.tree_size) : 0},
                                     &sequence_tables, coding.totals[plane], coded[plane]);
                else if (Team::rank() == 0)
                    coded[plane] = CodedPlane::raw(literals.count);
                if (Team::rank() == 0)
                    sequences_from[plane] = static_cast<uint8_t>(first);
            });
        }
        __syncthreads();
    }

    // Blocks join their chunk in the order in which they finish; its table of offsets allows that.
    DEVICE void store(const TileTask &task, const PlaneFacts &facts, int size, TileResult &result,
                      const ChecksumSecret &secret) {
        using Writers = Warps<BLOCK_THREADS / lesser(SIZE, BLOCK_WARPS)>;
        uint8_t *chunk = in_global_memory(task.chunk);
        const int thread = static_cast<int>(threadIdx.x);
        storing.keys.load(secret);
        Placed placed;
        if (warp_id() == BLOCK_WARPS - 1)
            placed = place(facts, size, result);
        else if (thread < BLOCK_WARPS && thread * Filter<SIZE>::PART < size)
            publish_sums(sums[thread], result); // both wait for memory at the same time
        __syncthreads();
        if (warp_id() == BLOCK_WARPS - 1 && lane_id() < SIZE)
            placed.block.store_fields(chunk + placed.start);
        if (thread == BLOCK_THREADS - 33) {
            reinterpret_cast<uint32_t *>(chunk + sizeof(chunk_header))[blockIdx.x] = storing.start;
            storing.frame.store(chunk + storing.start);
        }
#pragma unroll 1
        for (int plane = Writers::number(); plane < SIZE; plane += BLOCK_WARPS) {
            const BlockParts own = parts[plane];
            own.store<Writers>(chunk, planes[plane].words, codes.at[plane].tree, &sequence_tables);
        }
        __syncthreads();
        keep_sums(task, storing.start, storing.start + storing.frame.total(), storing.keys);
    }

  private:
    using Team = Warps<greater(ELEMENTS / SPAN, 4) * 32>; // that codes a plane
    static constexpr uint32_t ALL_PLANES = (1U << SIZE) - 1;
    struct Codes {
        PlaneCode at[SIZE];
    };

    // In each union, the second member takes over when the block is stored.
    Plane<ELEMENTS> planes[SIZE];
    Codes codes;
    SequenceTables sequence_tables;
    MomentSums sums[BLOCK_WARPS];
    union {
        CodedPlane coded[SIZE];
        BlockParts parts[SIZE];
    };
    union {
        struct {
            Words<2> set_bits_of[SIZE]; // each warp's byte is the OR of its part of the plane
            Borders borders[SIZE];
            uint32_t totals[SIZE][Team::COUNT], run_totals[BLOCK_THREADS / Team::SIZE][Team::COUNT];
        } coding;
        struct {
            ChecksumKeys keys;
            uint32_t start; // of the block in its chunk
            BlockFrame frame;
        } storing;
    };
    uint8_t sequences_from[SIZE]; // the plane that has a plane's sequences

    struct Placed {
        ZstdBlock block{Field{0, 0}};
        uint32_t start = 0;
    };

    // One warp takes the block's place in the chunk, with a lane for each plane.
    DEVICE Placed place(const PlaneFacts &facts, int size, TileResult &result) {
        const int plane = lane_id() % SIZE;
        const CodedPlane own =
            facts.worth_coding() >> plane & 1 ? with_sequences(plane) : CodedPlane::raw(size);
        // The first plane with sequences describes their tables.
        const bool has_tables = !(__ballot_sync(ALL_LANES, own.runs) & low_bits(plane));
        const ZstdBlock block = facts.nonzero >> plane & 1
                                    ? ZstdBlock(own, codes.at[plane].tree_size,
                                                has_tables ? sequence_tables.description_size : 0)
                                    : ZstdBlock(zeros_from(plane, facts, size));
        const uint32_t own_size = lane_id() < SIZE ? block.size() : 0;
        const BlockFrame frame(warp_sum(own_size), size * SIZE);
        uint32_t start = lane_id() == 0 ? atomicAdd(&result.chunk_size, frame.total()) : 0;
        const uint32_t within = BlockFrame::PREFIX + warp_scan(own_size) - own_size;
        start = __shfl_sync(ALL_LANES, start, 0);
        __syncwarp();
        if (lane_id() < SIZE)
            parts[plane] = block.parts_at(start + within);
        if (lane_id() == 0) {
            storing.start = start;
            storing.frame = frame;
        }
        return {block, start + within};
    }

    DEVICE CodedPlane with_sequences(int plane) const {
        const int lender = sequences_from[plane];
        CodedPlane own = coded[plane];
        own.runs = coded[lender].runs;
        own.sequence_bytes = coded[lender].sequence_bytes;
        own.sequences_word = static_cast<int16_t>(coded[lender].sequences_word -
                                                  (plane - lender) * (sizeof *planes / 4));
        return own;
    }

    // Consecutive planes of zeros become one RLE block, which the first of them holds.
    static DEVICE Field zeros_from(int plane, const PlaneFacts &facts, int size) {
        const int count = __ffs(static_cast<int>((facts.nonzero | 1U << SIZE) >> plane)) - 1;
        return (facts.nonzero << 1 | 1) >> plane & 1 ? zeros_block(count * size) : Field{0, 0};
    }
};

// An H100 has room for three such thread blocks on each multiprocessor.
static_assert(sizeof(Block<8>) <= 76800);

// In the grid, x is the Blosc2 block and y is the tile.
template <class Element, int SIZE = sizeof(typename Element::Bits)>
__global__ void __launch_bounds__(BLOCK_THREADS, SIZE < 16 ? 3 : 2)
    encode_blocks(const TileTask *__restrict__ tasks, TileResult *results,
                  const SequenceTables *tables, const __grid_constant__ ChecksumSecret secret) {
    auto &block = *reinterpret_cast<Block<SIZE> *>(shared_memory);
    const TileTask &task = tasks[blockIdx.y];
    TileResult &result = results[blockIdx.y];
    const uint32_t first = blockIdx.x * Block<SIZE>::ELEMENTS;
    const bool is_encoded = result.is_encoded;
    const uint32_t elements = elements_after_fetching(task);
    if (first >= elements || is_encoded)
        return;
    const int size = lesser<int>(elements - first, Block<SIZE>::ELEMENTS);
    const PlaneFacts facts = block.template fill<Element>(task, first, size, result, *tables);
    block.code(facts, size);
    block.store(task, facts, size, result, secret);
}

} // namespace gstage
