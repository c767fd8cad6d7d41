/* One vector from each plane makes as many vectors of elements. Until they are stored, each part of
 * 16 bytes works on 16 elements of its own. */
#include "common/simd/unfilter.h"

#include "common/simd/vector.h"

enum { MOST_BYTES = 16, PARTS = VECTOR_BYTES / PART_BYTES };

/* These say where byte i of a result comes from. ZIP alternates between two vectors, from byte n of
 * each part on. LAST repeats the last n bytes of each part, and LAST_PART the last part. */
#define ZIP(i, n) ((i) / 16 * 16 + (n) + (i) % 16 / 2 + (i) % 2 * VECTOR_BYTES)
#define LAST(i, n) ((i) / 16 * 16 + 16 - (n) + (i) % (n))
#define LAST_PART(i, n) (VECTOR_BYTES - 16 + (i) % 16)

/* MOVE_UP moves each part up by n bytes, and MOVE_PARTS_UP the whole vector. EVERY_OTHER_PART takes
 * the even or the odd parts of two vectors. For AVX-512, GCC would choose slow instructions. */
#if VECTOR_BYTES == 64
#include <immintrin.h>
#define MOVE_UP(v, n) (byte_vector) _mm512_bslli_epi128((__m512i)(v), n)
#define MOVE_PARTS_UP(v, n)                                                                        \
    (byte_vector) _mm512_alignr_epi64((__m512i)(v), (__m512i){0}, 8 - (n) / 8)
#define EVERY_OTHER_PART(a, b, n)                                                                  \
    (byte_vector) _mm512_shuffle_i64x2((__m512i)(a), (__m512i)(b), (n) ? 0xDD : 0x88)
#else
#define UP(i, n) ((i) % 16 < (n) ? (i) + 16 - (n) : (i) - (n) + VECTOR_BYTES)
#define PARTS_UP(i, n) ((i) + VECTOR_BYTES - (n))
#define OTHER(i, n) ((i) / 16 * 32 + 16 * (n) + (i) % 16)
#define MOVE_UP(v, n) VECTOR_PICK((byte_vector){0}, v, UP, n)
#define MOVE_PARTS_UP(v, n) VECTOR_PICK((byte_vector){0}, v, PARTS_UP, n)
#define EVERY_OTHER_PART(a, b, n) VECTOR_PICK(a, b, OTHER, n)
#endif

/* Each element becomes the sum of those up to it in its part. */
ALWAYS_INLINE byte_vector sum_elements(byte_vector v, size_t size) {
    if (size <= 1)
        v += MOVE_UP(v, 1);
    if (size <= 2)
        v += MOVE_UP(v, 2);
    if (size <= 4)
        v += MOVE_UP(v, 4);
    if (size <= 8)
        v += MOVE_UP(v, 8);
    return v;
}

ALWAYS_INLINE byte_vector repeat_last(byte_vector v, size_t size) {
    switch (size) {
    case 1:
        return VECTOR_PICK(v, v, LAST, 1);
    case 2:
        return VECTOR_PICK(v, v, LAST, 2);
    case 4:
        return VECTOR_PICK(v, v, LAST, 4);
    case 8:
        return VECTOR_PICK(v, v, LAST, 8);
    default:
        return v;
    }
}

/* Each part becomes the sum of those up to it. */
ALWAYS_INLINE byte_vector sum_parts(byte_vector v) {
#if VECTOR_BYTES > 16
    v += MOVE_PARTS_UP(v, 16);
#endif
#if VECTOR_BYTES > 32
    v += MOVE_PARTS_UP(v, 32);
#endif
    return v;
}

/* `before` has the element before these, in every place. Returns the last of them in that form. */
ALWAYS_INLINE byte_vector unfilter_vectors(const uint8_t *const *planes, size_t size, size_t at,
                                           byte_vector before, uint8_t *to) {
    byte_vector rows[MOST_BYTES];
    byte_vector mixed[MOST_BYTES];
#pragma GCC unroll 16
    for (size_t i = 0; i < size; i++)
        rows[i] = vector_load(planes[i] + at);
#pragma GCC unroll 16
    for (size_t round = 1; round < size; round *= 2) { /* perfect shuffles transpose */
#pragma GCC unroll 16
        for (size_t i = 0; i < size / 2; i++) {
            mixed[2 * i] = VECTOR_PICK(rows[i], rows[i + size / 2], ZIP, 0);
            mixed[2 * i + 1] = VECTOR_PICK(rows[i], rows[i + size / 2], ZIP, 8);
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < size; i++)
            rows[i] = mixed[i];
    }
    byte_vector sum = {0};
#pragma GCC unroll 16
    for (size_t i = 0; i < size; i++) {
        rows[i] = sum_elements(rows[i], size) + sum;
        sum = repeat_last(rows[i], size);
    }
    byte_vector through = sum_parts(sum);
#pragma GCC unroll 16
    for (size_t i = 0; i < size; i++)
        rows[i] += before + through - sum;
#pragma GCC unroll 16
    for (size_t round = 1; round < PARTS && size > 1; round *= 2) { /* puts the parts in order */
#pragma GCC unroll 16
        for (size_t i = 0; i < size / 2; i++) {
            mixed[i] = EVERY_OTHER_PART(rows[2 * i], rows[2 * i + 1], 0);
            mixed[i + size / 2] = EVERY_OTHER_PART(rows[2 * i], rows[2 * i + 1], 1);
        }
#pragma GCC unroll 16
        for (size_t i = 0; i < size; i++)
            rows[i] = mixed[i];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < size; i++)
        vector_store(to + i * VECTOR_BYTES, rows[i]);
    return before + VECTOR_PICK(through, through, LAST_PART, 0);
}

ALWAYS_INLINE void unfilter_sized(const uint8_t *const *all_planes, size_t size, size_t first,
                                  size_t count, uint8_t *last, uint8_t *to) {
    const uint8_t *planes[MOST_BYTES];
    uint8_t repeated[VECTOR_BYTES];
    for (size_t i = 0; i < size; i++)
        planes[i] = all_planes[i] + first;
    for (size_t i = 0; i < VECTOR_BYTES; i += size)
        memcpy(repeated + i, last, size);
    byte_vector before = vector_load(repeated);
    size_t at = 0;
    for (; at + VECTOR_BYTES <= count; at += VECTOR_BYTES)
        before = unfilter_vectors(planes, size, at, before, to + at * size);
    vector_store(repeated, before);
    memcpy(last, repeated, size);
    for (; at < count; at++)
        for (size_t i = 0; i < size; i++)
            to[at * size + i] = last[i] += planes[i][at];
}

void SIMD_NAME(unfilter)(const uint8_t *const *planes, size_t size, size_t first, size_t count,
                         uint8_t *last, uint8_t *to) {
    if (size == 1)
        unfilter_sized(planes, 1, first, count, last, to);
    else if (size == 2)
        unfilter_sized(planes, 2, first, count, last, to);
    else if (size == 4)
        unfilter_sized(planes, 4, first, count, last, to);
    else if (size == 8)
        unfilter_sized(planes, 8, first, count, last, to);
    else
        unfilter_sized(planes, 16, first, count, last, to);
}
