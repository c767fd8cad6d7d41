/* Huffman decoding with AVX-512, where each 16-bit element of a vector is a lane.
 *
 * Loading an entry of a table for each lane would take longer than all the rest, so this needs only
 * tables that fit into registers. Zstandard's codes are canonical: the lower a code is, the longer
 * it is, and the codes of one length are consecutive numbers. So a code's length is the number of
 * limits that it lies below, and its place among all codes is a sum. */
#include "common/simd/huffman_rounds.h"

#ifdef __AVX512VBMI2__
#include <immintrin.h>

enum { VECTOR_LANES = 32, MOST_VECTORS = 2 };

/* Symbols are stored for SQUARE look-ups at a time. A burst of rounds makes whole squares. */
enum { SQUARE = 16, BURST_ROUNDS = SQUARE, BURST = BURST_ROUNDS * LOOKUPS };

/* The first 5 bits of a code choose its bucket, and the next 5 its place in that. The limits of the
 * longest 5 lengths can lie inside a bucket. */
enum { INDEX_BITS = 5, BUCKET_SIZE = HUFFMAN_ENTRIES >> INDEX_BITS, INNER_LIMITS = 5 };

/* For each vector in each round. */
enum { READ_AHEAD_BYTES = 256 };

typedef struct vector_tables {
    /* The length of a code is the number of bits that both of these entries have set. A bucket has
     * a high bit for each limit above it, and a low bit for each limit inside it. A place has all
     * high bits, and a low bit for each inner limit that is later in its bucket. */
    __m512i of_bucket, of_place;
    __m512i offsets; /* for each length, from a code to its place in `sorted` */
} vector_tables;

static vector_tables make_tables(const huffman_code *code) {
    static const uint16_t numbers[VECTOR_LANES] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10,
                                                   11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                                   22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    __m512i index = _mm512_loadu_si512(numbers);
    vector_tables t = {.of_place = _mm512_set1_epi16(-(1 << INNER_LIMITS))};
    for (int length = HUFFMAN_BITS, limit = 0, before = 0; length > 0; length--) {
        int shorter = HUFFMAN_BITS - length;
        t.offsets =
            _mm512_mask_set1_epi16(t.offsets, 1U << length, (short)(before - (limit >> shorter)));
        before += code->of_length[length];
        limit += code->of_length[length] << shorter; /* lower codes have this length or more */
        __m512i bucket = _mm512_set1_epi16((short)(limit / BUCKET_SIZE));
        __m512i place = _mm512_set1_epi16((short)(limit % BUCKET_SIZE / 2));
        __m512i high = _mm512_set1_epi16((short)(1 << (INNER_LIMITS + shorter)));
        __m512i low = _mm512_set1_epi16((short)(shorter < INNER_LIMITS ? 1 << shorter : 0));
        t.of_bucket |= _mm512_maskz_mov_epi16(_mm512_cmplt_epu16_mask(index, bucket), high) |
                       _mm512_maskz_mov_epi16(_mm512_cmpeq_epu16_mask(index, bucket), low);
        t.of_place |= _mm512_maskz_mov_epi16(_mm512_cmplt_epu16_mask(index, place), low);
    }
    return t;
}

/* The state of 32 lanes. */
typedef struct lane_vector {
    __m512i next[2];  /* as in `lanes`, in 32 bits: for the even lanes, and for the odd ones */
    __m512i words[4]; /* the bits of this round, from the first 16 to the last */
    __m512i used;     /* how many of them have been decoded */
} lane_vector;

/* The low or the high halves of the 32-bit elements of two vectors, in turn. */
ALWAYS_INLINE __m512i low_halves(__m512i even, __m512i odd) {
    return _mm512_mask_blend_epi16(0xAAAAAAAA, even, _mm512_slli_epi32(odd, 16));
}

ALWAYS_INLINE __m512i high_halves(__m512i even, __m512i odd) {
    return _mm512_mask_blend_epi16(0xAAAAAAAA, _mm512_srli_epi32(even, 16), odd);
}

