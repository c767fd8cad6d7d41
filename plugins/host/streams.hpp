// Codes the streams of a bounded chunk's payload on a CPU.
#pragma once

#include "plugins/shared/pieces.hpp"

namespace gstage {

// The team of plan_tile and build_code, on a CPU.
struct OneThread {
    static constexpr int SIZE = 1;

    static int rank() {
        return 0;
    }
    static int sum(int value) {
        return value;
    }
    static int max(int value) {
        return value;
    }
    static void sync() {}
};

// Neighbouring bytes are often equal, so they go to separate tables, where they do not have to wait
// for each other.
inline void count_bytes(const uint8_t *bytes, uint32_t size, uint32_t *counts) {
    uint32_t tables[4][256] = {};
    for (uint32_t i = 0; i + 4 <= size; i += 4)
        for (uint32_t k = 0; k < 4; k++)
            tables[k][bytes[i + k]]++;
    for (uint32_t i = size / 4 * 4; i < size; i++)
        tables[0][bytes[i]]++;
    for (int symbol = 0; symbol < 256; symbol++)
        counts[symbol] =
            tables[0][symbol] + tables[1][symbol] + tables[2][symbol] + tables[3][symbol];
}

class StreamCoder {
  public:
    StreamCoder(const uint8_t *own_bytes, uint32_t own_size, bool is_coded)
        : bytes(own_bytes), size(own_size), may_repeat(is_coded) {
        code.tree_size = 0;
        if (!is_coded || size < FEWEST_CODED_LITERALS)
            return;
        HuffmanWorkspace workspace;
        count_bytes(bytes, size, code.entries);
        build_code(OneThread{}, code, workspace, true);
        for (int symbol = 0; symbol < 256 && code.tree_size; symbol++) {
            lengths[symbol] = code.entries[symbol] & 15;
            values[symbol] =
                static_cast<uint16_t>(uint64_t{code.entries[symbol]} >> (32 - lengths[symbol]));
        }
    }

    // Writes the stream's pieces, and returns where they end.
    __attribute__((always_inline)) uint8_t *write(uint8_t *to) const {
        uint32_t tree_size = code.tree_size;
        for (uint32_t at = 0; at < size; at += BOUNDED_PIECE) {
            uint8_t coded[BOUNDED_PIECE * MAX_CODE_BITS / 8 + 16];
            const uint8_t *own = bytes + at;
            Piece piece = {Piece::RAW, lesser<uint32_t>(size - at, BOUNDED_PIECE), {}};
            if (may_repeat && !memcmp(own, own + 1, piece.count - 1))
                piece.kind = Piece::REPEATED;
            else if (Piece::may_be_coded(code, piece.count))
                code_piece(own, piece, coded);
            piece.store_head(to, code.tree, tree_size);
            to += piece.head_size(tree_size);
            memcpy(to, piece.kind == Piece::HUFFMAN ? coded : own, piece.body_size());
            to += piece.body_size();
            tree_size = piece.kind == Piece::HUFFMAN ? 0 : tree_size;
        }
        return to;
    }

  private:
    __attribute__((always_inline)) void code_piece(const uint8_t *own, Piece &piece,
                                                   uint8_t *to) const {
        const uint32_t length = (piece.count + 3) / 4;
        for (uint32_t i = 0; i < 4; i++) {
            const uint32_t first = i * length;
            piece.quarters[i] = code_quarter(own + first, lesser(length, piece.count - first), to);
            to += piece.quarters[i];
        }
        *to = 0;
        piece.consider_codes(code);
    }

    // Zstandard reads a stream from its end, so the last byte is coded first. A set bit follows the
    // codes. Up to eight bytes after the stream are overwritten.
    __attribute__((always_inline)) uint32_t code_quarter(const uint8_t *own, uint32_t count,
                                                         uint8_t *start) const {
        uint8_t *to = start;
        uint64_t pending = 0;
        uint32_t bits = 0;
        const auto put = [&](uint32_t symbols) {
            for (uint32_t i = 0; i < symbols; i++) {
                const uint8_t symbol = own[--count];
                pending |= uint64_t{values[symbol]} << bits;
                bits += lengths[symbol];
            }
            memcpy(to, &pending, sizeof pending);
            to += bits / 8;
            pending >>= bits & ~7U;
            bits %= 8;
        };
        constexpr uint32_t AT_ONCE = (64 - 8) / MAX_CODE_BITS;
        put(count % AT_ONCE);
        while (count)
            put(AT_ONCE);
        *to = static_cast<uint8_t>(pending | 1U << bits);
        return static_cast<uint32_t>(to + 1 - start);
    }

    const uint8_t *bytes;
    uint32_t size;
    bool may_repeat;
    PlaneCode code;
    uint16_t values[256];
    uint8_t lengths[256];
};

} // namespace gstage
