// The bounded codec's kernels that turn a payload into a chunk. A thread block has one tile.
#pragma once

#include "plugins/cuda/planning.cuh"
#include "plugins/cuda/sealing.cuh"
#include "plugins/cuda/storing.cuh"

namespace gstage {

// A tile whose header is not valid has to be lossless.
template <class Number>
DEVICE bool has_payload(const bounded_header &header, const TileTask &task) {
    return header.step > 0 &&
           bounded_header_is_valid(&header, task.shape.numbers * sizeof(typename Number::Bits));
}

// A thread's share of a stretch of a stream.
template <int THREADS>
struct Units {
    static constexpr int COUNT = 8;
    static constexpr uint32_t BYTES = 8 * COUNT * THREADS;
    uint64_t at[COUNT];

    static DEVICE uint32_t number(int i) {
        return threadIdx.x + i * THREADS;
    }
    // Loads the units that begin before byte `size`, from byte `done` on.
    DEVICE Units(StreamPlace place, uint32_t done, uint32_t size) {
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            at[i] = done + 8 * number(i) < size ? place[done / 8 + number(i)] : 0;
        prefetch_from(place, done + BYTES, size);
    }
    static DEVICE void prefetch_from(StreamPlace place, uint32_t done, uint32_t size) {
        if (done + 64 * threadIdx.x < size)
            prefetch(&place[done / 8 + 8 * threadIdx.x]);
    }
};

constexpr int COUNT_THREADS = 32 * SAMPLE_WARPS;

DEVICE void count_stream(StreamPlace place, uint32_t size, uint32_t *counts) {
    using Loaded = Units<COUNT_THREADS>;
    const uint32_t whole = size / 8 * 8;
#pragma unroll 1
    for (uint32_t done = 0; done < whole; done += Loaded::BYTES) {
        const Loaded units(place, done, whole);
#pragma unroll
        for (int i = 0; i < Loaded::COUNT; i++) {
            if (done + 8 * Loaded::number(i) >= whole)
                break;
            count_bytes(static_cast<uint32_t>(units.at[i]), counts);
            count_bytes(static_cast<uint32_t>(units.at[i] >> 32), counts);
        }
    }
    if (whole + threadIdx.x < size)
        atomicAdd(counts + (place[whole / 8] >> 8 * threadIdx.x & 255), 1);
}

template <class Number>
constexpr int CODED_STREAMS =
    BOUNDED_STREAM_WIDE - BOUNDED_STREAM_CLASSES + sizeof(typename Number::Integer);

template <class Number>
struct StreamCodes {
    PlaneCode codes[CODED_STREAMS<Number>];
    HuffmanWorkspace workspaces[SAMPLE_WARPS];
};

// Counts the bytes of each stream, and builds their codes.
template <class Number>
__global__ void __launch_bounds__(COUNT_THREADS, 8)
    build_stream_codes(const TileTask *__restrict__ tasks) {
    auto &[codes, workspaces] = *reinterpret_cast<StreamCodes<Number> *>(shared_memory);
    const TileTask &task = tasks[blockIdx.x];
    const PayloadRoom room = room_of<Number>(task);
    const bounded_header &header = room.plan().header;
    if (!has_payload<Number>(header, task))
        return;
    const int streams = BOUNDED_STREAM_WIDE + header.wide_planes - BOUNDED_STREAM_CLASSES;
    const auto size_of = [&](int i) {
        return bounded_stream_size(&header, task.shape.numbers, BOUNDED_STREAM_CLASSES + i);
    };
#pragma unroll 1
    for (int i = 0; i < streams; i++) {
        Units<COUNT_THREADS>::prefetch_from(room.stream(BOUNDED_STREAM_CLASSES + i), 0, size_of(i));
        reinterpret_cast<Words<2> *>(codes[i].entries)[threadIdx.x] = {};
    }
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < streams; i++)
        count_stream(room.stream(BOUNDED_STREAM_CLASSES + i), size_of(i), codes[i].entries);
    __syncthreads();
#pragma unroll 1
    for (int i = first_share(); i < streams; i += SAMPLE_WARPS) {
        build_code(WarpTeam{}, codes[i], workspaces[warp_id()], true);
        copy_code(room.code(BOUNDED_STREAM_CLASSES + i), codes[i]);
    }
}

// Lies in shared memory, and codes one piece at a time.
class PieceCoder {
  public:
    // Writes the pieces of one stream from byte `at` of the chunk on, and returns their end.
    DEVICE uint32_t store_stream(uint8_t *chunk, uint32_t at, StreamPlace place, uint32_t size,
                                 const PlaneCode &given_code) {
        if (!size)
            return at;
        __syncthreads();
        start_copying(code, given_code);
        bool has_tree = false;
#pragma unroll 1
        for (uint32_t done = 0; done < size; done += BOUNDED_PIECE) {
            const int count = static_cast<int>(lesser<uint32_t>(size - done, BOUNDED_PIECE));
            const uint32_t repeated = static_cast<uint8_t>(place[done / 8]);
            const bool varies = load_piece(Loaded(place, done, size), count, repeated);
            ZstdBlock block(Field{repeated << 24 | count << 3 | Piece::REPEATED << 1, 32});
            if (varies) {
                code_plane<Team>(piece, {count, 0},
                                 {code.entries, static_cast<int>(code.tree_size)}, nullptr, totals,
                                 coded);
                __syncthreads();
                block = ZstdBlock(coded, has_tree ? 0 : code.tree_size, 0);
                has_tree |= coded.streams[0] != 0;
            }
            const BlockParts parts = block.parts_at(at);
            parts.store<Team>(chunk, piece.words, code.tree, nullptr);
            if (threadIdx.x == BLOCK_THREADS - 1)
                block.store_fields(chunk + at);
            at += block.size();
        }
        return at;
    }