/* Moves the first `count` words up by `bits`. */
ALWAYS_INLINE void shift_words(lane_vector *v, int count, __m512i bits) {
#pragma GCC unroll 4
    for (int i = 0; i < count; i++)
        v->words[i] = i < 3 ? _mm512_shldv_epi16(v->words[i], v->words[i + 1], bits)
                            : _mm512_sllv_epi16(v->words[i], bits);
}

/* This is bits_peek for each lane. */
ALWAYS_INLINE void load_words(lane_vector *v, const uint8_t *origin) {
    const __m512i evens =
        _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    __m512i high[2];
    __m512i low[2];
#pragma GCC unroll 2
    for (int i = 0; i < 2; i++) {
        __m512i at = _mm512_srai_epi32(v->next[i], 3);
        __m512i first = _mm512_i32gather_epi64(_mm512_castsi512_si256(at), origin - 7, 1);
        __m512i second = _mm512_i32gather_epi64(_mm512_extracti64x4_epi64(at, 1), origin - 7, 1);
        high[i] = _mm512_permutex2var_epi32(first, evens | _mm512_set1_epi32(1), second);
        low[i] = _mm512_permutex2var_epi32(first, evens, second);
    }
    v->words[0] = high_halves(high[0], high[1]);
    v->words[1] = low_halves(high[0], high[1]);
    v->words[2] = high_halves(low[0], low[1]);
    v->words[3] = low_halves(low[0], low[1]);
    shift_words(v, 4, ~low_halves(v->next[0], v->next[1]) & _mm512_set1_epi16(7));
    v->used = _mm512_setzero_si512();
}

/* Returns the places in `sorted` of the lanes' next symbols. `later` look-ups follow this one. */
ALWAYS_INLINE __m512i look_up(lane_vector *v, const vector_tables *t, int later) {
    __m512i bits = v->words[0];
    __m512i length = _mm512_popcnt_epi16(
        _mm512_permutexvar_epi16(_mm512_srli_epi16(bits, 16 - INDEX_BITS), t->of_bucket) &
        _mm512_permutexvar_epi16(_mm512_srli_epi16(bits, 16 - 2 * INDEX_BITS), t->of_place));
    shift_words(v, (later * HUFFMAN_BITS + 15) / 16, length);
    v->used = _mm512_add_epi16(v->used, length);
    return _mm512_add_epi16(_mm512_shldv_epi16(_mm512_setzero_si512(), bits, length),
                            _mm512_permutexvar_epi16(length, t->offsets));
}

/* Turns SQUARE vectors of places into as many symbols of each lane. */
ALWAYS_INLINE void store_square(const huffman_code *code, const __m512i *places, uint8_t *const *to,
                                size_t at) {
    enum { ROWS = SQUARE / 2 };
    __m512i rows[ROWS];
    __m512i mixed[ROWS];
    __m512i sorted[4];
    memcpy(sorted, code->sorted, sizeof sorted);
#pragma GCC unroll 8
    for (size_t i = 0; i < ROWS; i++) {
        __m512i pairs = places[2 * i] | _mm512_slli_epi16(places[2 * i + 1], 8);
        rows[i] = _mm512_mask_blend_epi8(_mm512_movepi8_mask(pairs),
                                         _mm512_permutex2var_epi8(sorted[0], pairs, sorted[1]),
                                         _mm512_permutex2var_epi8(sorted[2], pairs, sorted[3]));
    }
#pragma GCC unroll 8
    for (size_t round = 1; round < ROWS; round *= 2) { /* perfect shuffles transpose */
#pragma GCC unroll 8
        for (size_t i = 0; i < ROWS / 2; i++) {
            mixed[2 * i] = _mm512_unpacklo_epi16(rows[i], rows[i + ROWS / 2]);
            mixed[2 * i + 1] = _mm512_unpackhi_epi16(rows[i], rows[i + ROWS / 2]);
        }
#pragma GCC unroll 8
        for (size_t i = 0; i < ROWS; i++)
            rows[i] = mixed[i];
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < ROWS; i++) {
        _mm_storeu_si128((__m128i *)(to[i] + at), _mm512_castsi512_si128(rows[i]));
        _mm_storeu_si128((__m128i *)(to[i + 8] + at), _mm512_extracti32x4_epi32(rows[i], 1));
        _mm_storeu_si128((__m128i *)(to[i + 16] + at), _mm512_extracti32x4_epi32(rows[i], 2));
        _mm_storeu_si128((__m128i *)(to[i + 24] + at), _mm512_extracti32x4_epi32(rows[i], 3));
    }
}

