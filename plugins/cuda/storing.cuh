// Writes coded planes from shared memory into a chunk, as Zstandard blocks.
#pragma once

#include "plugins/cuda/entropy.cuh"

namespace gstage {

template <int SKIP, class Team>
DEVICE void copy_vectors(Words<4> *to, const Words<4> *from, uint32_t bits, int count) {
#pragma unroll 2
    for (int i = Team::rank(); i < count; i += Team::SIZE) {
        const Words<4> loaded[2] = {load_whole(from + i), load_whole(from + i + 1)};
        const auto word = [&](int k) { return loaded[(k + SKIP) / 4].at[(k + SKIP) % 4]; };
        Words<4> shifted;
#pragma unroll
        for (int k = 0; k < 4; k++)
            shifted.at[k] = __funnelshift_r(word(k), word(k + 1), bits);
        to[i] = shifted;
    }
}

// Copies from shared memory that is aligned to 16 bytes, to global memory of any alignment.
template <class Team>
DEVICE void copy_out(uint8_t *to, const uint32_t *from, int size) {
    const int thread = Team::rank();
    const int head = lesser(static_cast<int>(-reinterpret_cast<uintptr_t>(to) % 16), size);
    const int count = (size - head) / 16;
    const int at = thread < 16 ? thread : head + 16 * count + thread - 16;
    if (at < (thread < 16 ? head : size))
        to[at] = reinterpret_cast<const uint8_t *>(from)[at];
    auto *vectors = reinterpret_cast<Words<4> *>(to + head);
    const auto *source = reinterpret_cast<const Words<4> *>(from);
    if (head < 4)
        copy_vectors<0, Team>(vectors, source, 8 * head, count);
    else if (head < 8)
        copy_vectors<1, Team>(vectors, source, 8 * head, count);
    else if (head < 12)
        copy_vectors<2, Team>(vectors, source, 8 * head, count);
    else
        copy_vectors<3, Team>(vectors, source, 8 * head, count);
}

// The parts of a Zstandard block that come from shared memory, and their places in the chunk.
struct alignas(16) BlockParts {
    uint32_t literals_at;
    uint16_t tree_size, literal_bytes;
    uint16_t tables_after; // bytes from the end of the literals
    uint16_t table_bytes, sequence_bytes;
    int16_t sequences_word;

    template <class Team>
    DEVICE void store(uint8_t *chunk, const uint32_t *plane, const uint8_t *tree,
                      const SequenceTables *tables) const {
        const auto copy_bytes = [](uint8_t *to, const void *from, int size) {
#pragma unroll 1
            for (int i = Team::rank(); i < size; i += Team::SIZE)
                to[i] = static_cast<const uint8_t *>(from)[i];
        };
        uint8_t *literals = chunk + literals_at;
        if (literal_bytes)
            copy_out<Team>(literals, plane, literal_bytes);
        copy_bytes(literals - JUMP_TABLE_BYTES - tree_size, tree, tree_size);
        if (!sequence_bytes)
            return;
        uint8_t *rest = literals + literal_bytes + tables_after;
        copy_bytes(rest, tables->description, table_bytes);
        copy_bytes(rest + table_bytes, plane + sequences_word, sequence_bytes);
    }
};

// A plane's Zstandard block. It has, in this order and where they apply: its head, the tree, the
// jump table, the literals, the header of the sequences, their tables, and the sequences.
class ZstdBlock {
  public:
    // A block that consists of one field.
    explicit DEVICE ZstdBlock(Field whole) : head(whole) {}

    // A size of 0 says that an earlier block of the frame has the tree, or the sequences' tables.
    DEVICE ZstdBlock(const CodedPlane &plane, uint32_t tree_size, int table_bytes) {
        Field literals = plane.runs ? raw_literals_header(plane.literals) : Field{0, 0};
        parts.literal_bytes = plane.literals;
        if (plane.streams[0]) {
            parts.tree_size = static_cast<uint16_t>(tree_size);
            parts.literal_bytes =
                plane.streams[0] + plane.streams[1] + plane.streams[2] + plane.streams[3];
            literals = huffman_literals_header(plane.literals,
                                               tree_size + JUMP_TABLE_BYTES + parts.literal_bytes);
            literals.value |= !tree_size; // the type Treeless
            jump_table = {plane.streams[0] | uint32_t{plane.streams[1]} << 16 |
                              uint64_t{plane.streams[2]} << 32,
                          8 * JUMP_TABLE_BYTES};
            middle = {0, 8}; // no sequences
        }
        if (plane.runs) {
            middle = sequences_header(plane.runs, !table_bytes);
            parts.tables_after = static_cast<uint16_t>(middle.bytes());
            parts.table_bytes = static_cast<uint16_t>(table_bytes);
            parts.sequence_bytes = plane.sequence_bytes;
            parts.sequences_word = plane.sequences_word;
        }
        head = literals;
        const Field header = block_header(size(), literals.bits, false);
        head = {literals.value << header.bits | header.value, literals.bits + header.bits};
    }

    DEVICE uint32_t size() const {
        return before_literals() + parts.literal_bytes + middle.bytes() + parts.table_bytes +
               parts.sequence_bytes;
    }
    DEVICE BlockParts parts_at(uint32_t start) const {
        BlockParts placed = parts;
        placed.literals_at = start + before_literals();
        return placed;
    }
    // Stores all but the parts.
    DEVICE void store_fields(uint8_t *start) const {
        store<8>(start, head);
        store<JUMP_TABLE_BYTES>(start + before_literals() - JUMP_TABLE_BYTES, jump_table);
        store<3>(start + before_literals() + parts.literal_bytes, middle);
    }

  private:
    Field head = {0, 0}; // the headers of the block and of its literals
    Field jump_table = {0, 0};
    Field middle = {0, 0};
    BlockParts parts = {};

    DEVICE uint32_t before_literals() const {
        return head.bytes() + parts.tree_size + jump_table.bytes();
    }
    template <int MOST>
    static DEVICE void store(uint8_t *to, Field field) {
#pragma unroll
        for (int i = 0; i < MOST; i++)
            if (8 * i < field.bits)
                to[i] = static_cast<uint8_t>(field.value >> 8 * i);
    }
};

} // namespace gstage
