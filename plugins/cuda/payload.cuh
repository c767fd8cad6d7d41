// The bounded codec's last kernel. A thread block turns one tile's payload into its chunk.
#pragma once

#include "plugins/cuda/planning.cuh"
#include "plugins/cuda/storing.cuh"

namespace gstage {

template <class Number>
class PayloadCoder {
  public:
    // Counts the bytes of each stream, and builds their codes.
    DEVICE void choose_codes(const PayloadRoom &room, uint32_t numbers) {
        const int streams = BOUNDED_STREAM_WIDE + header.wide_planes - BOUNDED_STREAM_CLASSES;
        for (int i = 0; i < streams; i++)
            codes[i].entries[threadIdx.x] = 0;
        __syncthreads();
#pragma unroll 1
        for (int i = 0; i < streams; i++)
            count(room.stream(BOUNDED_STREAM_CLASSES + i),
                  bounded_stream_size(&header, numbers, BOUNDED_STREAM_CLASSES + i),
                  codes[i].entries);
        __syncthreads();
#pragma unroll 1
        for (int i = warp_id(); i < streams; i += BLOCK_WARPS) {
            build_code(WarpTeam{}, codes[i], workspaces[warp_id()], true);
            __syncwarp();
        }
        __syncthreads();
    }

    // Writes the pieces of one stream from byte `at` of the chunk on, and returns their end.
    DEVICE uint32_t store_stream(uint8_t *chunk, uint32_t at, int stream, StreamPlace place,
                                 uint32_t size) {
        const PlaneCode &code = codes[greater(stream - BOUNDED_STREAM_CLASSES, 0)];
        const uint32_t tree_size = stream_is_coded(stream) ? code.tree_size : 0;
        bool has_tree = false;
#pragma unroll 1
        for (uint32_t done = 0; done < size; done += BOUNDED_PIECE) {
            const int count = static_cast<int>(lesser<uint32_t>(size - done, BOUNDED_PIECE));
            const uint32_t repeated = static_cast<uint8_t>(place[done / 8]);
            const bool varies = load_piece(place, done / 8, count, repeated);
            ZstdBlock block(Field{repeated << 24 | count << 3 | Piece::REPEATED << 1, 32});
            if (varies) {
                code_plane<Team>(piece, {count, 0}, {code.entries, static_cast<int>(tree_size)},
                                 nullptr, totals, coded);
                __syncthreads();
                block = ZstdBlock(coded, has_tree ? 0 : tree_size, 0);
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

    // Writes the raw pieces of a stream that has `item(position)` for each exception.
    template <class Item>
    DEVICE uint32_t store_exceptions(uint8_t *chunk, uint32_t at, const uint32_t *positions,
                                     Item item) const {
        constexpr uint32_t SIZE = sizeof item(0);
        const uint32_t size = header.exceptions * SIZE;
        for (uint32_t done = threadIdx.x * SIZE; done < size; done += BLOCK_THREADS * SIZE) {
            uint8_t *to = chunk + at + done + 3 * (done / BOUNDED_PIECE + 1);
            if (done % BOUNDED_PIECE == 0)
                block_header(lesser<uint32_t>(size - done, BOUNDED_PIECE), false, false)
                    .store(to - 3);
            Field{item(positions[done / SIZE]), 8 * SIZE}.store(to);
        }
        return at + size + 3 * ((size + BOUNDED_PIECE - 1) / BOUNDED_PIECE);
    }

    bounded_header header;

  private:
    using Team = Warps<BLOCK_THREADS>;
    static constexpr int UNITS = BOUNDED_PIECE / 8 / BLOCK_THREADS; // that a thread has in flight

    PlaneCode
        codes[BOUNDED_STREAM_WIDE - BOUNDED_STREAM_CLASSES + sizeof(typename Number::Integer)];
    union {
        HuffmanWorkspace workspaces[BLOCK_WARPS];
        Plane<BOUNDED_PIECE> piece;
    };
    CodedPlane coded;
    uint32_t totals[BLOCK_WARPS];

    // Loads the units that begin within `size` bytes from unit `first` on.
    static DEVICE void load_units(uint64_t (&units)[UNITS], StreamPlace place, uint32_t first,
                                  uint32_t size) {
#pragma unroll
        for (int i = 0; i < UNITS; i++) {
            const uint32_t unit = threadIdx.x + i * BLOCK_THREADS;
            units[i] = 8 * unit < size ? place[first + unit] : 0;
        }
    }

    static DEVICE void count(StreamPlace place, uint32_t size, uint32_t *counts) {
        const uint32_t whole = size / 8 * 8;
#pragma unroll 1
        for (uint32_t done = 0; done < whole; done += BOUNDED_PIECE) {
            uint64_t units[UNITS];
            load_units(units, place, done / 8, whole - done);
#pragma unroll
            for (int i = 0; i < UNITS; i++) {
                if (done + 8 * (threadIdx.x + i * BLOCK_THREADS) >= whole)
                    break;
                count_bytes(static_cast<uint32_t>(units[i]), counts);
                count_bytes(static_cast<uint32_t>(units[i] >> 32), counts);
            }
        }
        if (whole + threadIdx.x < size)
            atomicAdd(counts + (place[whole / 8] >> 8 * threadIdx.x & 255), 1);
    }

    // Returns whether any byte differs from `byte`. There are barriers on both sides of the stores.
    DEVICE bool load_piece(StreamPlace place, uint32_t first, int count, uint32_t byte) {
        uint64_t units[UNITS];
        load_units(units, place, first, count);
        __syncthreads();
        uint32_t differences = 0;
#pragma unroll
        for (int i = 0; i < UNITS; i++) {
            const int unit = static_cast<int>(threadIdx.x) + i * BLOCK_THREADS;
            const int valid_bits = 8 * (count - 8 * unit);
            if (valid_bits <= 0)
                break;
            reinterpret_cast<uint64_t *>(piece.words)[unit] = units[i];
#pragma unroll
            for (int shift = 0; shift < 64; shift += 32)
                differences |= (static_cast<uint32_t>(units[i] >> shift) ^ byte * 0x01010101) &
                               low_bits(valid_bits - shift);
        }
        return __syncthreads_or(differences);
    }
};

// Whether a bounded chunk of this size is smaller than the lossless one beyond doubt.
DEVICE bool beats_lossless(uint32_t size, const TileTask &task, uint32_t element_size,
                           const TileResult &result) {
    // Each block has its offset, its frame, and a Zstandard block of four bytes at least.
    const uint32_t blocks = (task.elements - 1) / block_elements(element_size) + 1;
    const uint32_t framing = sizeof(chunk_header) + blocks * (4 + BlockFrame(4, 0).total());
    return size < framing + result.lossless_size / 2;
}

// A tile that does not get its checksum here is left to the lossless kernel. If it has a bounded
// chunk, that waits as the rival of the lossless one.
template <class Number>
__global__ void __launch_bounds__(BLOCK_THREADS, 3)
    code_payloads(const TileTask *__restrict__ tasks, TileResult *results,
                  const __grid_constant__ ChecksumSecret secret) {
    static_assert(sizeof(PayloadCoder<Number>) >= sizeof(Checksummer<BLOCK_THREADS>));
    auto &coder = *reinterpret_cast<PayloadCoder<Number> *>(shared_memory);
    const TileTask &task = tasks[blockIdx.x];
    TileResult &result = results[blockIdx.x];
    const PayloadRoom room = room_of<Number>(task);
    const uint32_t numbers = task.shape.numbers;
    constexpr uint32_t SIZE = sizeof(typename Number::Bits);
    if (threadIdx.x == 0)
        coder.header = room.plan().header;
    __syncthreads();
    if (!(coder.header.step > 0) || !bounded_header_is_valid(&coder.header, numbers * SIZE)) {
        if (threadIdx.x == 0)
            result.start_over();
        return;
    }
    coder.choose_codes(room, numbers);
    uint8_t *chunk = in_global_memory(task.chunk);
    uint32_t at = BoundedFrame::PIECES_AT;
#pragma unroll 1
    for (int stream = 0; stream < BOUNDED_STREAM_WIDE + coder.header.wide_planes; stream++)
        at = coder.store_stream(chunk, at, stream, room.stream(stream),
                                bounded_stream_size(&coder.header, numbers, stream));
    at = coder.store_exceptions(chunk, at, room.positions(),
                                [](uint32_t position) { return position; });
    at = coder.store_exceptions(chunk, at, room.positions(), [&](uint32_t position) {
        return load_number<Number>(task, position);
    });
    const BoundedFrame frame(at - BoundedFrame::PIECES_AT,
                             bounded_stream_start(&coder.header, numbers, BOUNDED_STREAMS));
    const bool is_final = beats_lossless(frame.chunk_size(), task, SIZE * task.shape.parts, result);
    if (threadIdx.x == 0) {
        frame.store(chunk);
        result.payload_size = frame.payload_size;
        (is_final ? result.chunk_size : result.rival_size) = frame.chunk_size();
        if (!is_final)
            result.start_over();
    }
    __syncthreads();
    if (is_final)
        seal_chunk(chunk, frame.chunk_size(), result, secret);
    else
        copy_chunk(task.payload, chunk, frame.chunk_size());
}

} // namespace gstage
