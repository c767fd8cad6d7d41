// The Zstandard framing (RFC 8878) of a Blosc2 block: one frame, with one block per byte plane.
// docs/encoding.md describes the bytes.
#pragma once

#include "plugins/shared/fse.hpp"

namespace gstage {

constexpr int MIN_RUN = 20; // shorter ones cost more as a sequence than as literals

// Turns each byte that is not zero into 128.
PORTABLE uint32_t nonzero_bytes_of(uint32_t word) {
    return (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080;
}

// A thread looks at a granule of 32 bytes. A run counts only if it touches the boundary between two
// granules, and has MIN_RUN bytes in those two. So a granule's literals are always contiguous.
// A run's first zero stays a literal, which the others repeat. This counts a granule's outer zeros.
struct GranuleZeros {
    int lead, trail;
};

struct GranuleLiterals {
    int first, end;
    bool starts_run;

    static PORTABLE GranuleLiterals of(GranuleZeros before, GranuleZeros own, GranuleZeros after,
                                       int valid) {
        const int first = before.trail && before.trail + own.lead > MIN_RUN ? own.lead : 0;
        const bool starts = own.trail && own.trail + after.lead > MIN_RUN && first < 32;
        return {first, starts ? 33 - own.trail : valid, starts};
    }
};

// A field of up to 64 bits; for a header, whole bytes, little-endian.
struct Field {
    uint64_t value;
    int bits;

    PORTABLE Field then(uint64_t lower, int lower_bits) const {
        return {value << lower_bits | (lower & ((uint64_t{1} << lower_bits) - 1)),
                bits + lower_bits};
    }
    PORTABLE int bytes() const {
        return bits / 8;
    }
    PORTABLE void store(uint8_t *to) const {
        for (int i = 0; i < bytes(); i++)
            to[i] = static_cast<uint8_t>(value >> 8 * i);
    }
};

// The magic number, no optional fields, and a window of 128 KiB.
PORTABLE Field frame_header() {
    return {0x3800FD2FB528, 48};
}

PORTABLE Field block_header(uint32_t size, bool compressed, bool last) {
    return {size << 3 | (compressed ? 4U : 0U) | last, 24};
}

// A whole block that stands for `size` zeros.
PORTABLE Field zeros_block(uint32_t size) {
    return {size << 3 | 2, 32};
}

PORTABLE Field raw_literals_header(uint32_t count) {
    if (count < 32)
        return {count << 3, 8};
    return count < 4096 ? Field{count << 4 | 4, 16} : Field{count << 4 | 12, 24};
}

// Four streams. `size` counts the tree and the jump table, and is below `count`.
PORTABLE Field huffman_literals_header(uint64_t count, uint64_t size) {
    const int format = 1 + (count >= 1024) + (count >= 16384);
    const int bits = 6 + 4 * format;
    return {2 | format << 2 | count << 4 | size << (4 + bits), 4 + 2 * bits};
}

// What goes around the planes of a Blosc2 block: its size and the frame's header in front, and an
// empty last block behind.
struct BlockFrame {
    static constexpr uint32_t PREFIX = 10;
    uint32_t size; // of the frame
    bool padded;   // Blosc2 would take a frame as long as the raw block for a stored block

    PORTABLE BlockFrame(uint32_t plane_bytes, uint32_t raw_size)
        : size(plane_bytes + 9), padded(size == raw_size) {
        size += padded ? 3 : 0;
    }
    PORTABLE uint32_t total() const {
        return size + 4;
    }
    PORTABLE void store(uint8_t *block) const {
        Field{size, 32}.store(block);
        frame_header().store(block + 4);
        if (padded)
            block_header(0, false, false).store(block + total() - 6);
        block_header(0, false, true).store(block + total() - 3);
    }
};

constexpr int FEWEST_CODED_LITERALS = 96;
constexpr int JUMP_TABLE_BYTES = 6;

// Runs are sequences at offset 1. Every length code in use has one FSE state, which reads the whole
// of the next state, so each sequence's bits depend on no other sequence. Run lengths have that in
// the predefined table; literal lengths get a table of their own, once per frame.
struct alignas(16) SequenceTables {
    uint8_t literal_state[33], run_state[53];
    uint8_t description[28]; // the table of literal lengths, then the one offset code
    int description_size;

    PORTABLE Field sequence(uint32_t literals, uint32_t run) const {
        const uint32_t match = run - 3;
        const int literal_bits = extra_bits(0x6666666644332100, literals);
        const int match_bits = extra_bits(0x5555444433210000, match);
        // Byte n of each constant: the code, less value >> n, of the lengths with n extra bits.
        const int literal_code = literal_bits >= 6
                                     ? literal_bits + 19
                                     : first_code(0x15120E0800, literal_bits, literals);
        const int match_code =
            match_bits >= 7 ? match_bits + 36 : first_code(0x2724201A1000, match_bits, match);
        return Field{literal_state[literal_code], 5}
            .then(run_state[match_code], 6)
            .then(match, match_bits)
            .then(literals, literal_bits);
    }

    // `starts` has each run's position << 16 | the literals before it, and then the plane's end.
    PORTABLE Field sequence_of(const uint32_t *starts, int number) const {
        const uint32_t to_next = starts[number + 1] - starts[number];
        const uint32_t from_last = starts[number] - (number ? starts[number - 1] : 0);
        return sequence(from_last & 0xffff, (to_next >> 16) - (to_next & 0xffff));
    }

    // Digit n of `below_128` is for the lengths from 8 n on.
    static PORTABLE int extra_bits(uint64_t below_128, uint32_t length) {
        const int listed = static_cast<int>(below_128 >> length / 8 % 16 * 4 & 15);
        return length < 128 ? listed : floor_log2(length | 1);
    }
    static PORTABLE int first_code(uint64_t bases, int bits, uint32_t value) {
        return static_cast<int>((bases >> 8 * bits & 255) + (value >> bits));
    }
};

// The number of sequences and the modes. A later block repeats the tables of the first.
PORTABLE Field sequences_header(uint32_t count, bool repeats_tables) {
    const uint64_t modes = repeats_tables ? 0xF0 : 0x90;
    if (count < 128)
        return {count | modes << 8, 16};
    return {(0x80 | count >> 8) | (count & 255) << 8 | modes << 16, 24};
}

inline SequenceTables make_sequence_tables() {
    SequenceTables tables = {};
    int8_t shares[53];
    uint8_t symbol_at[64];
    memset(shares, 1, sizeof shares);
    shares[0] = 0;
    BitWriter writer{tables.description};
    fse_describe(shares, 5, writer);
    writer.put(0, 8);
    tables.description_size = writer.size;
    fse_spread(shares, 33, 5, symbol_at);
    for (uint8_t state = 0; state < 32; state++)
        tables.literal_state[symbol_at[state]] = state;

    const int8_t shortest[] = {1, 4, 3, 2, 2, 2, 2, 2, 2};
    memcpy(shares, shortest, sizeof shortest);
    memset(shares + 46, -1, 7);
    fse_spread(shares, 53, 6, symbol_at);
    for (uint8_t state = 0; state < 64; state++)
        tables.run_state[symbol_at[state]] = state;
    return tables;
}

} // namespace gstage
