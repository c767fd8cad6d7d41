// Codes a plane's literals and runs, in place, as the parts of one Zstandard block.
#pragma once

#include "plugins/cuda/runs.cuh"

namespace gstage {

// What has become of a plane. Its literals, raw or coded, lie at its start.
struct alignas(16) CodedPlane {
    uint16_t streams[4]; // the size of each Huffman stream; zeros if the literals are raw
    uint16_t literals, runs, sequence_bytes;
    int16_t sequences_word; // counted from the plane's start

    static DEVICE CodedPlane raw(int size) {
        return {{}, static_cast<uint16_t>(size), 0, 0, 0};
    }
};

// One thread's stretch of a Huffman stream, which has 1, 5, 9, 13 or 17 words of literals. The
// number is odd, so that the lanes read from different banks.
class CodedStretch {
  public:
    uint32_t bits = 0;

    // The stream is the bytes from `start` to `end`, and this is thread `member` of `members`. The
    // longest of the four streams has `most` bytes.
    DEVICE CodedStretch(int start, int end, uint32_t most, int member, uint32_t members)
        : groups(static_cast<int>((most + 12 * members - 1) / (16 * members))) {
        const int first = member * (1 + 4 * groups);
        left = ((end - start + 3) >> 2) - first;
        from = end - 4 * left;
        skipped = start - from;
    }
    DEVICE bool is_empty() const {
        return left <= 0;
    }
    DEVICE bool is_last() const {
        return left > 0 && left <= 1 + 4 * groups;
    }

    DEVICE void look_up(const uint32_t *plane, const uint32_t *table) {
        const uint32_t *words = plane + (from >> 2);
        uint32_t below = words[0];
        for_each_word([&](int i) {
            const uint32_t above = words[i + 1];
            const uint32_t word = __funnelshift_r(below, above, 8 * from);
            below = above;
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const auto entry = [&](int byte) {
                    const uint32_t found = *entry_for(word, byte, table);
                    return i || byte >= skipped ? found : 0;
                };
                const uint32_t a = entry(2 * half);
                const uint32_t b = entry(2 * half + 1);
                const uint32_t pair =
                    ((a | __funnelshift_r(b, 0, a)) & ~LENGTH) | ((a + b) & LENGTH);
                pairs[2 * i + half] = !i || i < left ? pair : 0;
                bits += pairs[2 * i + half];
            }
        });
        bits &= LENGTH;
    }

    // Zstandard reads a stream from its highest bit down, so the codes are written downwards from
    // bit `top`, below the bits `above`. A word that two threads share is stored by the one that
    // fills its lowest bit. This returns the thread's bits for the last, unfinished word, which
    // the caller ORs in after a barrier.
    DEVICE uint32_t emit(uint32_t *words, uint32_t top, uint32_t above) const {
        auto address = static_cast<uint32_t>(__cvta_generic_to_shared(words + top / 32));
        uint32_t recent = above;
        for_each_word([&](int i) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const uint32_t pair = pairs[2 * i + half];
                const uint32_t next = top - pair; // only its low six bits matter
                const uint32_t full = __funnelshift_l(pair, recent, top);
                const uint32_t crosses = (top ^ next) & 32;
                if (crosses)
                    *static_cast<uint32_t *>(__cvta_shared_to_generic(address)) = full;
                // Small integers are denormal floats, so this subtracts 4 or 0 in one instruction.
                address = bits_as<uint32_t>(
                    fmaf(bits_as<float>(crosses), -0.125F, bits_as<float>(address)));
                recent = __funnelshift_l(pair, recent, pair);
                top = next;
            }
        });
        return __funnelshift_l(0, recent, top);
    }

  private:
    static constexpr int MOST_WORDS = 17;
    static constexpr uint32_t LENGTH = 1023;
    int groups;  // of four words, after the first word
    int left;    // words from this stretch's start to the stream's end
    int from;    // the byte at which the stretch starts, so that its words end with the stream
    int skipped; // bytes of its first word that lie before the stream, if it is above 0
    // Two codes in the top bits of a word, and their length in the bottom. A funnel shift then
    // appends a pair to a stream in one instruction.
    uint32_t pairs[2 * MOST_WORDS] = {};

    template <class Visit>
    DEVICE void for_each_word(Visit visit) const {
#pragma unroll
        for (int i = 0; i < MOST_WORDS; i++) {
            if (i % 4 == 1 && i / 4 >= groups)
                break;
            visit(i);
        }
    }
};

// ORs a field of up to 40 bits into zeroed memory, from bit `at` up.
DEVICE void emit_field(uint32_t *words, uint32_t at, uint64_t value) {
    const auto low = static_cast<uint32_t>(value);
    const auto high = static_cast<uint32_t>(value >> 32);
    const uint32_t pieces[] = {__funnelshift_l(0, low, at), __funnelshift_l(low, high, at),
                               __funnelshift_l(high, 0, at)};
#pragma unroll
    for (int i = 0; i < 3; i++)
        atomicOr(words + at / 32 + i, pieces[i]);
}

