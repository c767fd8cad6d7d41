// From the description of a Huffman code (RFC 8878, section 4.2.1) to a table for decoding.
#pragma once

#include "plugins/cuda/decode/bits.cuh"
#include "plugins/shared/huffman.hpp"

namespace gstage::decode {

// The next MAX_CODE_BITS bits of a stream select the symbol << 8 | the length of its code.
using HuffmanTable = uint16_t[1 << MAX_CODE_BITS];

// Lies in shared memory. A weight of w > 0 gives a symbol 2^(w-1) parts of the code space.
class Tree {
  public:
    // One warp calls this. False if the description is malformed.
    DEVICE bool read(const uint8_t *description, int size) {
        for (int i = lane_id(); i < static_cast<int>(sizeof bytes); i += 32)
            bytes[i] = i >= MARGIN && i < MARGIN + size ? description[i - MARGIN] : 0;
        reinterpret_cast<uint64_t *>(weights)[lane_id()] = 0;
        __syncwarp();
        int count = bytes[MARGIN] - 127;
        for (int i = lane_id(); i < count; i += 32)
            weights[i] = bytes[MARGIN + 1 + i / 2] >> (i % 2 ? 0 : 4) & 15;
        if (count <= 0)
            count = warp_max(lane_id() ? 0 : read_coded_weights(bytes + MARGIN + 1, size - 1));
        __syncwarp();
        return add_last_weight(count) && sort_symbols();
    }

    // THREADS threads call this, after a barrier.
    template <int THREADS>
    DEVICE void fill(HuffmanTable &table) const {
        int length = MAX_CODE_BITS;
        for (int i = static_cast<int>(threadIdx.x); i < code_space(0); i += THREADS) {
            while (i >= first_entry[length - 1])
                length--;
            const int rank = (i - first_entry[length]) >> (MAX_CODE_BITS - length);
            table[i] = static_cast<uint16_t>(sorted[first_symbol[length] + rank] << 8 | length);
        }
    }

  private:
    static constexpr int MARGIN = 4;
    static constexpr int MOST_LOG = 6; // of the number of FSE states

    struct alignas(4) State {
        uint8_t weight, bits, base; // the next state is `base` plus a number of `bits` bits
    };

    alignas(8) uint8_t weights[256];
    alignas(4) uint8_t bytes[MARGIN + MAX_TREE_BYTES + 12];
    int8_t shares[MAX_CODE_BITS + 1];
    uint8_t weight_at[1 << MOST_LOG];
    State states[1 << MOST_LOG];
    int longest;
    uint8_t sorted[256]; // the symbols with the longest codes come first
    int first_symbol[MAX_CODE_BITS + 1], first_entry[MAX_CODE_BITS + 1]; // by length

    // The inverse of fse_describe. Returns the number of bytes that it has taken, or 0.
    DEVICE int read_shares(const uint8_t *from, int log) {
        int at = 4;
        const auto peek = [&](int count) {
            return static_cast<int>(word_at(from + at / 8) >> at % 8) & ((1 << count) - 1);
        };
        memset(shares, 0, sizeof shares);
        for (int left = 1 << log, weight = 0; left > 0;) {
            const int bits = floor_log2(left + 1);
            const int short_values = (2 << bits) - 2 - left;
            const bool is_long = peek(bits) >= short_values;
            const int value = peek(bits + is_long);
            const int share = value - 1 - (value >> bits ? short_values : 0);
            if (share < 0 || weight > MAX_CODE_BITS)
                return 0;
            at += bits + is_long;
            shares[weight++] = static_cast<int8_t>(share);
            left -= share;
            for (int zeros = 3; !share && zeros == 3 && weight <= MAX_CODE_BITS; at += 2)
                weight += zeros = peek(2);
        }
        return (at + 7) / 8;
    }

    // Returns the number of weights, or 0.
    DEVICE int read_coded_weights(const uint8_t *from, int size) {
        const int log = 5 + (from[0] & 15);
        const int taken = log <= MOST_LOG ? read_shares(from, log) : 0;
        BackwardBits bits = {from + taken, bits_in_stream(from + taken, size - taken)};
        if (!taken || bits.left < 2 * log)
            return 0;
        fse_spread(shares, MAX_CODE_BITS + 1, log, weight_at);
        for (int i = 0; i < 1 << log; i++) {
            const uint32_t number = static_cast<uint8_t>(shares[weight_at[i]]++);
            const int count = log - floor_log2(number);
            states[i] = {weight_at[i], static_cast<uint8_t>(count),
                         static_cast<uint8_t>((number << count) - (1 << log))};
        }
        // Two states take turns until the bits run out.
        State turn = states[bits.take(log)];
        State other = states[bits.take(log)];
        int count = 0;
        while (bits.left >= 0 && count < 254) {
            weights[count++] = turn.weight;
            const State next = states[turn.base + bits.take(turn.bits)];
            turn = other;
            other = next;
        }
        weights[count++] = turn.weight;
        return bits.left < 0 ? count : 0;
    }

    // The last symbol's weight is left out, and fills the code space up to a power of two.
    DEVICE bool add_last_weight(int count) {
        uint32_t used = 0;
        for (int i = lane_id(); i < count; i += 32)
            used += 1U << weights[i] >> 1;
        used = warp_sum(used);
        if (!used || used >= static_cast<uint32_t>(code_space(0)))
            return false;
        const uint32_t rest = (2U << floor_log2(used)) - used;
        if (lane_id() == 0) {
            longest = floor_log2(used) + 1;
            weights[count] = static_cast<uint8_t>(floor_log2(rest) + 1);
        }
        __syncwarp();
        return !(rest & (rest - 1));
    }

    // A lane takes eight symbols. False if no symbol has the longest code.
    DEVICE bool sort_symbols() {
        const uint64_t own = reinterpret_cast<const uint64_t *>(weights)[lane_id()];
        int symbols = 0;
        int entries = 0;
        bool has_longest = false;
        for (int length = MAX_CODE_BITS; length >= 0; length--) {
            if (lane_id() == 0) {
                first_symbol[length] = symbols;
                first_entry[length] = entries;
            }
            if (!length || length > longest)
                continue;
            const auto has_length = [&](int i) {
                return static_cast<uint8_t>(own >> 8 * i) == longest + 1 - length;
            };
            uint32_t count = 0;
#pragma unroll
            for (int i = 0; i < 8; i++)
                count += has_length(i);
            uint32_t place = symbols + warp_scan(count) - count;
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (has_length(i))
                    sorted[place++] = static_cast<uint8_t>(8 * lane_id() + i);
            const int total = static_cast<int>(warp_sum(count));
            has_longest |= length == longest && total;
            symbols += total;
            entries += total * code_space(length);
        }
        return has_longest;
    }
};

} // namespace gstage::decode
