#include "common/array/transpose.h"

#include <string.h>

enum { LINE = 64, VECTOR = 16 };

/* The source is taken in bands of this width, so that the rows being written stay in the cache. */
enum { BAND_BYTES = 128, ROWS_AHEAD = 16 };

typedef uint32_t words __attribute__((vector_size(VECTOR)));

/* Picks four of the eight words of two vectors. */
#ifdef __clang__
#define PICK(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define PICK(a, b, ...) __builtin_shuffle(a, b, (words){__VA_ARGS__})
#endif

/* A square of VECTOR bytes each way. */
static inline void turn_square(char *to, int64_t to_pitch, const char *from, int64_t from_pitch,
                               int64_t size) {
    const int64_t edge = VECTOR / size;
    words rows[4];
    for (int64_t i = 0; i < edge; i++)
        memcpy(&rows[i], from + i * from_pitch, VECTOR);
    if (size == 4) {
        words mixed[] = {PICK(rows[0], rows[1], 0, 4, 1, 5), PICK(rows[2], rows[3], 0, 4, 1, 5),
                         PICK(rows[0], rows[1], 2, 6, 3, 7), PICK(rows[2], rows[3], 2, 6, 3, 7)};
        memcpy(rows, mixed, sizeof mixed);
    }
    for (int64_t i = 0; i < edge; i += 2) {
        words low = PICK(rows[i], rows[i + 1], 0, 1, 4, 5);
        words high = PICK(rows[i], rows[i + 1], 2, 3, 6, 7);
        memcpy(to + i * to_pitch, &low, VECTOR);
        memcpy(to + (i + 1) * to_pitch, &high, VECTOR);
    }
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