/* `next` has the lanes' places, in the order of lane_vector. */
ALWAYS_INLINE void run_burst(const vector_tables *t, lanes *l, int count, int32_t *next,
                             __m512i places[][BURST]) {
    lane_vector vectors[MOST_VECTORS];
#pragma GCC unroll 2
    for (int i = 0; i < count; i++)
        memcpy(vectors[i].next, next + (size_t)i * VECTOR_LANES, sizeof vectors[i].next);
    for (int round = 0; round < BURST_ROUNDS; round++) {
        lanes_read_ahead(l, (size_t)count * READ_AHEAD_BYTES);
#pragma GCC unroll 4
        for (int lane = round; lane < count * VECTOR_LANES; lane += BURST_ROUNDS)
            lanes_prefetch(l, next[lane], 2);
#pragma GCC unroll 2
        for (int i = 0; i < count; i++)
            load_words(&vectors[i], l->origin);
#pragma GCC unroll 8
        for (int k = 0; k < LOOKUPS; k++)
#pragma GCC unroll 2
            for (int i = 0; i < count; i++)
                places[i][round * LOOKUPS + k] = look_up(&vectors[i], t, LOOKUPS - 1 - k);
#pragma GCC unroll 2
        for (lane_vector *v = vectors; v < vectors + count; v++) {
            v->next[0] = _mm512_sub_epi32(v->next[0], v->used & _mm512_set1_epi32(0xFFFF));
            v->next[1] = _mm512_sub_epi32(v->next[1], _mm512_srli_epi32(v->used, 16));
        }
    }
#pragma GCC unroll 2
    for (int i = 0; i < count; i++)
        memcpy(next + (size_t)i * VECTOR_LANES, vectors[i].next, sizeof vectors[i].next);
}

static size_t place_of_lane(size_t lane) {
    return lane / VECTOR_LANES * VECTOR_LANES + lane % 2 * VECTOR_LANES / 2 +
           lane % VECTOR_LANES / 2;
}

ALWAYS_INLINE void run_vectors(const huffman_code *code, lanes *l, size_t rounds, int count) {
    const vector_tables t = make_tables(code);
    const size_t width = (size_t)count * VECTOR_LANES;
    _Alignas(__m512i) int32_t next[MOST_LANES];
    for (size_t lane = 0; lane < width; lane++)
        next[place_of_lane(lane)] = (int32_t)l->next[lane];
    for (size_t done = 0; done < rounds * LOOKUPS; done += BURST) {
        __m512i places[MOST_VECTORS][BURST];
        run_burst(&t, l, count, next, places);
        for (size_t i = 0; i < (size_t)count; i++)
            for (size_t at = 0; at < BURST; at += SQUARE)
                store_square(code, places[i] + at, l->to + i * VECTOR_LANES, done + at);
    }
    for (size_t lane = 0; lane < width; lane++) {
        l->next[lane] = next[place_of_lane(lane)];
        l->to[lane] += rounds * LOOKUPS;
    }
}

static void run_one(const huffman_code *code, lanes *l, size_t rounds) {
    run_vectors(code, l, rounds, 1);
}

static void run_two(const huffman_code *code, lanes *l, size_t rounds) {
    run_vectors(code, l, rounds, 2);
}

const lanes_kernel huffman_one_vector = {.run = run_one,
                                         .round_grain = BURST_ROUNDS,
                                         .most_rounds = SIZE_MAX,
                                         .width = VECTOR_LANES,
                                         .fewest_busy = 20};

const lanes_kernel huffman_two_vectors = {.run = run_two,
                                          .round_grain = BURST_ROUNDS,
                                          .most_rounds = SIZE_MAX,
                                          .width = (size_t)2 * VECTOR_LANES,
                                          .fewest_busy = 44};
#endif
