/* Deals the streams out to the lanes of a kernel, and has the kernels that need no vectors. */
#include "common/simd/huffman_rounds.h"

/* The 16 registers of x86-64 hold no more. */
enum { SCALAR_LANES = 8 };

/* In each round, so as to keep the memory about as busy as it can be. */
enum { SINGLE_READ_AHEAD = 128, MULTIPLE_READ_AHEAD = 384 };

/* The entries that run_single collects stay in the first-level cache. */
enum { MOST_SINGLE_ROUNDS = 102, SINGLE_PITCH = 544 };

/* The tables with several symbols in an entry are worth making for this many symbols. */
enum { FEWEST_FOR_MULTIPLE = 8192 };

/* They beat single symbols, and vectors, up to these mean lengths of a code, in halves of a bit. */
enum { MULTIPLE_BEATS_SINGLE = 10, MULTIPLE_BEATS_VECTORS = 5 };

/* Makes the table for `bits` bits from the smaller ones. An entry is a symbol, followed by the
 * entry for the bits that remain after it. */
static void build_level(huffman_code *code, int bits) {
    const uint8_t *symbol = code->sorted;
    size_t short_space = 0;
    for (int length = HUFFMAN_BITS; length > 0; length--) {
        symbol += length > bits ? code->of_length[length] : 0;
        short_space += length > bits ? 0 : (size_t)code->of_length[length] << (bits - length);
    }
    /* Codes that are longer than the bits come first. */
    size_t at = (size_t)1 << bits;
    memset(code->symbols + at, 0, (at - short_space) * sizeof *code->symbols);
    memset(code->extents + at, 0, (at - short_space) * sizeof *code->extents);
    at += at - short_space;
    for (int length = bits; length > 0; length--) {
        size_t rest = (size_t)1 << (bits - length);
        for (const uint8_t *end = symbol + code->of_length[length]; symbol < end; symbol++) {
            uint64_t first = *symbol;
            uint64_t *restrict symbols = code->symbols + at;
            huffman_extent *restrict extents = code->extents + at;
            for (size_t i = 0; i < rest; i++)
                symbols[i] = code->symbols[rest + i] << 8 | first;
            for (size_t i = 0; i < rest; i++)
                extents[i] = (huffman_extent){(uint8_t)(code->extents[rest + i].bits + length),
                                              (uint8_t)(code->extents[rest + i].count + 1)};
            at += rest;
        }
    }
}

static void build_multiple(huffman_code *code) {
    int shortest = 1;
    while (!code->of_length[shortest])
        shortest++;
    for (int bits = 0; bits <= HUFFMAN_BITS; bits++)
        if (bits <= HUFFMAN_BITS - shortest || bits == HUFFMAN_BITS)
            build_level(code, bits);
    code->most_in_entry = (int)min_u64((uint64_t)(HUFFMAN_BITS / shortest), 8);
    for (size_t i = HUFFMAN_ENTRIES; shortest == 1 && i < 2 * (size_t)HUFFMAN_ENTRIES; i++) {
        if (code->extents[i].count <= 8)
            continue;
        code->extents[i] = (huffman_extent){0, 8};
        for (int k = 0; k < 8; k++)
            code->extents[i].bits += code->lengths[code->symbols[i] >> 8 * k & 255];
    }
}

/* A set bit follows the lane's bits. Where it has moved to then tells how many have been used. The
 * fences keep everything else in memory, which leaves the registers to the words. */
ALWAYS_INLINE void begin_round(lanes *l, size_t round, size_t ahead_bytes, uint64_t *words) {
    atomic_signal_fence(memory_order_seq_cst);
    lanes_read_ahead(l, ahead_bytes);
    lanes_prefetch(l, l->next[round % SCALAR_LANES], 1);
#pragma GCC unroll 8
    for (int i = 0; i < SCALAR_LANES; i++)
        words[i] = bits_peek(l->origin, l->next[i]) | 1;
}

ALWAYS_INLINE void end_round(lanes *l, const uint64_t *words) {
#pragma GCC unroll 8
    for (int i = 0; i < SCALAR_LANES; i++) {
        atomic_signal_fence(memory_order_seq_cst);
        l->next[i] -= __builtin_ctzll(words[i]);
    }
}

/* Storing whole entries in one array saves a shift for each symbol, and a register for each lane.
 * They are volatile because compilers would gather them into vectors, at a loss. */
static void run_single(const huffman_code *code, lanes *l, size_t rounds) {
    uint16_t entries[SCALAR_LANES * SINGLE_PITCH];
    const uint16_t *table = code->next;
    size_t count = rounds * LOOKUPS;
    for (volatile uint16_t *at = entries; at < entries + count; at += LOOKUPS, rounds--) {
        uint64_t words[SCALAR_LANES];
        begin_round(l, rounds, SINGLE_READ_AHEAD, words);
#pragma GCC unroll 8
        for (size_t k = 0; k < LOOKUPS; k++) {
#pragma GCC unroll 8
            for (size_t i = 0; i < SCALAR_LANES; i++) {
                uint64_t entry = table[words[i] >> (64 - HUFFMAN_BITS)];
                at[i * SINGLE_PITCH + k] = (uint16_t)entry;
                words[i] <<= entry & 63;
            }
        }
        end_round(l, words);
    }
    for (size_t i = 0; i < SCALAR_LANES; i++) {
        uint8_t *to = l->to[i];
        for (size_t at = 0; at < count; at++)
            to[at] = (uint8_t)(entries[i * SINGLE_PITCH + at] >> 8);
        l->to[i] += count;
    }
}

