// Walks through the Zstandard frame (RFC 8878) of a Blosc2 block. It follows only what gstage's
// encoders write, and in that it is at least as strict as Zstandard.
#pragma once

#include "common/codec/chunk_header.h"
#include "plugins/cuda/decode/bits.cuh"
#include "plugins/shared/framing.hpp"

namespace gstage::decode {

// No Zstandard block of ours has more literals.
constexpr uint32_t MOST_LITERALS = 16384;

// Bytes of the chunk.
struct Stretch {
    uint32_t at, size;
};

// A Zstandard block.
struct Piece {
    enum Kind { ABSENT, RAW, REPEATED, HUFFMAN } kind; // of its literals
    uint32_t count;                                    // of its literals
    Stretch literals; // for HUFFMAN, the jump table and the four streams
    Stretch tree;
    uint32_t runs;
    Stretch sequences; // their bit stream
};

// A sequence starts with a state for its literals, of 5 bits, and one for its run, of 6.
constexpr int STATE_BITS = 11;

// What each state of the sequences' tables stands for: `base`, plus a number of `bits` bits.
struct SequenceCodes {
    struct alignas(4) Length {
        uint16_t base, bits; // a base of 0 marks a state that gstage does not use
    };
    Length literals[32], runs[64];
    SequenceTables tables;

    // Found by trying the encoder on every length.
    static SequenceCodes make() {
        SequenceCodes codes = {{}, {}, make_sequence_tables()};
        for (uint16_t length = MOST_LITERALS; length > 0; length--) {
            const Field before = codes.tables.sequence(length, MIN_RUN);
            const auto literal_bits = static_cast<uint16_t>(before.bits - STATE_BITS);
            codes.literals[before.value >> (literal_bits + 6)] = {length, literal_bits};
            if (length < MIN_RUN)
                continue;
            const Field run = codes.tables.sequence(1, length);
            const auto run_bits = static_cast<uint16_t>(run.bits - STATE_BITS);
            codes.runs[run.value >> run_bits & 63] = {length, run_bits};
        }
        return codes;
    }
};

// Each call returns false if the frame is not as expected, and must then be the last.
class FrameWalker {
  public:
    // The chunk has room for its table of blocks.
    DEVICE bool open(const uint8_t *data, uint32_t size, uint32_t block, uint32_t block_size) {
        chunk = data;
        const uint32_t start = word_at(chunk + sizeof(chunk_header) + 4 * block);
        if (start < sizeof(chunk_header) || start > size - BlockFrame::PREFIX)
            return false;
        const uint32_t frame_size = word_at(chunk + start);
        const uint64_t magic = word_at(chunk + start + 4) | uint64_t{word_at(chunk + start + 6)}
                                                                << 16;
        at = start + BlockFrame::PREFIX;
        end = start + 4 + frame_size;
        return frame_size <= size - start - 4 && at <= end && frame_size != block_size &&
               magic == frame_header().value;
    }

    DEVICE bool next(const SequenceTables &tables, Piece &piece) {
        Stretch header;
        if (!take(3, end, header))
            return false;
        const uint32_t fields = word_at(chunk + header.at) & 0xffffff;
        const uint32_t size = fields >> 3;
        piece = {Piece::RAW, size, {}, {}, 0, {}};
        switch (fields & 7) {
        case 0:
            return take(size, end, piece.literals);
        case 2:
            piece.kind = Piece::REPEATED;
            return take(1, end, piece.literals);
        case 4:
            const uint32_t block_end = at + size;
            return size <= end - at && take_literals(block_end, piece) &&
                   take_sequences(block_end, tables, piece);
        }
        return false;
    }

    // What is left has to be the empty last block, after at most one other empty block.
    DEVICE bool close() const {
        const uint32_t last = word_at(chunk + end - 4) >> 8;
        return last == 1 && (end - at == 3 || (end - at == 6 && !(word_at(chunk + at) << 8)));
    }

  private:
    const uint8_t *chunk;
    uint32_t at, end;
    Stretch tree = {};
    bool has_tables = false;

    DEVICE bool take(uint32_t size, uint32_t limit, Stretch &taken) {
        taken = {at, size};
        at += size;
        return size <= limit - taken.at;
    }

