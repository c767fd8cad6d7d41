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
    uint32_t shares_runs;  // its runs are nearly those of the plane before
    uint32_t uncoded_bits; // a plane in which a byte has one of these cannot use the code
};

struct HuffmanWorkspace {
    static constexpr int LOG = 6;
    static constexpr int LENGTHS = MAX_CODE_BITS + 1;
    static constexpr int PARTS = 32; // of the symbols, which the team's members share out
    static constexpr int PART = 256 / PARTS;
    static constexpr int FIELDS = 256 + 4;
    uint8_t lengths[256];
    uint16_t of_length[LENGTHS];
    uint16_t of_part[PARTS][LENGTHS];
    int8_t shares[LENGTHS];
    uint8_t first_state[LENGTHS + 1];
    uint8_t states[1 << LOG];
    uint32_t fields[FIELDS]; // of the description: a value << 8 | its number of bits
    uint8_t head[16];        // the description's table
};

PORTABLE float rough_log2(float value) {
#ifdef __CUDA_ARCH__
    return __log2f(value);
#else
    return log2f(value);
#endif
}

// Decides from a sample of `size` bytes whether to look for runs of zeros, and puts the number of
// zeros that will remain literals into the histogram. Finding runs takes time, so they must save
// 2% of the plane.
PORTABLE void choose_runs(PlaneCode &code, int size, int literals, int nonzero, int runs) {
    constexpr int BITS_PER_RUN = 22;
    const int zeros = size - nonzero;
    const int bits_per_zero = zeros ? lesser(floor_log2(size / zeros) + 1, 8) : 0;
    code.has_runs = ((size - literals) * bits_per_zero - runs * BITS_PER_RUN) * 50 > 8 * size;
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
    // What room is left goes to the best symbols that fit. Those with one count and length differ
    // only in their low bits, and are shortened together.
    for (int room = room_at(too_low + (1 << 12)); room > 0;) {
        const auto merit = [&](int i) { return worth[i] + (length[i] << OCTAVE); };
        int best = 0;
        for (int i = 0; i < EACH; i++)
            if (worth[i] && code_space(length[i]) <= room)
                best = greater(best, merit(i));
        best = team.max(best);
        int chosen = 0;
        for (int i = 0; i < EACH; i++)
            chosen = merit(i) == best ? length[i] : chosen;
        chosen = team.max(chosen);
        const int least = greater(best & ~255, best + 1 - (room >> (MAX_CODE_BITS - chosen)));
        int taken = 0;
        for (int i = 0; i < EACH; i++)
            if (length[i] == chosen && merit(i) >= least)
                taken += code_space(length[i]--);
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

// Counts the codes of each length, and numbers them: the longest first, and then by symbol.
template <class Team>
PORTABLE void assign_codes(Team team, HuffmanWorkspace &w, uint32_t *entries) {
    using W = HuffmanWorkspace;
    for (int part = team.rank(); part < W::PARTS; part += Team::SIZE) {
        for (uint16_t &count : w.of_part[part])
            count = 0;
        for (int i = 0; i < W::PART; i++)
            w.of_part[part][w.lengths[part * W::PART + i]]++;
    }
    team.sync();
    for (int length = team.rank(); length < W::LENGTHS; length += Team::SIZE) {
        int before = 0;
        for (auto &counts : w.of_part) {
            const int own = counts[length];
            counts[length] = static_cast<uint16_t>(before);
            before += own;
        }
        w.of_length[length] = static_cast<uint16_t>(before);
    }
    team.sync();
    for (int part = team.rank(); part < W::PARTS; part += Team::SIZE) {
        uint16_t *next = w.of_part[part]; // each length's next code, in units of code space
        for (int length = MAX_CODE_BITS, longer = 0; length > 0; length--) {
            next[length] = static_cast<uint16_t>(longer + next[length] * code_space(length));
            longer += w.of_length[length] * code_space(length);
        }
        for (int symbol = part * W::PART; symbol < (part + 1) * W::PART; symbol++) {
            const int length = w.lengths[symbol];
            entries[symbol] = length ? uint32_t{next[length]} << (32 - MAX_CODE_BITS) | length : 0;
            next[length] = static_cast<uint16_t>(next[length] + code_space(length));
        }
    }
}

// Zstandard describes a code by the weights of the symbols before the last coded one. They are
// coded by two FSE states that take turns. If they are few or all equal, they are listed instead.
template <class Team>
struct TreeDescription {
    using W = HuffmanWorkspace;
    static constexpr int STATES = 1 << W::LOG;
    static constexpr int SLOT_OF_STATE = 3; // the inverse of the stride with which slots spread
    static_assert(SLOT_OF_STATE * fse_stride(STATES) % STATES == 1);
    Team team;
    W &w;
    int last;
    int longest = MAX_CODE_BITS;

    // Returns the size. Nothing is written if that is above MAX_TREE_BYTES.
    PORTABLE int write(uint8_t *tree) {
        while (!w.of_length[longest])
            longest--;
        if (last <= 32 || described(w.lengths[0]) == last)
            return list(tree);
        const int head_size = team.max(team.rank() == 0 ? share_states() : 0);
        team.sync();
        order_states();
        follow_states();
        const int size = 1 + head_size + team.max(join_fields());
        team.sync();
        if (size > MAX_TREE_BYTES)
            return size;
        for (int i = team.rank(); i < size; i += Team::SIZE) {
            const int at = i - 1 - head_size;
            tree[i] = static_cast<uint8_t>(at >= 0 ? w.fields[at / 4] >> 8 * (at % 4)
                                           : i     ? w.head[i - 1]
                                                   : size - 1);
        }
        return size;
    }

    // The mapping is its own inverse.
    PORTABLE int weight_of(int length) const {
        return length ? longest + 1 - length : 0;
    }
    PORTABLE int described(int length) const {
        return w.of_length[length] - (length ? length == w.lengths[last] : 255 - last);
    }

    // Each weight takes four bits. The format has room for 128.
    PORTABLE int list(uint8_t *tree) const {
        if (last > 128)
            return MAX_TREE_BYTES + 1;
        if (team.rank() == 0)
            tree[0] = static_cast<uint8_t>(127 + last);
        for (int symbol = 2 * team.rank(); symbol < last; symbol += 2 * Team::SIZE)
            tree[1 + symbol / 2] =
                static_cast<uint8_t>(weight_of(w.lengths[symbol]) << 4 |
                                     (symbol + 1 < last ? weight_of(w.lengths[symbol + 1]) : 0));
        return 1 + (last + 1) / 2;
    }

    // Gives each weight its share of the states, and returns the size of the table that says so.
    PORTABLE int share_states() const {
        int commonest = 0;
        int given = 0;
        for (int weight = 0; weight <= longest; weight++) {
            const int count = described(weight_of(weight));
            w.shares[weight] = static_cast<int8_t>(count ? greater(count * STATES / last, 1) : 0);
            given += w.shares[weight];
            if (w.shares[weight] > w.shares[commonest])
                commonest = weight;
        }
        w.shares[commonest] = static_cast<int8_t>(w.shares[commonest] + STATES - given);
        w.first_state[0] = 0;
        for (int weight = 0; weight <= longest; weight++)
            w.first_state[weight + 1] =
                static_cast<uint8_t>(w.first_state[weight] + w.shares[weight]);
        BitWriter writer{w.head};
        fse_describe(w.shares, W::LOG, writer);
        return writer.size;
    }

    // Lists the states by their weights, and readies each field for `follow_states`.
    PORTABLE void order_states() const {
        // A weight's states are those of its slots, in ascending order.
        for (int weight = 0; weight <= longest; weight++) {
            const int first = w.first_state[weight];
            const int end = w.first_state[weight + 1];
            if (first == end)
                continue;
            const auto has = [&](int state) {
                const int slot = state * SLOT_OF_STATE % STATES;
                return slot >= first && slot < end;
            };
            uint64_t own = 0;
            for (int half = 0; half < STATES; half += 32) {
                uint32_t bits = 0;
                for (int bit = team.rank(); bit < 32; bit += Team::SIZE)
                    bits |= static_cast<uint32_t>(has(half + bit)) << bit;
                own |= uint64_t{static_cast<uint32_t>(team.sum(static_cast<int>(bits)))} << half;
            }
            for (int state = team.rank(); state < STATES; state += Team::SIZE)
                if (has(state))
                    w.states[first + count_bits(own << (63 - state)) - 1] =
                        static_cast<uint8_t>(STATES + state);
        }
        for (int field = team.rank(); field < W::FIELDS; field += Team::SIZE)
            w.fields[field] = field < last - 2 ? transition(last - 3 - field)
                                               : (field == last) * (1 << 8 | 1); // the end mark
        team.sync();
    }

    // A state, with STATES added, sheds the fewest bits that bring it below twice the weight's
    // share. Adding the low half of this gives that number of bits, times 256. What is left of the
    // state, plus the high half, is STATES more than the place of the next one in the list.
    PORTABLE uint32_t transition(int symbol) const {
        const int weight = weight_of(w.lengths[symbol]);
        const int share = static_cast<uint8_t>(w.shares[weight]);
        const int most = W::LOG - floor_log2(share);
        return (STATES + w.first_state[weight] - share) << 16 | ((most << 8) - (share << most));
    }

    // The symbols are coded from the last to the first, and the two final states follow them.
    PORTABLE void follow_states() const {
        for (int turn = team.rank(); turn < 2; turn += Team::SIZE) {
            uint32_t state = w.states[w.first_state[weight_of(w.lengths[last - 1 - turn])]];
            int field = turn;
            for (uint32_t step = w.fields[field]; field < last - 2; field += 2) {
                const uint32_t next_step = w.fields[field + 2];
                const uint32_t bits = ((state + step) & 0xffff) >> 8;
                w.fields[field] = state << 8 | bits;
                state = w.states[(state >> bits) + (step >> 16) - STATES];
                step = next_step;
            }
            w.fields[field] = state << 8 | W::LOG;
        }
        team.sync();
    }

    // Packs the fields into the first words of their own array. One member returns their bytes.
    PORTABLE int join_fields() const {
        for (int first = 4 * team.rank(); first <= last; first += 4 * Team::SIZE) {
            uint32_t value = 0;
            uint32_t bits = 0;
            for (int i = 0; i < 4; i++) {
                const uint32_t field = w.fields[first + i];
                value |= (field >> 8 & ((1U << (field & 255)) - 1)) << bits;
                bits += field & 255;
            }
            w.fields[first] = value << 8 | bits;
        }
        team.sync();
        if (team.rank())
            return 0;
        uint32_t bits = 0;
        uint64_t pending = 0;
        for (int first = 0; first <= last; first += 4) {
            const uint32_t four = w.fields[first];
            const uint32_t word = bits / 32;
            pending |= uint64_t{four >> 8} << bits % 32;
            w.fields[word] = static_cast<uint32_t>(pending);
            bits += four & 255;
            pending >>= bits / 32 == word ? 0 : 32;
        }
        w.fields[bits / 32] = static_cast<uint32_t>(pending);
        return static_cast<int>((bits + 7) / 8);
    }
};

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
        saved += count * rough_log2(greater(count, 1.0F));
    }
    const auto total = static_cast<float>(greater(team.sum(samples), 1));
    const float entropy =
        rough_log2(total) - static_cast<float>(team.sum(static_cast<int>(saved))) / total;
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
    assign_codes(team, w, code.entries);
    const int size = TreeDescription<Team>{team, w, last}.write(code.tree);
    if (team.rank() == 0) {
        code.tree_size = size <= MAX_TREE_BYTES ? size : 0;
        code.uncoded_bits = uncoded_bits;
    }
}

} // namespace gstage
