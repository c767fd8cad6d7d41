#include "common/simd/stream.h"

#include "common/simd/vector.h"
#include "common/util.h"

#ifdef __SSE2__
#include <immintrin.h>

enum { LINE = STREAM_LINE, PAGE = 4096, ROWS_AHEAD = 4 };

ALWAYS_INLINE void stream_line(char *to, const char *from) {
#pragma GCC unroll 4
    for (size_t at = 0; at < LINE; at += VECTOR_BYTES) {
#if VECTOR_BYTES == 64
        _mm512_stream_si512((__m512i *)(to + at), (__m512i)vector_load(from + at));
#elif VECTOR_BYTES == 32
        _mm256_stream_si256((__m256i *)(to + at), (__m256i)vector_load(from + at));
#else
        _mm_stream_si128((__m128i *)(to + at), (__m128i)vector_load(from + at));
#endif
    }
}

/* Part of a line. Its place and size are multiples of 4 bytes. */
ALWAYS_INLINE void stream_edge(char *to, const char *from, size_t size) {
    if (((uintptr_t)to | size) % sizeof(__m128i) == 0) {
        for (size_t at = 0; at < size; at += sizeof(__m128i))
            _mm_stream_si128((__m128i *)(to + at), _mm_loadu_si128((const __m128i *)(from + at)));
        return;
    }
    for (size_t at = 0; at < size; at += sizeof(int)) {
        int word;
        memcpy(&word, from + at, sizeof word);
        _mm_stream_si32((int *)(to + at), word);
    }
}

/* Copies whole lines from a source that may be in no cache. Taking several pages in turn keeps more
 * of Intel's prefetchers at work, but slows AMD's down. */
ALWAYS_INLINE void stream_lines(char *to, const char *from, size_t size, size_t pages) {
    const size_t stretch = pages * PAGE;
    size_t at = 0;
    for (; at + stretch <= size; at += stretch) {
        for (size_t first = at; first < at + PAGE; first += 2 * (size_t)LINE) {
            for (size_t pair = first; pair < at + stretch; pair += PAGE) {
#pragma GCC unroll 2
                for (size_t line = pair; line < pair + 2 * (size_t)LINE; line += LINE) {
                    __builtin_prefetch(from + line + stretch);
                    stream_line(to + line, from + line);
                }
            }
        }
    }
    for (; at < size; at += LINE) {
        __builtin_prefetch(from + at + PAGE / 2);
        stream_line(to + at, from + at);
    }
}

static void write_tail(stream_tail *tail) {
    size_t size = (uintptr_t)tail->end % LINE;
    if (size)
        memcpy(tail->end - size, tail->bytes + LINE - size, size);
    tail->end = NULL;
}

/* Returns the place for the tail of a row. It has the tail that ends where the row starts, if that
 * is to be found. */
ALWAYS_INLINE stream_tail *take_place(stream_tails *tails, const char *row) {
    if (tails->next && tails->places[tails->next - 1].end == row)
        return &tails->places[tails->next - 1];
    if (tails->next == tails->capacity)
        tails->next = 0;
    if (tails->next == tails->used)
        tails->places[tails->used++].end = NULL;
    return &tails->places[tails->next++];
}

/* A line that cannot be completed has to be read, which is started some rows ahead. */
ALWAYS_INLINE void prefetch_edges(const stream_tails *tails, const char *row) {
    size_t place = tails->next - 1 + ROWS_AHEAD;
    const char *waiting = place < tails->used ? tails->places[place].end : NULL;
    if (waiting == row)
        return;
    if (waiting)
        __builtin_prefetch(waiting, 1);
    if ((uintptr_t)row % LINE)
        __builtin_prefetch(row, 1);
}

ALWAYS_INLINE void stream_row_with_tails(char *to, const char *from, const stream_copy *rows,
                                         stream_tails *tails, size_t pages) {
    size_t head = -(uintptr_t)to % LINE;
    size_t end = rows->size - (rows->size - head) % LINE;
    stream_tail *tail = take_place(tails, to);
    if (rows->to_pitch != (int64_t)rows->size)
        prefetch_edges(tails, to + ROWS_AHEAD * rows->to_pitch);
    if (tail->end == to) {
        char joined[2 * LINE];
        memcpy(joined, tail->bytes, LINE);
        memcpy(joined + LINE, from, LINE);
        stream_line(to + head - LINE, joined + head);
    } else {
        write_tail(tail);
        memcpy(to, from, head);
    }
    stream_lines(to + head, from + head, end - head, pages);
    tail->end = end < rows->size ? to + rows->size : NULL;
    memcpy(tail->bytes, from + rows->size - LINE, LINE);
}

/* AMD's processors stream parts of lines at little cost, and so need no tails. Intel's take ten
 * times as long over them. */
void SIMD_NAME(stream_rows)(const stream_copy *rows, stream_tails *tails) {
    const bool is_intel = __builtin_cpu_is("intel");
    const size_t pages = is_intel ? 4 : 1;
    const size_t size = rows->size;
    const bool streams_edges =
        ((uintptr_t)rows->to | (size_t)rows->to_pitch | size) % (is_intel ? LINE : sizeof(int)) ==
        0;
    for (int64_t row = 0; row < (int64_t)rows->count; row++) {
        char *to = rows->to + row * rows->to_pitch;
        const char *from = rows->from + row * rows->from_pitch;
        if (size < STREAM_SHORTEST_ROW) {
            memcpy(to, from, size);
        } else if (streams_edges) {
            size_t head = -(uintptr_t)to % LINE;
            size_t end = size - (size - head) % LINE;
            stream_edge(to, from, head);
            stream_lines(to + head, from + head, end - head, pages);
            stream_edge(to + end, from + end, size - end);
        } else {
            stream_row_with_tails(to, from, rows, tails, pages);
        }
    }
}

void SIMD_NAME(stream_write_tails)(stream_tails *tails) {
    for (size_t i = 0; i < tails->used; i++) {
        if (i + 2 * (size_t)ROWS_AHEAD < tails->used &&
            tails->places[i + 2 * (size_t)ROWS_AHEAD].end)
            __builtin_prefetch(tails->places[i + 2 * (size_t)ROWS_AHEAD].end, 1);
        write_tail(&tails->places[i]);
    }
    tails->used = tails->next = 0;
}
#else
/* Arm's processors notice by themselves that whole lines are being written. */
void SIMD_NAME(stream_rows)(const stream_copy *rows, stream_tails *tails) {
    (void)tails;
    for (int64_t row = 0; row < (int64_t)rows->count; row++)
        memcpy(rows->to + row * rows->to_pitch, rows->from + row * rows->from_pitch, rows->size);
}

void SIMD_NAME(stream_write_tails)(stream_tails *tails) {
    (void)tails;
}
#endif
