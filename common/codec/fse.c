#include "common/codec/fse.h"

/* A share takes 7 bits at most, and a count of zero shares after it 2 more. */
enum { LONGEST_DESCRIPTION = 64 };

void fse_build(const int8_t *shares, int symbols, int log, fse_table *table) {
    int size = 1 << log;
    int end = size;
    uint8_t next[FSE_MOST_SYMBOLS];
    table->log = log;
    for (int symbol = 0; symbol < symbols; symbol++) {
        next[symbol] = (uint8_t)abs(shares[symbol]);
        if (shares[symbol] < 0)
            table->states[--end].symbol = (uint8_t)symbol;
    }
    for (int symbol = 0, at = 0; symbol < symbols; symbol++) {
        for (int i = 0; i < shares[symbol]; i++) {
            table->states[at].symbol = (uint8_t)symbol;
            do
                at = (at + size / 2 + size / 8 + 3) & (size - 1);
            while (at >= end);
        }
    }
    for (fse_state *state = table->states; state < table->states + size; state++) {
        int number = next[state->symbol]++;
        state->bits = (uint8_t)(log - highest_bit((uint32_t)number));
        state->base = (uint8_t)((number << state->bits) - size);
    }
}

/* A description is read from its lowest bit up. */
static int peek(const uint8_t *bytes, size_t at, int count) {
    uint16_t word = 0;
    if (at / 8 + sizeof word <= LONGEST_DESCRIPTION)
        memcpy(&word, bytes + at / 8, sizeof word);
    return word >> at % 8 & ((1 << count) - 1);
}

bool fse_read(stretch *from, int symbols, fse_table *table) {
    uint8_t bytes[LONGEST_DESCRIPTION] = {0};
    int8_t shares[FSE_MOST_SYMBOLS] = {0};
    stretch_copy(&(stretch){from->data, from->size}, min_u64(from->size, sizeof bytes), bytes);
    int log = 5 + peek(bytes, 0, 4);
    if (log > FSE_MOST_LOG)
        return false;
    size_t at = 4;
    for (int left = 1 << log, symbol = 0; left > 0;) {
        if (symbol >= symbols)
            return false;
        /* The values from 0 to left + 1 are possible, and the lowest of them take one bit less. */
        int bits = highest_bit((uint32_t)left + 1);
        int short_values = (2 << bits) - 2 - left;
        int value = peek(bytes, at, bits);
        if (value >= short_values) {
            value = peek(bytes, at, bits + 1);
            value -= value >> bits++ ? short_values : 0;
        }
        at += (size_t)bits;
        shares[symbol++] = (int8_t)(value - 1);
        left -= abs(value - 1);
        for (int zeros = 3; value == 1 && zeros == 3; at += 2)
            symbol += zeros = peek(bytes, at, 2);
    }
    fse_build(shares, symbols, log, table);
    return at / 8 < sizeof bytes - 1 && stretch_take(from, divide_up(at, 8));
}