// One thread's sequences. It has two only if there are more runs than threads.
struct OwnSequences {
    Field first = {0, 0}, second = {0, 0};

    template <class Team>
    DEVICE void find(const SequenceTables &tables, const uint32_t *starts, int runs) {
        const bool has_two = runs > Team::SIZE;
        const int number = Team::rank() << has_two;
        if (number < runs)
            first = tables.sequence_of(starts, number);
        if (has_two && number + 1 < runs)
            second = tables.sequence_of(starts, number + 1);
    }
    DEVICE int bits() const {
        return first.bits + second.bits;
    }
    // They go downwards from bit `top`. The team's first has the end mark above it.
    DEVICE void emit(uint32_t *words, uint32_t top, bool has_mark) const {
        if (first.bits)
            emit_field(words, top - first.bits,
                       first.value | static_cast<uint64_t>(has_mark) << first.bits);
        if (second.bits)
            emit_field(words, top - bits(), second.value);
    }
};

// The Huffman code to try on a plane.
struct CodeToTry {
    const uint32_t *table; // in shared memory
    int tree_size;         // 0: leave the literals raw
};

// The team has one or two warps for each stream, and 64 bytes or fewer for each thread. `totals`
// has a word for each warp. The plane and `result` are complete after the caller's next barrier.
template <class Team, int SIZE>
DEVICE void code_plane(Plane<SIZE> &plane, Literals literals, CodeToTry code,
                       const SequenceTables *tables, uint32_t *totals, CodedPlane &result) {
    constexpr int STREAM_WARPS = Team::COUNT / 4;
    constexpr int MEMBERS = 32 * STREAM_WARPS;
    constexpr int SEQUENCE_SHIFT = 18; // sums of literal and of sequence bits share a word
    constexpr uint32_t LITERAL_BITS = (1U << SEQUENCE_SHIFT) - 1;
    static_assert(STREAM_WARPS <= 2 && SIZE <= 64 * Team::SIZE);
    const bool tries_codes = code.tree_size && literals.count >= FEWEST_CODED_LITERALS;
    const int stream = Team::rank() / MEMBERS;
    const int member = Team::rank() % MEMBERS;
    const int quarter = (literals.count + 3) >> 2;
    OwnSequences sequences;
    if (literals.runs)
        sequences.find<Team>(*tables, literals.starts_in(plane), literals.runs);
    CodedStretch stretch(stream * quarter, lesser((stream + 1) * quarter, literals.count), quarter,
                         member, MEMBERS);
    if (tries_codes && !stretch.is_empty())
        stretch.look_up(plane.words, code.table);
    const uint32_t own = stretch.bits | sequences.bits() << SEQUENCE_SHIFT;
    const uint32_t within = warp_scan(own);
    const WarpTotals<Team> sums(within, totals);
    const uint32_t before = within - own + sums.of_earlier();
    const uint32_t sequence_bits = sums.of_all() >> SEQUENCE_SHIFT;
    sequences.emit(plane.words + literals.sequences_word(),
                   sequence_bits - (before >> SEQUENCE_SHIFT), Team::rank() == 0);

    // The lane with the number of a stream's first warp has the stream's size.
    uint32_t stream_bits = sums.of_warp & LITERAL_BITS;
    if constexpr (STREAM_WARPS == 2)
        stream_bits += __shfl_xor_sync(ALL_LANES, stream_bits, 1);
    const bool leads = lane_id() % STREAM_WARPS == 0 && lane_id() < Team::COUNT;
    const uint32_t stream_size = leads ? stream_bits / 8 + 1 : 0;
    const int coded_size = static_cast<int>(warp_sum(stream_size));
    const bool uses_codes =
        tries_codes && code.tree_size + JUMP_TABLE_BYTES + coded_size + 6 < literals.count;
    if (Team::warp() == Team::COUNT - 1 && leads) {
        result.streams[lane_id() / STREAM_WARPS] = static_cast<uint16_t>(uses_codes * stream_size);
        if (lane_id() == 0) {
            result.literals = static_cast<uint16_t>(literals.count);
            result.sequences_word = static_cast<int16_t>(literals.sequences_word());
            result.runs = static_cast<uint16_t>(literals.runs);
            result.sequence_bytes = literals.runs ? sequence_bits / 8 + 1 : 0;
        }
    }
    if (!uses_codes)
        return;
    const uint32_t start = warp_sum(lane_id() < stream * STREAM_WARPS ? stream_size : 0);
    const uint32_t top =
        8 * start + ((sums.of_first((stream + 1) * STREAM_WARPS) - before) & LITERAL_BITS);
    const uint32_t bottom = top - stretch.bits;
    const uint32_t rest = stretch.is_empty() ? 0 : stretch.emit(plane.words, top, member == 0);
    if (stretch.is_last() && bottom % 32 == 0)
        plane.words[bottom / 32] = 0; // the stream ends here, so no other thread stores it
    Team::sync();
    if (rest)
        atomicOr(plane.words + bottom / 32, rest);
}

} // namespace gstage