static void run_multiple(const huffman_code *code, lanes *l, size_t rounds) {
    uint8_t *to[SCALAR_LANES];
    memcpy((void *)to, (void *)l->to, sizeof to);
    for (; rounds; rounds--) {
        uint64_t words[SCALAR_LANES];
        begin_round(l, rounds, MULTIPLE_READ_AHEAD, words);
#pragma GCC unroll 8
        for (size_t k = 0; k < LOOKUPS; k++) {
#pragma GCC unroll 8
            for (int i = 0; i < SCALAR_LANES; i++) {
                size_t index = words[i] >> (64 - HUFFMAN_BITS);
                words[i] <<= code->extents[HUFFMAN_ENTRIES + index].bits & 63;
                memcpy(to[i], &code->symbols[HUFFMAN_ENTRIES + index], sizeof(uint64_t));
                to[i] += code->extents[HUFFMAN_ENTRIES + index].count;
            }
        }
        end_round(l, words);
    }
    memcpy((void *)l->to, (void *)to, sizeof to);
}

static const lanes_kernel single = {.run = run_single,
                                    .round_grain = 1,
                                    .most_rounds = MOST_SINGLE_ROUNDS,
                                    .width = SCALAR_LANES,
                                    .fewest_busy = 1};

static const lanes_kernel multiple = {.run = run_multiple,
                                      .round_grain = 1,
                                      .most_rounds = SIZE_MAX,
                                      .width = SCALAR_LANES,
                                      .fewest_busy = 1,
                                      .is_multiple = true};

/* Runs the kernel for as long as enough of the streams have work for it. A lane that is done with
 * its stream takes the next one. */
static void run_kernel(const lanes_kernel *kernel, const huffman_code *code, const uint8_t *base,
                       huffman_stream *streams, size_t count, read_ahead *ahead) {
    /* A grain of rounds moves a lane on by up to `advance` bytes, and writes up to `reach`. */
    size_t most_in_entry = kernel->is_multiple ? (size_t)code->most_in_entry : 1;
    size_t advance = kernel->round_grain * LOOKUPS * most_in_entry;
    size_t reach = kernel->is_multiple ? advance - most_in_entry + sizeof(uint64_t) : advance;
    int64_t grain_bits = (int64_t)kernel->round_grain * ROUND_BITS;
    huffman_stream *active[MOST_LANES];
    lanes l;
    l.origin = base + BITS_MARGIN;
    for (size_t busy = 0, taken = 0;;) {
        size_t least_room = SIZE_MAX;
        size_t least_bits = SIZE_MAX;
        for (size_t i = 0; i < busy || (busy < kernel->width && taken < count);) {
            if (i == busy)
                active[busy++] = &streams[taken++];
            const huffman_stream *stream = active[i];
            l.to[i] = stream->to;
            l.next[i] = 8 * (stream->bits.start - l.origin) + stream->bits.left - 1;
            if ((size_t)(stream->end - stream->to) < reach || l.next[i] < grain_bits) {
                active[i] = active[--busy];
                continue;
            }
            least_room = min_u64(least_room, (size_t)(stream->end - stream->to));
            least_bits = min_u64(least_bits, (size_t)l.next[i++]);
        }
        if (!busy || busy < kernel->fewest_busy)
            return;
        for (size_t i = busy; i < kernel->width; i++) { /* idle lanes repeat the first one's work */
            l.to[i] = l.to[0];
            l.next[i] = l.next[0];
        }
        size_t grains =
            min_u64(1 + (least_room - reach) / advance, least_bits / (size_t)grain_bits);
        size_t rounds = min_u64(grains * kernel->round_grain, kernel->most_rounds);
        l.ahead = *ahead;
        kernel->run(code, &l, rounds);
        *ahead = l.ahead;
        for (size_t i = 0; i < busy; i++) {
            active[i]->to = l.to[i];
            active[i]->bits.left = l.next[i] + 1 - 8 * (active[i]->bits.start - l.origin);
        }
    }
}

/* Whether the tables with several symbols in an entry pay for what is left of the streams. */
static bool multiple_pays(const huffman_code *code, const huffman_stream *streams, size_t count,
                          int64_t longest_mean) {
    int64_t symbols = 0;
    int64_t bits = 0;
    for (const huffman_stream *stream = streams; stream < streams + count; stream++) {
        symbols += stream->end - stream->to;
        bits += stream->bits.left;
    }
    return (code->most_in_entry || symbols >= FEWEST_FOR_MULTIPLE) &&
           2 * bits <= longest_mean * symbols;
}

void SIMD_NAME(huffman_lanes)(huffman_code *code, const uint8_t *base, huffman_stream *streams,
                              size_t count, read_ahead *ahead) {
#ifdef __AVX512VBMI2__
    if (!multiple_pays(code, streams, count, MULTIPLE_BEATS_VECTORS)) {
        run_kernel(&huffman_two_vectors, code, base, streams, count, ahead);
        run_kernel(&huffman_one_vector, code, base, streams, count, ahead);
    }
#endif
    bool is_multiple = multiple_pays(code, streams, count, MULTIPLE_BEATS_SINGLE);
    if (is_multiple && !code->most_in_entry)
        build_multiple(code);
    run_kernel(is_multiple ? &multiple : &single, code, base, streams, count, ahead);
}
