#include "common/simd/stream.h"

#include "common/simd/vector.h"
#include "common/util.h"

#ifdef __SSE2__
#include <immintrin.h>

enum { LINE = 64, PAGE = 4096, ROWS_AHEAD = 8 };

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
                    __builtin_prefetch(from + line + stretch, 0, 2);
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

/* A row shares its first and last lines with its neighbours. If they cannot be streamed too, they
 * have to be read, which is started some rows ahead. */
void SIMD_NAME(stream_rows)(stream_copy rows) {
    const bool is_intel = __builtin_cpu_is("intel");
    const bool streams_edges =
        !is_intel && ((uintptr_t)rows.to | (size_t)rows.to_pitch | rows.size) % sizeof(int) == 0;
    for (size_t row = 0; row < rows.count; row++) {
        char *to = rows.to + (int64_t)row * rows.to_pitch;
        const char *from = rows.from + (int64_t)row * rows.from_pitch;
        size_t head = min_u64(-(uintptr_t)to % LINE, rows.size);
        size_t tail = (rows.size - head) % LINE;
        size_t end = rows.size - tail;
        if (streams_edges) {
            stream_edge(to, from, head);
            stream_lines(to + head, from + head, end - head, 1);
            stream_edge(to + end, from + end, tail);
            continue;
        }
        const char *later = to + ROWS_AHEAD * rows.to_pitch;
        if (head || rows.to_pitch % LINE)
            __builtin_prefetch(later, 1);
        if (tail || rows.to_pitch % LINE)
            __builtin_prefetch(later + rows.size - 1, 1);
        if (head)
            memcpy(to, from, head);
        stream_lines(to + head, from + head, end - head, is_intel ? 4 : 1);
        if (tail)
            memcpy(to + end, from + end, tail);
    }
}
#else
/* Arm's processors notice by themselves that whole lines are being written. */
void SIMD_NAME(stream_rows)(stream_copy rows) {
    for (int64_t row = 0; row < (int64_t)rows.count; row++)
        memcpy(rows.to + row * rows.to_pitch, rows.from + row * rows.from_pitch, rows.size);
}
#endif
