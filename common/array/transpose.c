#include "common/array/transpose.h"

#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { LINE = 64, VECTOR = 16 };

/* The source is taken in bands of this width, so that the rows being written stay in the cache. */
enum { BAND_BYTES = 128, ROWS_AHEAD = 16 };

/* A square of VECTOR bytes each way. */
static inline void turn_square(char *to, int64_t to_pitch, const char *from, int64_t from_pitch,
                               int64_t size) {
    const int64_t edge = VECTOR / size;
#ifdef __SSE2__
    __m128i rows[4];
    for (int64_t i = 0; i < edge; i++)
        rows[i] = _mm_loadu_si128((const __m128i *)(from + i * from_pitch));
    if (size == 4) {
        __m128i low[] = {_mm_unpacklo_epi32(rows[0], rows[1]),
                         _mm_unpacklo_epi32(rows[2], rows[3])};
        __m128i high[] = {_mm_unpackhi_epi32(rows[0], rows[1]),
                          _mm_unpackhi_epi32(rows[2], rows[3])};
        memcpy(rows, low, sizeof low);
        memcpy(rows + 2, high, sizeof high);
    }
    for (int64_t i = 0; i < edge; i += 2) {
        _mm_storeu_si128((__m128i *)(to + i * to_pitch), _mm_unpacklo_epi64(rows[i], rows[i + 1]));
        _mm_storeu_si128((__m128i *)(to + (i + 1) * to_pitch),
                         _mm_unpackhi_epi64(rows[i], rows[i + 1]));
    }
#else
    for (int64_t i = 0; i < edge; i++)
        for (int64_t j = 0; j < edge; j++)
            memcpy(to + i * to_pitch + j * size, from + j * from_pitch + i * size, (size_t)size);
#endif
}

/* Rows lie too far apart for the processor to prefetch them by itself. */
static inline void prefetch(const char *first, int64_t pitch, int64_t rows, int64_t bytes) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0; at < bytes + LINE - 1; at += LINE)
            __builtin_prefetch(first + row * pitch + at);
}

/* The last squares overlap those before them. */
static inline __attribute__((always_inline)) void turn(transposition t, char *to, const char *from,
                                                       int64_t size) {
    const int64_t edge = VECTOR / size;
    const int64_t band = BAND_BYTES / size;
    const int64_t stripe = LINE / size;
    for (int64_t left = 0; left < t.to_rows; left += band) {
        int64_t right = left + band < t.to_rows ? left + band : t.to_rows;
        for (int64_t top = 0; top < t.from_rows; top += stripe) {
            int64_t bottom = top + stripe < t.from_rows ? top + stripe : t.from_rows;
            prefetch(from + (top + ROWS_AHEAD) * t.from_pitch + left * size, t.from_pitch, stripe,
                     (right - left) * size);
            prefetch(to + left * t.to_pitch + top * size + 2 * LINE, t.to_pitch, right - left, 1);
            for (int64_t next = left; next < right; next += edge) {
                int64_t i = next + edge < t.to_rows ? next : t.to_rows - edge;
                for (int64_t down = top; down < bottom; down += edge) {
                    int64_t j = down + edge < t.from_rows ? down : t.from_rows - edge;
                    turn_square(to + i * t.to_pitch + j * size, t.to_pitch,
                                from + j * t.from_pitch + i * size, t.from_pitch, size);
                }
            }
        }
    }
}

void transpose(const transposition *t, char *to, const char *from) {
    if (t->element_size == 4)
        turn(*t, to, from, 4);
    else
        turn(*t, to, from, 8);
}