  private:
    using Team = Warps<BLOCK_THREADS>;
    using Loaded = Units<BLOCK_THREADS>;
    static_assert(Loaded::BYTES == BOUNDED_PIECE);

    PlaneCode code;
    Plane<BOUNDED_PIECE> piece;
    CodedPlane coded;
    uint32_t totals[BLOCK_WARPS];

    // Returns whether any byte differs from `byte`. There are barriers on both sides of the stores.
    DEVICE bool load_piece(const Loaded &units, int count, uint32_t byte) {
        __syncthreads();
        uint32_t differences = 0;
#pragma unroll
        for (int i = 0; i < Loaded::COUNT; i++) {
            const int valid = count - 8 * static_cast<int>(Loaded::number(i));
            if (valid <= 0)
                break;
            reinterpret_cast<uint64_t *>(piece.words)[Loaded::number(i)] = units.at[i];
            const uint64_t others = units.at[i] ^ byte * uint64_t{0x0101010101010101};
            const uint64_t counted = others << 8 * greater(8 - valid, 0);
            differences |= static_cast<uint32_t>(counted) | static_cast<uint32_t>(counted >> 32);
        }
        finish_copies();
        return __syncthreads_or(differences);
    }
};

// Writes a stream of `count` items as raw pieces, from byte `at` on, and returns their end.
template <class Item>
DEVICE uint32_t store_raw_stream(uint8_t *chunk, uint32_t at, uint32_t count, Item item) {
    constexpr uint32_t SIZE = sizeof item(0);
    const uint32_t size = count * SIZE;
#pragma unroll 1
    for (uint32_t done = threadIdx.x * SIZE; done < size; done += BLOCK_THREADS * SIZE) {
        uint8_t *to = chunk + at + done + 3 * (done / BOUNDED_PIECE + 1);
        if (done % BOUNDED_PIECE == 0)
            block_header(lesser<uint32_t>(size - done, BOUNDED_PIECE), false, false).store(to - 3);
        Field{item(done / SIZE), 8 * SIZE}.store(to);
    }
    return at + size + 3 * ((size + BOUNDED_PIECE - 1) / BOUNDED_PIECE);
}

// Whether a bounded chunk of this size is smaller than the lossless one, by a safe margin.
DEVICE bool beats_lossless(uint32_t size, const TileTask &task, uint32_t element_size,
                           const TileResult &result) {
    // Each block has its offset, its frame, and a Zstandard block of four bytes at least.
    const uint32_t blocks = (task.elements - 1) / block_elements(element_size) + 1;
    const uint32_t framing = sizeof(chunk_header) + blocks * (4 + BlockFrame(4, 0).total());
    return size < framing + result.lossless_size / 4 * 3;
}

struct PayloadMemory {
    PieceCoder coder;
    bounded_header header;
};

// A tile that is not encoded after this is left to the lossless kernels. If it has a bounded chunk,
// that waits as the rival of the lossless one.
template <class Number>
__global__ void __launch_bounds__(BLOCK_THREADS, 3)
    code_payloads(const TileTask *__restrict__ tasks, TileResult *results) {
    PieceCoder &coder = reinterpret_cast<PayloadMemory *>(shared_memory)->coder;
    bounded_header &header = reinterpret_cast<PayloadMemory *>(shared_memory)->header;
    auto *header_bytes = reinterpret_cast<uint8_t *>(&header);
    const TileTask &task = tasks[blockIdx.x];
    TileResult &result = results[blockIdx.x];
    const PayloadRoom room = room_of<Number>(task);
    const uint32_t numbers = task.shape.numbers;
    if (threadIdx.x < sizeof header)
        header_bytes[threadIdx.x] = reinterpret_cast<uint8_t *>(&room.plan().header)[threadIdx.x];
    __syncthreads();
    if (!has_payload<Number>(header, task)) {
        if (threadIdx.x == 0)
            result.start_over();
        return;
    }
    uint8_t *chunk = in_global_memory(task.chunk);
    uint32_t at = store_raw_stream(chunk, BoundedFrame::PIECES_AT, sizeof header,
                                   [&](uint32_t i) { return header_bytes[i]; });
    const auto size_of = [&](int stream) { return bounded_stream_size(&header, numbers, stream); };
    const int end = BOUNDED_STREAM_WIDE + header.wide_planes;
#pragma unroll 1
    for (int stream = BOUNDED_STREAM_CLASSES; stream < end; stream++) {
        if (stream + 1 < end)
            Units<BLOCK_THREADS>::prefetch_from(room.stream(stream + 1), 0, size_of(stream + 1));
        at = coder.store_stream(chunk, at, room.stream(stream), size_of(stream), room.code(stream));
    }
    const uint32_t *positions = room.positions();
    at = store_raw_stream(chunk, at, header.exceptions, [&](uint32_t i) { return positions[i]; });
    at = store_raw_stream(chunk, at, header.exceptions,
                          [&](uint32_t i) { return load_number<Number>(task, positions[i]); });
    const BoundedFrame frame(at - BoundedFrame::PIECES_AT,
                             bounded_stream_start(&header, numbers, BOUNDED_STREAMS));
    const bool stands = beats_lossless(frame.chunk_size(), task,
                                       sizeof(typename Number::Bits) * task.shape.parts, result);
    if (threadIdx.x == 0) {
        frame.store(chunk);
        result.payload_size = frame.payload_size;
        result.is_encoded = stands;
        (stands ? result.chunk_size : result.rival_size) = frame.chunk_size();
        if (!stands)
            result.start_over();
    }
    if (stands)
        return;
    __syncthreads();
    copy_chunk<BLOCK_THREADS>(task.payload, chunk, frame.chunk_size());
}

} // namespace gstage