    DEVICE bool take_literals(uint32_t limit, Piece &piece) {
        enum { RAW, REPEATED, WITH_TREE, TREELESS };
        const uint64_t fields = bits_as<uint64_t>(words_at<2>(chunk + at));
        const int kind = static_cast<int>(fields & 3);
        const int format = static_cast<int>(fields >> 2 & 3);
        Stretch header;
        if (kind == RAW) {
            const uint32_t size = format == 3 ? 3 : 1 + format % 2;
            piece.count =
                static_cast<uint32_t>(fields & ((1U << 8 * size) - 1)) >> (3 + format % 2);
            return take(size, limit, header) && take(piece.count, limit, piece.literals) &&
                   piece.count <= MOST_LITERALS;
        }
        const int bits = 6 + 4 * format;
        const auto size = static_cast<uint32_t>(fields >> (4 + bits)) & ((1U << bits) - 1);
        piece.kind = Piece::HUFFMAN;
        piece.count = static_cast<uint32_t>(fields >> 4) & ((1U << bits) - 1);
        if (kind == REPEATED || !format || !take(2 + format, limit, header) || size > limit - at)
            return false;
        const uint32_t literals_end = at + size;
        const uint32_t first = chunk[at]; // from 128 on, it counts weights of 4 bits each
        if (kind == WITH_TREE &&
            !take(1 + (first < 128 ? first : first / 2 - 63), literals_end, tree))
            return false;
        piece.tree = tree;
        return tree.size && take(literals_end - at, literals_end, piece.literals) &&
               piece.literals.size >= JUMP_TABLE_BYTES + 4 && piece.count >= 16 &&
               piece.count <= MOST_LITERALS;
    }

    DEVICE bool take_sequences(uint32_t limit, const SequenceTables &tables, Piece &piece) {
        const uint32_t fields = word_at(chunk + at);
        const uint32_t first = fields & 255;
        Stretch header;
        if (!first)
            return take(1, limit, header) && at == limit;
        piece.runs = first < 128 ? first : (first - 128) << 8 | (fields >> 8 & 255);
        // The modes 0x90 say that the tables follow. Only some encoders repeat earlier ones.
        const bool repeats = has_tables && (fields >> (first < 128 ? 8 : 16) & 255) != 0x90;
        const Field expected = sequences_header(piece.runs, repeats);
        if (!piece.runs || piece.runs > MOST_LITERALS / MIN_RUN ||
            (fields & ((1U << expected.bits) - 1)) != expected.value ||
            !take(expected.bytes() + (repeats ? 0 : tables.description_size), limit, header))
            return false;
        uint32_t differences = 0;
        for (uint32_t i = expected.bytes(); i < header.size; i++)
            differences |= chunk[header.at + i] ^ tables.description[i - expected.bytes()];
        has_tables = true;
        return !differences && take(limit - at, limit, piece.sequences);
    }
};

// A plane with runs is segments of literals with zeros between them. A segment is its position in
// the plane << 16 | the literals before it.
//
// Writes one more than there are runs, and then the plane's end in the same form.
DEVICE bool decode_segments(const uint8_t *chunk, const Piece &piece, uint32_t plane_size,
                            const SequenceCodes &codes, uint32_t *segments) {
    const uint8_t *start = chunk + piece.sequences.at;
    BackwardBits bits = {start, bits_in_stream(start, static_cast<int>(piece.sequences.size))};
    uint32_t literals = 0;
    uint32_t zeros = 0;
    segments[0] = 0;
    for (uint32_t i = 1; i <= piece.runs; i++) {
        const uint64_t next = bits.peek();
        const auto states = static_cast<uint32_t>(next >> (64 - STATE_BITS));
        const auto extra = static_cast<uint32_t>(next >> (32 - STATE_BITS));
        const SequenceCodes::Length before = codes.literals[states >> 6];
        const SequenceCodes::Length run = codes.runs[states & 63];
        zeros += run.base + __funnelshift_l(extra, 0, run.bits);
        literals += before.base + __funnelshift_l(extra << run.bits, 0, before.bits);
        bits.left -= STATE_BITS + run.bits + before.bits;
        if (bits.left < 0 || !before.base || !run.base)
            return false;
        segments[i] = (literals + zeros) << 16 | literals;
    }
    segments[piece.runs + 1] = plane_size << 16 | piece.count;
    return bits.left == 0 && literals <= piece.count && piece.count + zeros == plane_size;
}

} // namespace gstage::decode
