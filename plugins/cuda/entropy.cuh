// Turns a plane, in place, into one Zstandard block.
#pragma once

#include "plugins/cuda/runs.cuh"

namespace gstage {

// The word of a table in shared memory that byte `i` selects, found with one instruction.
DEVICE uint32_t *entry_for(const Granule &granule, int i, const uint32_t *table) {
    const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(table));
    return static_cast<uint32_t *>(
        __cvta_shared_to_generic(__dp4a(granule.at[i / 4], 4U << 8 * (i % 4), address)));
}

// A granule's Huffman codes, two to a word: the codes in the top bits, their length in the bottom.
// A funnel shift then appends a pair to a stream in one instruction.
struct CodedGranule {
    uint32_t pairs[GRANULE / 2];
    uint32_t bits = 0;

    template <bool WHOLE>
    DEVICE void look_up(const Granule &granule, int valid, const uint32_t *table) {
        const auto entry = [&](int i) {
            const uint32_t found = *entry_for(granule, i, table);
            return WHOLE || i < valid ? found : 0;
        };
#pragma unroll
        for (int i = 0; i < GRANULE / 2; i++) {
            const uint32_t a = entry(2 * i);
            const uint32_t b = entry(2 * i + 1);
            pairs[i] = ((a | __funnelshift_r(b, 0, a)) & ~1023U) | ((a + b) & 1023U);
            bits += pairs[i];
        }
        bits &= 1023;
    }

