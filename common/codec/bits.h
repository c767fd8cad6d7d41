/* Reads bytes and bits that may be malformed, or may change while they are read. Each length is
 * copied out once, and then checked. */
#ifndef COMMON_CODEC_BITS_H
#define COMMON_CODEC_BITS_H

#include "common/util.h"

#include <stdatomic.h>

typedef struct stretch {
    const uint8_t *data;
    size_t size;
} stretch;

/* Takes `size` bytes off the front of `from`. Returns NULL if it has fewer. */
static inline const uint8_t *stretch_take(stretch *from, size_t size) {
    if (size > from->size)
        return NULL;
    *from = (stretch){from->data + size, from->size - size};
    return from->data - size;
}

/* The same, into private memory. The fence keeps the compiler from reading the source again in
 * place of the copy. */
static inline bool stretch_copy(stretch *from, size_t size, void *to) {
    const uint8_t *bytes = stretch_take(from, size);
    if (bytes)
        memcpy(to, bytes, size);
    atomic_signal_fence(memory_order_seq_cst);
    return bytes;
}

/* Takes a little-endian number of up to 8 bytes. */
static inline bool stretch_number(stretch *from, size_t size, uint64_t *number) {
    *number = 0;
    return stretch_copy(from, size, number);
}

static inline int highest_bit(uint32_t value) {
    return 31 - __builtin_clz(value);
}

/* Zstandard reads a stream of bits from its end to its start. The functions below look at up to
 * BITS_MARGIN bytes before a stream, so those have to be readable. */
enum { BITS_MARGIN = 8 };

typedef struct bit_stream {
    const uint8_t *start;
    int64_t left; /* negative once more bits have been taken than there were */
} bit_stream;

/* The highest set bit of the last byte marks the end. False if there is none. */
static inline bool bits_open(stretch bytes, bit_stream *bits) {
    uint64_t last;
    *bits = (bit_stream){bytes.data, 8 * ((int64_t)bytes.size - 1)};
    if (!stretch_take(&bytes, bytes.size - 1) || !stretch_number(&bytes, 1, &last) || !last)
        return false;
    bits->left += highest_bit((uint32_t)last);
    return true;
}

/* Bit number `next`, which is -1 or more, and 56 or more below it, at the top of the result. */
static inline uint64_t bits_peek(const uint8_t *start, int64_t next) {
    uint64_t word;
    memcpy(&word, start + (next >> 3) - 7, sizeof word);
    return word << (~next & 7);
}

/* Takes bits off the top of a word. */
static inline uint64_t bits_shift(uint64_t *word, int count) {
    uint64_t top = *word >> 1 >> (63 - count);
    *word <<= count;
    return top;
}

/* Takes up to 57 bits. Those past the start of the stream mean nothing. */
static inline uint64_t bits_take(bit_stream *bits, int count) {
    uint64_t word = bits->left < 0 ? 0 : bits_peek(bits->start, bits->left - 1);
    bits->left -= count;
    return bits_shift(&word, count);
}

#endif
