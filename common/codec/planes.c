#include "common/codec/planes.h"

#include "common/error.h"
#include "common/util.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

/* A sink gets this much at a time, out of the first-level cache. */
enum { PIECE_BYTES = 16384 };

#ifdef __x86_64__
bool planes_apply(const chunk_header *header) {
    chunk_header usual =
        chunk_header_planes(header->size, header->element_size, FRAME_BYTES, header->chunk_size);
    return header->size <= GSTAGE_TILE_BYTES &&
           (header->element_size == 4 || header->element_size == 8) &&
           !memcmp(header, &usual, sizeof usual) && __builtin_cpu_supports("avx2");
}

#define WITH_AVX2 __attribute__((target("avx2")))

/* Takes 32 elements at a time, 16 in each half of the vectors, and returns how many it did. */
static inline WITH_AVX2 __attribute__((always_inline)) size_t unfilter_vectors(frame_planes planes,
                                                                               size_t size,
                                                                               uint64_t previous,
                                                                               uint8_t *out) {
    __m256i before =
        size == 4 ? _mm256_set1_epi32((int)previous) : _mm256_set1_epi64x((long long)previous);
    size_t at = 0;
    for (; at + 32 <= planes.size; at += 32) {
        __m256i rows[8];
        __m256i mixed[8];
#pragma GCC unroll 8
        for (size_t i = 0; i < size; i++)
            rows[i] = _mm256_loadu_si256((const __m256i *)(planes.at[i] + at));
#pragma GCC unroll 8
        for (size_t round = 1; round < size; round *= 2) { /* perfect shuffles transpose */
#pragma GCC unroll 8
            for (size_t i = 0; i < size / 2; i++) {
                mixed[2 * i] = _mm256_unpacklo_epi8(rows[i], rows[i + size / 2]);
                mixed[2 * i + 1] = _mm256_unpackhi_epi8(rows[i], rows[i + size / 2]);
            }
#pragma GCC unroll 8
            for (size_t i = 0; i < size; i++)
                rows[i] = mixed[i];
        }
        __m256i sum = _mm256_setzero_si256(); /* of each half, in all of its elements */
#pragma GCC unroll 8
        for (size_t i = 0; i < size; i++) {
            __m256i row =
                size == 4 ? _mm256_add_epi8(rows[i], _mm256_slli_epi64(rows[i], 32)) : rows[i];
            __m256i lower = size == 4 ? _mm256_shuffle_epi32(row, 0x55) : row;
            row = rows[i] = _mm256_add_epi8(_mm256_add_epi8(row, _mm256_slli_si256(lower, 8)), sum);
            sum = size == 4 ? _mm256_shuffle_epi32(row, 0xff) : _mm256_shuffle_epi32(row, 0xee);
        }
        __m256i start = _mm256_add_epi8(before, _mm256_permute2x128_si256(sum, sum, 0x08));
        before = _mm256_add_epi8(before,
                                 _mm256_add_epi8(sum, _mm256_permute2x128_si256(sum, sum, 0x01)));
        __m128i *to = (__m128i *)(out + at * size);
#pragma GCC unroll 8
        for (size_t i = 0; i < size; i++) {
            __m256i row = _mm256_add_epi8(rows[i], start);
            _mm_storeu_si128(to + i, _mm256_castsi256_si128(row));
            _mm_storeu_si128(to + size + i, _mm256_extracti128_si256(row, 1));
        }
    }
    return at;
}
#else
bool planes_apply(const chunk_header *header) {
    (void)header;
    return false;
}

#define WITH_AVX2
#define unfilter_vectors(planes, size, previous, out) 0
#endif

/* `previous` is the element before the first. Returns the last. */
static WITH_AVX2 uint64_t unfilter(frame_planes planes, size_t size, uint64_t previous,
                                   uint8_t *out) {
    size_t at = size == 4 ? unfilter_vectors(planes, 4, previous, out)
                          : unfilter_vectors(planes, 8, previous, out);
    for (; at < planes.size; at++)
        for (size_t i = 0; i < size; i++)
            out[at * size + i] =
                planes.at[i][at] + (at ? out[(at - 1) * size + i] : (uint8_t)(previous >> 8 * i));
    memcpy(&previous, out + (at - 1) * size, size);
    return previous;
}

static void pour(frame_planes rest, size_t size, size_t first, const chunk_sink *sink) {
    _Alignas(64) uint8_t values[PIECE_BYTES];
    for (uint64_t previous = 0; rest.size;) {
        frame_planes piece = rest;
        piece.size = min_u64(rest.size, PIECE_BYTES / size);
        previous = unfilter(piece, size, previous, values);
        sink->take(sink->context, values, first, piece.size);
        first += piece.size;
        rest.size -= piece.size;
        for (size_t i = 0; i < size; i++)
            rest.at[i] += piece.size;
    }
}

gstage_status planes_decode(frames_decoder **decoder, const chunk_header *header,
                            const chunk_claim *claim, uint8_t *room, const chunk_sink *sink,
                            gstage_error *error) {
    if (!*decoder && !(*decoder = frames_create()))
        return FAIL_MEMORY(error);
    size_t size = header->element_size;
    size_t end = divide_up(header->size - claim->skip_last * size, FRAME_BYTES);
    for (size_t number = claim->skip_first * size / FRAME_BYTES; number < end;) {
        frame_planes planes[MOST_FRAMES];
        size_t count = frames_decode(*decoder, header, claim->data, number, end, planes);
        if (!count)
            return FAIL(error, GSTAGE_CORRUPT, "Zstandard cannot decode it");
        for (size_t i = 0; i < count; i++, number++) {
            if (sink)
                pour(planes[i], size, number * FRAME_BYTES / size, sink);
            else
                unfilter(planes[i], size, 0, room + number * FRAME_BYTES);
        }
    }
    return GSTAGE_OK;
}
