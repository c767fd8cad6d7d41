#include "common/planes.h"

#include "common/error.h"
#include "common/util.h"

#include <zstd.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

enum { BLOCK_SIZE = 65536 };

struct planes_decoder {
    ZSTD_DCtx *zstd;
    _Alignas(64) uint8_t planes[BLOCK_SIZE];
    _Alignas(64) uint8_t values[BLOCK_SIZE];
};

void planes_free(planes_decoder *decoder) {
    if (decoder)
        ZSTD_freeDCtx(decoder->zstd);
    free(decoder);
}

#ifdef __x86_64__
bool planes_apply(const chunk_header *header) {
    chunk_header usual =
        chunk_header_planes(header->size, header->element_size, BLOCK_SIZE, header->chunk_size);
    return (header->element_size == 4 || header->element_size == 8) &&
           !memcmp(header, &usual, sizeof usual) && __builtin_cpu_supports("avx2");
}

#define WITH_AVX2 __attribute__((target("avx2")))

/* Takes 32 elements at a time, 16 in each half of the vectors, and returns how many it did. */
static inline WITH_AVX2 __attribute__((always_inline)) size_t
unfilter_vectors(const uint8_t *planes, size_t count, size_t size, uint8_t *out) {
    __m256i before = _mm256_setzero_si256();
    size_t at = 0;
    for (; at + 32 <= count; at += 32) {
        __m256i rows[8];
        __m256i mixed[8];
#pragma GCC unroll 8
        for (size_t i = 0; i < size; i++)
            rows[i] = _mm256_loadu_si256((const __m256i *)(planes + i * count + at));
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
#define unfilter_vectors(planes, count, size, out) 0
#endif

static WITH_AVX2 void unfilter(const uint8_t *planes, size_t count, size_t size, uint8_t *out) {
    size_t at = size == 4 ? unfilter_vectors(planes, count, 4, out)
                          : unfilter_vectors(planes, count, 8, out);
    for (; at < count; at++)
        for (size_t i = 0; i < size; i++)
            out[at * size + i] = planes[i * count + at] + (at ? out[(at - 1) * size + i] : 0);
}

/* The number at `*offset`, which then moves on; or UINT32_MAX past the end of the chunk. */
static uint32_t take_number(const chunk_header *header, const char *chunk, uint64_t *offset) {
    uint32_t number = UINT32_MAX;
    if (*offset + sizeof number <= header->chunk_size)
        memcpy(&number, chunk + *offset, sizeof number);
    *offset += sizeof number;
    return number;
}

gstage_status planes_decode(planes_decoder **decoder, const chunk_header *header, const char *chunk,
                            char *room, const chunk_sink *sink, gstage_error *error) {
    if (!*decoder && (*decoder = aligned_alloc(64, sizeof **decoder)))
        (*decoder)->zstd = NULL;
    planes_decoder *d = *decoder;
    if (!d || (!d->zstd && !(d->zstd = ZSTD_createDCtx())))
        return FAIL_MEMORY(error);
    size_t element_size = header->element_size;
    uint64_t entry = sizeof *header;
    for (size_t done = 0; done < header->size; done += BLOCK_SIZE) {
        size_t size = min_u64(BLOCK_SIZE, header->size - done);
        uint64_t frame = take_number(header, chunk, &entry);
        uint32_t frame_size = take_number(header, chunk, &frame);
        if (frame + frame_size > header->chunk_size ||
            ZSTD_decompressDCtx(d->zstd, d->planes, size, chunk + frame, frame_size) != size)
            return FAIL(error, GSTAGE_CORRUPT, "Zstandard cannot decode it");
        unfilter(d->planes, size / element_size, element_size,
                 sink ? d->values : (uint8_t *)room + done);
        if (sink)
            sink->take(sink->context, d->values, done / element_size, size / element_size);
    }
    return GSTAGE_OK;
}
