// From the bounded codec's residuals to its chunk: groups are packed into streams, and each piece
// of a stream becomes a Zstandard block. docs/encoding.md describes the bytes.
#pragma once

#include "common/codec/bounded.h"
#include "common/codec/chunk_header.h"
#include "plugins/shared/framing.hpp"
#include "plugins/shared/huffman.hpp"

namespace gstage {

// The zigzagged residuals of consecutive numbers.
template <class Integer>
struct Group {
    Integer codes[BOUNDED_GROUP];

    PORTABLE Integer set_bits() const {
        Integer bits = 0;
        for (const Integer code : codes)
            bits |= code;
        return bits;
    }
    static PORTABLE int class_of(Integer bits) {
        return (bits > 0) + (bits > 15) + (bits > 255);
    }
    // How many wide planes a tile needs whose codes set these bits.
    static PORTABLE int planes_for(Integer bits) {
        int planes = 0;
        for (bits = bits > 255 ? bits : 0; bits; bits >>= 8)
            planes++;
        return planes;
    }

    // For the class BOUNDED_NIBBLE.
    PORTABLE uint32_t nibbles() const {
        uint32_t word = 0;
        for (int i = 0; i < BOUNDED_GROUP; i++)
            word += static_cast<uint32_t>(codes[i]) << 4 * i;
        return word;
    }
    // One byte of each code. The class BOUNDED_BYTE has only plane 0.
    PORTABLE uint64_t bytes(int plane) const {
        uint64_t word = 0;
        for (int i = 0; i < BOUNDED_GROUP; i++)
            word |= static_cast<uint64_t>(codes[i] >> 8 * plane & 255) << 8 * i;
        return word;
    }
};

// The header and the exceptions stay raw.
PORTABLE constexpr bool stream_is_coded(int stream) {
    return stream >= BOUNDED_STREAM_CLASSES && stream < BOUNDED_STREAM_POSITIONS;
}

// The form that one piece takes. It does not depend on the other pieces, so all can be coded at
// once. The first Huffman piece of each stream then gets the tree.
struct Piece {
    enum Kind : uint32_t { RAW, REPEATED, HUFFMAN };
    Kind kind;
    uint32_t count;       // of its bytes in the stream
    uint32_t quarters[4]; // the size of each Huffman stream

    static PORTABLE bool may_be_coded(const PlaneCode &code, uint32_t count) {
        return count >= FEWEST_CODED_LITERALS && code.tree_size;
    }
    // Takes the form HUFFMAN if that is smaller, once `quarters` is set.
    PORTABLE void consider_codes(const PlaneCode &code) {
        if (code.tree_size + JUMP_TABLE_BYTES + coded_size() + 6 < count)
            kind = HUFFMAN;
    }
    PORTABLE uint32_t coded_size() const {
        return quarters[0] + quarters[1] + quarters[2] + quarters[3];
    }

    // The body is the piece, or its first byte, or its Huffman streams and then a zero byte.
    PORTABLE uint32_t body_size() const {
        return kind == HUFFMAN ? coded_size() + 1 : kind == REPEATED ? 1 : count;
    }
    // `tree_size` is 0 if an earlier piece of the stream has the tree.
    PORTABLE uint32_t head_size(uint32_t tree_size) const {
        return 3 +
               (kind == HUFFMAN ? literals(tree_size).bytes() + tree_size + JUMP_TABLE_BYTES : 0);
    }
    PORTABLE void store_head(uint8_t *to, const uint8_t *tree, uint32_t tree_size) const {
        if (kind != HUFFMAN) {
            Field{count << 3 | kind << 1, 24}.store(to);
            return;
        }
        block_header(head_size(tree_size) - 3 + body_size(), true, false).store(to);
        literals(tree_size).store(to + 3);
        to += 3 + literals(tree_size).bytes();
        for (uint32_t i = 0; i < tree_size; i++)
            to[i] = tree[i];
        Field{quarters[0] | quarters[1] << 16 | uint64_t{quarters[2]} << 32, 48}.store(to +
                                                                                       tree_size);
    }

  private:
    PORTABLE Field literals(uint32_t tree_size) const {
        Field header = huffman_literals_header(count, tree_size + JUMP_TABLE_BYTES + coded_size());
        header.value |= !tree_size; // the type Treeless
        return header;
    }
};

// What goes around the pieces, which begin at PIECES_AT.
struct BoundedFrame {
    static constexpr uint32_t BLOCK_AT = sizeof(chunk_header) + 4;
    static constexpr uint32_t PIECES_AT = BLOCK_AT + BlockFrame::PREFIX;
    static_assert(PIECES_AT + 3 == BOUNDED_HEADER_AT);
    uint32_t payload_size;
    BlockFrame block;

    PORTABLE BoundedFrame(uint32_t piece_bytes, uint32_t payload_bytes)
        : payload_size(payload_bytes), block(piece_bytes, payload_bytes) {}
    PORTABLE uint32_t chunk_size() const {
        return BLOCK_AT + block.total();
    }
    static PORTABLE chunk_header header(uint32_t payload_bytes, uint32_t chunk_bytes) {
        constexpr uint32_t FLAGS =
            CHUNK_EXTENDED | CHUNK_UNSPLIT | CHUNK_FORMAT_ZSTD << CHUNK_CODEC_SHIFT;
        return {5, 1,  FLAGS, 1, payload_bytes, payload_bytes, chunk_bytes, {}, CHUNK_CODEC_ZSTD,
                0, {}, {}};
    }
    // Writes all but the pieces.
    PORTABLE void store(uint8_t *chunk) const {
        const chunk_header own = header(payload_size, chunk_size());
        memcpy(chunk, &own, sizeof own);
        Field{BLOCK_AT, 32}.store(chunk + sizeof own);
        block.store(chunk + BLOCK_AT);
    }
};

} // namespace gstage
