// The first pass: turns Zstandard blocks into bytes in scratch memory. A thread block takes pieces
// that share a Huffman code, and gives each of their streams a thread.
#pragma once

#include "plugins/cuda/decode/stream.cuh"
#include "plugins/cuda/decode/task.cuh"

namespace gstage::decode {

constexpr int PIECE_THREADS = 4 * PIECES_AT_ONCE;

// A piece, and where its results go.
struct Assignment {
    Piece piece;
    uint8_t *literals; // null if they are used where they lie
    uint32_t *segments;
    uint32_t size; // with its runs
};

struct PieceWorkspace {
    HuffmanTable table;
    union {
        Tree tree;
        StreamDecoder<PIECE_THREADS>::Rings rings;
    };
    Assignment assignments[PIECES_AT_ONCE];
};

// In a lossless chunk, the pieces of a thread block are the same plane of consecutive blocks.
DEVICE bool find_plane(Task &task, uint32_t group, const SequenceTables &tables, Assignment &own) {
    const uint32_t planes = task.element_size;
    const uint32_t plane = planes - 1 - group % planes;
    const uint32_t block = task.first_block + group / planes * PIECES_AT_ONCE + threadIdx.x;
    if (block >= task.end_block)
        return true;
    Piece &piece = own.piece;
    const uint32_t size = own.size = task.elements_in(block);
    FrameWalker frame;
    if (!frame.open(in_global_memory(task.chunk), task.size, block, size * planes))
        return false;
    uint32_t passed = 0;
    while (passed <= plane) {
        if (!frame.next(tables, piece))
            return false;
        const bool is_zeros = piece.kind == Piece::REPEATED;
        if (is_zeros ? task.chunk[piece.literals.at] || piece.count % size || !piece.count
                     : !piece.runs && piece.count != size)
            return false;
        passed += is_zeros ? piece.count / size : 1;
    }
    if (plane == planes - 1 && (passed != planes || !frame.close()))
        return false;
    const uint32_t literal_room = piece.kind == Piece::HUFFMAN ? in_grains(piece.count) : 0;
    const uint32_t room = literal_room + (piece.runs ? in_grains(4 * (piece.runs + 2)) : 0);
    const uint32_t at = room ? atomicAdd(&task.scratch_used, room) : 0;
    own.literals = literal_room ? task.scratch + at : nullptr;
    own.segments = reinterpret_cast<uint32_t *>(task.scratch + at + literal_room);
    const uint8_t *raw = piece.kind == Piece::RAW ? task.chunk + piece.literals.at : nullptr;
    task.sources_of(block)[plane] = {literal_room ? own.literals : raw, at + literal_room,
                                     piece.runs};
    return at + room + 2 * SCRATCH_GRAIN <= task.scratch_size;
}

// In a bounded chunk, they are consecutive pieces of one stream.
DEVICE bool find_stream_piece(const Task &task, uint32_t group, const SequenceTables &tables,
                              Assignment &own) {
    const BoundedTask &bounded = task.bounded;
    const bool is_last_group = group == task.piece_groups - 1;
    uint32_t earlier = 1; // pieces, of which the header is the first
    int stream = BOUNDED_STREAM_CLASSES;
    uint32_t size;
    for (;; stream++) {
        size = bounded_stream_size(&bounded.header, bounded.numbers, stream);
        const uint32_t groups = parts_of(size, PIECES_AT_ONCE * BOUNDED_PIECE);
        if (group < groups)
            break;
        group -= groups;
        earlier += parts_of(size, BOUNDED_PIECE);
    }
    const uint32_t number = group * PIECES_AT_ONCE + threadIdx.x;
    const uint32_t start = number * BOUNDED_PIECE;
    if (start >= size)
        return true;
    own.size = lesser<uint32_t>(size - start, BOUNDED_PIECE);
    own.literals = task.scratch + bounded.stream_at[stream] + start;
    Piece &piece = own.piece;
    FrameWalker frame;
    if (!frame.open(in_global_memory(task.chunk), task.size, 0,
                    bounded_stream_start(&bounded.header, bounded.numbers, BOUNDED_STREAMS)) ||
        !frame.next(tables, piece) || piece.kind != Piece::RAW ||
        piece.literals.at != BOUNDED_HEADER_AT || piece.count != sizeof bounded.header)
        return false;
    for (uint32_t i = 0; i < earlier + number; i++)
        if (!frame.next(tables, piece) || piece.runs)
            return false;
    const bool is_last = is_last_group && start + own.size == size;
    return piece.count == own.size && (!is_last || frame.close());
}

// All threads copy or repeat the literals of a piece that has no code.
DEVICE void copy_literals(const uint8_t *chunk, const Assignment &own) {
    const uint8_t *from = chunk + own.piece.literals.at;
    auto *to = reinterpret_cast<Words<4> *>(in_global_memory(own.literals));
    const uint32_t word = *from * 0x01010101U;
    const bool is_raw = own.piece.kind == Piece::RAW;
    constexpr uint32_t IN_FLIGHT = 4;
    const uint32_t count = parts_of(own.piece.count, 16);
    for (uint32_t first = threadIdx.x; first < count; first += IN_FLIGHT * PIECE_THREADS) {
        Words<4> loaded[IN_FLIGHT];
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            loaded[i] = is_raw
                            ? words_at<4>(from + 16 * lesser(first + i * PIECE_THREADS, count - 1))
                            : Words<4>{{word, word, word, word}};
#pragma unroll
        for (uint32_t i = 0; i < IN_FLIGHT; i++)
            if (first + i * PIECE_THREADS < count)
                to[first + i * PIECE_THREADS] = loaded[i];
    }
}

// Each of a piece's four threads compares a quarter.
DEVICE bool has_tree(const uint8_t *chunk, const Piece &piece, Stretch tree) {
    uint32_t differences = piece.tree.size ^ tree.size;
    for (uint32_t i = threadIdx.x % 4; i < lesser(piece.tree.size, tree.size); i += 4)
        differences |= chunk[piece.tree.at + i] ^ chunk[tree.at + i];
    return !differences;
}

DEVICE bool decode_stream(PieceWorkspace &work, const uint8_t *chunk, const Assignment &own) {
    const int stream = static_cast<int>(threadIdx.x % 4);
    const uint8_t *table = chunk + own.piece.literals.at;
    const uint64_t sizes = bits_as<uint64_t>(words_at<2>(table));
    const int all = static_cast<int>(own.piece.literals.size);
    int start = JUMP_TABLE_BYTES;
    for (int i = 0; i < stream; i++)
        start += static_cast<uint16_t>(sizes >> 16 * i);
    const int size = stream < 3 ? static_cast<uint16_t>(sizes >> 16 * stream) : all - start;
    const int bits = start + size <= all ? bits_in_stream(table + start, size) : -1;
    if (bits < 0)
        return false;
    const int count = static_cast<int>(own.piece.count);
    const int quarter = (count + 3) / 4;
    return StreamDecoder<PIECE_THREADS>(work.table, work.rings, table + start, size, bits)
        .decode(in_global_memory(own.literals) + stream * quarter,
                lesser(quarter, count - stream * quarter));
}

DEVICE bool decode_group(Task &task, uint32_t group, const SequenceCodes &codes) {
    PieceWorkspace &work = *reinterpret_cast<PieceWorkspace *>(shared_memory);
    const uint8_t *chunk = in_global_memory(task.chunk);
    bool is_good = true;
    if (threadIdx.x < PIECES_AT_ONCE) {
        Assignment found = {};
        is_good = task.form == GPU_TILE_BOUNDED
                      ? find_stream_piece(task, group, codes.tables, found)
                      : find_plane(task, group, codes.tables, found);
        work.assignments[threadIdx.x] = found;
    }
    if (__syncthreads_or(!is_good))
        return false;
    Stretch tree = {};
    for (const Assignment &each : work.assignments) {
        if (each.piece.kind == Piece::HUFFMAN)
            tree = each.piece.tree;
        else if (each.literals)
            copy_literals(chunk, each);
    }
    // Both of these are serial work, so each gets a warp.
    const Assignment &with_runs = work.assignments[lane_id() % PIECES_AT_ONCE];
    if (warp_id() == 0 && tree.size)
        is_good = work.tree.read(chunk + tree.at, static_cast<int>(tree.size));
    if (warp_id() == 1 && lane_id() < static_cast<int>(PIECES_AT_ONCE) && with_runs.piece.runs)
        is_good =
            decode_segments(chunk, with_runs.piece, with_runs.size, codes, with_runs.segments);
    const Assignment &own = work.assignments[threadIdx.x / 4];
    const bool is_coded = own.piece.kind == Piece::HUFFMAN;
    if (__syncthreads_or(!is_good || (is_coded && !has_tree(chunk, own.piece, tree))))
        return false;
    if (!tree.size)
        return true;
    work.tree.fill<PIECE_THREADS>(work.table);
    __syncthreads();
    return !is_coded || decode_stream(work, chunk, own);
}

// In the grid, x is the tile and y is the group of pieces. The GPU deals thread blocks out in turn,
// so the other way round, some multiprocessors would get only the planes that need no work.
__global__ void __launch_bounds__(PIECE_THREADS, 16) decode_pieces(Wave *wave) {
    Task &task = wave->tasks()[blockIdx.x];
    if (blockIdx.y < task.piece_groups && !decode_group(task, blockIdx.y, wave->codes))
        wave->declined[blockIdx.x] = 1;
}

} // namespace gstage::decode
