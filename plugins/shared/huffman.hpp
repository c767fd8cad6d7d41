// Turns the histogram of a byte plane into a Huffman code and its Zstandard description.
//
// If the histogram comes from a sample, byte values that it lacks get codes too. Only those that
// have a low bit which the sample never showed get none.
//
// A Team is the SIZE threads that work on one plane. It has rank(), sum(), max() and sync().
#pragma once

#include "plugins/shared/fse.hpp"

#include <cmath>

namespace gstage {

constexpr int MAX_CODE_BITS = 11;
constexpr int MAX_TREE_BYTES = 128;

struct alignas(16) PlaneCode {
    // First the histogram. Then each symbol's code in the top bits, and its length in the bottom.
    uint32_t entries[256];
    uint8_t tree[MAX_TREE_BYTES];
    uint32_t tree_size; // 0: Huffman coding does not pay
    uint32_t has_runs;
    uint32_t uncoded_bits; // a plane in which a byte has one of these cannot use the code
};

struct HuffmanWorkspace {
    static constexpr int LOG = 6;
    uint8_t lengths[256];
    int of_length[MAX_CODE_BITS + 1];
    int8_t shares[MAX_CODE_BITS + 1];
    uint8_t first_state[MAX_CODE_BITS + 1], filled[MAX_CODE_BITS + 1];
    uint8_t symbol_at[1 << LOG], states[1 << LOG];
    uint8_t tree[256];
};

// Decides from a sample of `size` bytes whether to look for runs of zeros, and puts the number of
// zeros that will remain literals into the histogram. Finding runs takes time, so they must save
// 2% of the plane. A rounded plane comes out far smaller, so there 0.1% is enough.
PORTABLE void choose_runs(PlaneCode &code, bool rounded, int size, int literals, int nonzero,
                          int runs) {
    constexpr int BITS_PER_RUN = 22;
    const int zeros = size - nonzero;
    const int bits_per_zero = zeros ? lesser(floor_log2(size / zeros) + 1, 8) : 0;
    code.has_runs =
        ((size - literals) * bits_per_zero - runs * BITS_PER_RUN) * (rounded ? 1000 : 50) >
        8 * size;
    code.entries[0] = code.has_runs ? literals - nonzero : zeros;
}

// A code of length n takes this much of a total of code_space(0).
PORTABLE int code_space(int length) {
    return 1 << (MAX_CODE_BITS - length);
}

// Shortening a code is worth count * 2^length per unit of code space, so the best code gives every
// symbol about the same worth. The bits of a float serve as its logarithm. False if all codes come
// out equally long, which Zstandard cannot describe.
template <class Team>
PORTABLE bool choose_lengths(Team team, const uint32_t *counts, bool is_exact, int uncoded_bits,
                             uint8_t *lengths) {
    constexpr int EACH = 256 / Team::SIZE;
    constexpr int OCTAVE = 23;
    int worth[EACH];
    int length[EACH];
    for (int i = 0; i < EACH; i++) {
        const int symbol = i * Team::SIZE + team.rank();
        worth[i] = (bits_as<int>(static_cast<float>(counts[symbol]) + 0.0625F) & ~255) | symbol;
        if (is_exact ? !counts[symbol] : symbol & uncoded_bits && symbol < 255)
            worth[i] = 0;
    }
    const auto room_at = [&](int level) {
        int used = 0;
        for (int i = 0; i < EACH; i++) {
            length[i] = lesser(greater((level - worth[i]) >> OCTAVE, 1), MAX_CODE_BITS);
            used += worth[i] ? code_space(length[i]) : 0;
        }
        return code_space(0) - team.sum(used);
    };
    int too_low = bits_as<int>(1.0F);
    for (int step = 16 << OCTAVE; step >= 1 << 12; step /= 2)
        if (room_at(too_low + step) < 0)
            too_low += step;
    for (int room = room_at(too_low + (1 << 12)); room > 0;) {
        int best = 0;
        for (int i = 0; i < EACH; i++)
            if (worth[i] && code_space(length[i]) <= room)
                best = greater(best, worth[i] + (length[i] << OCTAVE));
        best = team.max(best);
        int taken = 0;
        for (int i = 0; i < EACH; i++)
            if (worth[i] + (length[i] << OCTAVE) == best)
                taken = code_space(length[i]--);
        room -= team.sum(taken);
    }
    int longest = 0;
    for (int i = 0; i < EACH; i++) {
        length[i] = worth[i] ? length[i] : 0;
        lengths[i * Team::SIZE + team.rank()] = static_cast<uint8_t>(length[i]);
        longest = greater(longest, length[i]);
    }
    return team.max(longest) > 8 || uncoded_bits || is_exact;
}

// The weights of the symbols before the `last`, at four bits each. The format has room for 128.
PORTABLE int list_weights(HuffmanWorkspace &w, int last, int longest) {
    if (last > 128)
        return MAX_TREE_BYTES + 1;
    const auto weight_of = [&](int symbol) {
        return symbol < last && w.lengths[symbol] ? longest + 1 - w.lengths[symbol] : 0;
    };
    w.tree[0] = static_cast<uint8_t>(127 + last);
    for (int symbol = 0; symbol < last; symbol += 2)
        w.tree[1 + symbol / 2] =
            static_cast<uint8_t>(weight_of(symbol) << 4 | weight_of(symbol + 1));
    return 1 + (last + 1) / 2;
}

// The weights of the symbols before the last coded one, coded by two FSE states that take turns. If
// they are few or all equal, they are listed instead.
PORTABLE int describe_tree(HuffmanWorkspace &w, int last) {
    constexpr int STATES = 1 << HuffmanWorkspace::LOG;
    int longest = MAX_CODE_BITS;
    while (!w.of_length[longest])
        longest--;
    w.of_length[w.lengths[last]]--;
    w.of_length[0] -= 255 - last;
    if (last <= 32 || w.of_length[w.lengths[0]] == last)
        return list_weights(w, last, longest);
    int commonest = 0;
    int given = 0;
    const auto weight_of = [&](int length) { return length ? longest + 1 - length : 0; };
    for (int weight = 0; weight <= longest; weight++) {
        const int count = w.of_length[weight_of(weight)]; // the mapping is its own inverse
        w.shares[weight] = static_cast<int8_t>(count ? greater(count * STATES / last, 1) : 0);
        given += w.shares[weight];
        if (w.shares[weight] > w.shares[commonest])
            commonest = weight;
    }
    w.shares[commonest] = static_cast<int8_t>(w.shares[commonest] + STATES - given);
    BitWriter writer{w.tree + 1};
    fse_describe(w.shares, HuffmanWorkspace::LOG, writer);
    fse_spread(w.shares, longest + 1, HuffmanWorkspace::LOG, w.symbol_at);
    for (int weight = 0, first = 0; weight <= longest; first += w.shares[weight++])
        w.first_state[weight] = w.filled[weight] = static_cast<uint8_t>(first);
    for (int state = 0; state < STATES; state++)
        w.states[w.filled[w.symbol_at[state]]++] = static_cast<uint8_t>(state);

    int turn = w.states[w.first_state[weight_of(w.lengths[last - 1])]];
    int other = w.states[w.first_state[weight_of(w.lengths[last - 2])]];
    for (int symbol = last - 3; symbol >= 0; symbol--) {
        const int weight = weight_of(w.lengths[symbol]);
        const int share = static_cast<uint8_t>(w.shares[weight]);
        const int next = turn + STATES;
        int bits = HuffmanWorkspace::LOG - floor_log2(share);
        bits -= (next >> bits) < share;
        writer.put(next & ((1 << bits) - 1), bits);
        turn = other;
        other = w.states[w.first_state[weight] + (next >> bits) - share];
    }
    writer.put(turn, HuffmanWorkspace::LOG);
    writer.put(other, HuffmanWorkspace::LOG);
    writer.put(1, 1);
    writer.finish_byte();
    w.tree[0] = static_cast<uint8_t>(writer.size);
    return writer.size + 1;
}

// `is_exact` says that the histogram counts all the bytes that the code will be used for.
template <class Team>
PORTABLE void build_code(Team team, PlaneCode &code, HuffmanWorkspace &w, bool is_exact = false) {
    int samples = 0;
    int kinds = 0;
    int last = is_exact ? 0 : 255; // the last symbol that gets a code
    int top_bits = 0;              // how many of a byte's high bits the sample ever sets
    float saved = 0;               // the sum of count * log2(count), from which the entropy follows
    for (int symbol = team.rank(); symbol < 256; symbol += Team::SIZE) {
        const auto count = static_cast<float>(code.entries[symbol]);
        samples += static_cast<int>(code.entries[symbol]);
        kinds += code.entries[symbol] > 0;
        last = code.entries[symbol] ? greater(last, symbol) : last;
        if (symbol && code.entries[symbol])
            top_bits = greater(top_bits, 8 - floor_log2(symbol & -symbol));
        saved += count * log2f(greater(count, 1.0F));
    }
    const auto total = static_cast<float>(greater(team.sum(samples), 1));
    const float entropy =
        log2f(total) - static_cast<float>(team.sum(static_cast<int>(saved))) / total;
    top_bits = team.max(top_bits);
    last = team.max(last);
    const int uncoded_bits = is_exact ? 0 : 255 >> (top_bits + 1); // with one to spare
    // A plane that shrinks by under 5% stays raw, which is much faster at both ends.
    const bool pays = (is_exact ? team.sum(kinds) > 1 : top_bits > 0) && entropy < 7.6F &&
                      choose_lengths(team, code.entries, is_exact, uncoded_bits, w.lengths);
    team.sync();
    if (!pays) {
        if (team.rank() == 0)
            code.tree_size = 0;
        return;
    }
    for (int length = team.rank(); length <= MAX_CODE_BITS; length += Team::SIZE) {
        int count = 0;
        for (const uint8_t own : w.lengths)
            count += own == length;
        w.of_length[length] = count;
    }
    team.sync();
    for (int length = 1 + team.rank(); length <= MAX_CODE_BITS; length += Team::SIZE) {
        uint32_t next = 0; // the longest codes come first
        for (int longer = length + 1; longer <= MAX_CODE_BITS; longer++)
            next += w.of_length[longer] * code_space(longer);
        for (int symbol = 0; symbol < 256; symbol++) {
            if (w.lengths[symbol] == length) {
                code.entries[symbol] = next << (32 - MAX_CODE_BITS) | length;
                next += code_space(length);
            }
        }
    }
    team.sync();
    const int size = team.max(team.rank() == 0 ? describe_tree(w, last) : 0);
    team.sync();
    for (int i = team.rank(); i < MAX_TREE_BYTES; i += Team::SIZE)
        code.tree[i] = i < size ? w.tree[i] : 0;
    if (team.rank() == 0) {
        code.tree_size = size <= MAX_TREE_BYTES ? size : 0;
        code.uncoded_bits = uncoded_bits;
    }
}

} // namespace gstage