    // Zstandard reads a stream from its highest bit down, so the codes are written downwards from
    // bit `top`, below the bits `above`. A word that two threads share is stored by the one that
    // fills its lowest bit. This returns the thread's bits for the last, unfinished word, which
    // the caller ORs in after a barrier.
    DEVICE uint32_t emit(uint32_t *words, uint32_t top, uint32_t above) const {
        uint32_t *word = words + top / 32;
        uint32_t recent = above;
#pragma unroll
        for (const uint32_t pair : pairs) {
            const uint32_t next = top - pair; // only its low six bits matter
            const uint32_t full = __funnelshift_l(pair, recent, top);
            if ((top ^ next) & 32)
                *word-- = full;
            recent = __funnelshift_l(pair, recent, pair);
            top = next;
        }
        return __funnelshift_l(0, recent, top);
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

// Writes the sequences section at byte `at`, and returns where it ends.
DEVICE int emit_sequences(uint32_t *words, int at, int runs, bool repeats_tables,
                          const SequenceTables &tables, Field own, int bits_before, int bits) {
    const int thread = static_cast<int>(threadIdx.x);
    const Field header = sequences_header(runs, repeats_tables);
    if (thread == 0)
        emit_field(words, 8 * at, header.value);
    at += header.bytes();
    if (!repeats_tables) {
        if (thread < tables.description_size)
            emit_field(words, 8 * (at + thread), tables.description[thread]);
        at += tables.description_size;
    }
    if (own.bits)
        emit_field(words, 8 * at + bits - bits_before - own.bits,
                   own.value | static_cast<uint64_t>(thread == 0) << own.bits);
    return at + bits / 8 + 1;
}

// Puts the headers in front of the `size` bytes that the plane has become.
template <int SIZE>
DEVICE void finish_plane(Block<SIZE> &block, int number, Field literals_header, int tree_size,
                         int size) {
    const int start = PLANE_HEAD - tree_size - literals_header.bytes();
    const Field header = block_header(PLANE_HEAD - start + size, literals_header.bits, false);
    uint8_t *head = block.planes[number].head;
    literals_header.store(head + start);
    header.store(head + start - header.bytes());
    block.coded[number] =
        (start - header.bytes()) << 16 | (PLANE_HEAD - start + header.bytes() + size);
}

// Consecutive planes of zeros become one RLE block, which the first of them holds.
template <int SIZE>
DEVICE void finish_zeros(Block<SIZE> &block, int number, int size) {
    int end = number + 1;
    while (end < SIZE && !block.bits_in(end))
        end++;
    const Field whole = zeros_block((end - number) * size);
    whole.store(block.planes[number].head);
    block.coded[number] = number && !block.bits_in(number - 1) ? 0 : whole.bytes();
}

// Codes the first `size` bytes of a plane. `has_tables` says whether an earlier plane of the block
// had sequences. The plane's head holds its tree already.
template <int SIZE>
DEVICE void code_plane(Block<SIZE> &block, int number, int size, const SequenceTables &tables,
                       bool &has_tables) {
    constexpr int WARPS = Block<SIZE>::WARPS;
    constexpr int STREAM_WARPS = WARPS / 4;
    constexpr int PER_STREAM = 32 * STREAM_WARPS;
    constexpr int SEQUENCE_SHIFT = 18; // sums of literal and of sequence bits share a word
    constexpr uint32_t LITERAL_BITS = (1U << SEQUENCE_SHIFT) - 1;
    const int thread = static_cast<int>(threadIdx.x);
    const bool writes_headers = thread == (number * 32 + 63) % Block<SIZE>::THREADS;
    uint8_t *plane = block.planes[number].bytes;
    auto *words = reinterpret_cast<uint32_t *>(plane);

    const uint32_t set_bits = block.bits_in(number);
    if (!set_bits) {
        if (writes_headers)
            finish_zeros(block, number, size);
        return;
    }
    const Literals literals =
        block.has_runs[number] ? remove_runs(block, plane, size) : Literals{size, 0};
    const int tree_size = static_cast<int>(block.tree_sizes[number]);
    const bool tries_codes = tree_size && literals.count >= FEWEST_CODED_LITERALS &&
                             !(set_bits & block.uncoded_bits[number]);
    if (!tries_codes && !literals.runs) {
        if (writes_headers)
            finish_plane(block, number, {0, 0}, 0, size);
        return;
    }

    const int stream = thread / PER_STREAM;
    const int stream_length = (literals.count + 3) / 4;
    const int first = stream * stream_length + thread % PER_STREAM * GRANULE;
    const int valid =
        tries_codes ? lesser((stream + 1) * stream_length, literals.count) - first : 0;
    CodedGranule coded;
    if (__all_sync(ALL_LANES, valid >= GRANULE))
        coded.look_up<true>(load_unaligned<GRANULE / 4>(plane, first), valid, block.tables[number]);
    else if (valid > 0)
        coded.look_up<false>(load_unaligned<GRANULE / 4>(plane, first), valid,
                             block.tables[number]);
    const Field sequence =
        thread < literals.runs ? tables.sequence_of(block.run_starts, thread) : Field{0, 0};
    const BlockSum<WARPS> sum(coded.bits | sequence.bits << SEQUENCE_SHIFT,
                              block.code_sums[number]);

    // Lane n has the figures of the stream that warp n works on.
    uint32_t stream_bits = sum.of_warp & LITERAL_BITS;
#pragma unroll
    for (int distance = 1; distance < STREAM_WARPS; distance *= 2)
        stream_bits += __shfl_xor_sync(ALL_LANES, stream_bits, distance);
    const bool leads = lane_id() % STREAM_WARPS == 0 && lane_id() < WARPS;
    const uint32_t stream_size = leads ? stream_bits / 8 + 1 : 0;
    const int coded_size = static_cast<int>(warp_sum(stream_size));
    const int head_size = tree_size + JUMP_TABLE_BYTES;
    const bool uses_codes = tries_codes && head_size + coded_size + 4 < literals.count;
    if (uses_codes) {
        const uint32_t start = warp_sum(lane_id() < stream * STREAM_WARPS ? stream_size : 0);
        const uint32_t below = sum.of_warps((stream + 1) * STREAM_WARPS) - sum.before;
        const uint32_t top = 8 * start + (below & LITERAL_BITS);
        const uint32_t bottom = top - coded.bits;
        const uint32_t rest = valid > 0 ? coded.emit(words, top, thread % PER_STREAM == 0) : 0;
        if (valid > 0 && valid <= GRANULE && bottom % 32 == 0)
            words[bottom / 32] = 0; // the stream ends here, so no other thread stores it
        const int stale = literals.runs ? literals.count : coded_size + 1;
        for (int i = (coded_size + 3) / 4 + thread; 4 * i < stale; i += Block<SIZE>::THREADS)
            words[i] = 0;
        if (warp_id() == 0 && leads && lane_id() < 3 * STREAM_WARPS)
            reinterpret_cast<uint16_t *>(plane - JUMP_TABLE_BYTES)[lane_id() / STREAM_WARPS] =
                static_cast<uint16_t>(stream_size);
        __syncthreads();
        if (rest)
            atomicOr(words + bottom / 32, rest);
    }
    int end = uses_codes ? coded_size : literals.count;
    if (literals.runs)
        end = emit_sequences(words, end, literals.runs, has_tables, tables, sequence,
                             static_cast<int>(sum.before >> SEQUENCE_SHIFT),
                             static_cast<int>(sum.of_warps(WARPS) >> SEQUENCE_SHIFT));
    else
        end += uses_codes; // a zero byte: no sequences
    has_tables |= literals.runs > 0;
    if (!writes_headers)
        return;
    if (uses_codes) {
        finish_plane(block, number, huffman_literals_header(literals.count, head_size + coded_size),
                     head_size, end);
    } else {
        finish_plane(block, number,
                     literals.runs ? raw_literals_header(literals.count) : Field{0, 0}, 0, end);
    }
}

} // namespace gstage
