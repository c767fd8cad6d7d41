// The pieces of Zstandard's Finite State Entropy coding (RFC 8878, section 4.1) that framing needs.
#pragma once

#include "plugins/shared/portable.hpp"

namespace gstage {

// Appends fields from the lowest bit up.
struct BitWriter {
    uint8_t *out;
    int size = 0;
    uint32_t pending = 0;
    int pending_bits = 0;

    PORTABLE void put(uint32_t value, int bits) {
        pending |= value << pending_bits;
        for (pending_bits += bits; pending_bits >= 8; pending_bits -= 8, pending >>= 8)
            out[size++] = static_cast<uint8_t>(pending);
    }
    PORTABLE void finish_byte() {
        put(0, -pending_bits & 7);
    }
};

// `shares` add up to 1 << log, and the last one is not 0.
PORTABLE void fse_describe(const int8_t *shares, int log, BitWriter &writer) {
    writer.put(log - 5, 4);
    int symbol = 0;
    for (int left = 1 << log; left > 0;) {
        const int value = shares[symbol] + 1;
        const int bits = floor_log2(left + 1) + 1;
        const int short_values = (1 << bits) - 2 - left;
        if (value < short_values)
            writer.put(value, bits - 1);
        else
            writer.put(value < 1 << (bits - 1) ? value : value + short_values, bits);
        left -= shares[symbol];
        if (shares[symbol++] != 0)
            continue;
        int zeros = 0;
        for (; shares[symbol] == 0; symbol++)
            zeros++;
        for (; zeros >= 3; zeros -= 3)
            writer.put(3, 2);
        writer.put(zeros, 2);
    }
    writer.finish_byte();
}

// Symbols take their states in steps of this size, around the table.
PORTABLE constexpr int fse_stride(int states) {
    return states / 2 + states / 8 + 3;
}

// Fills in the symbol of each state. A share of -1 is the format's "less than one".
PORTABLE void fse_spread(const int8_t *shares, int symbols, int log, uint8_t *symbol_at) {
    const int states = 1 << log;
    int end = states;
    for (int symbol = 0; symbol < symbols; symbol++)
        if (shares[symbol] < 0)
            symbol_at[--end] = static_cast<uint8_t>(symbol);
    int state = 0;
    for (int symbol = 0; symbol < symbols; symbol++) {
        for (int i = 0; i < shares[symbol]; i++) {
            symbol_at[state] = static_cast<uint8_t>(symbol);
            do
                state = (state + fse_stride(states)) & (states - 1);
            while (state >= end);
        }
    }
}

} // namespace gstage
