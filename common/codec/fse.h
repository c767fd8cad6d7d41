/* The decoding tables of Zstandard's Finite State Entropy coding (RFC 8878, section 4.1). */
#ifndef COMMON_CODEC_FSE_H
#define COMMON_CODEC_FSE_H

#include "common/codec/bits.h"

/* gstage's encoders use no larger tables. */
enum { FSE_MOST_LOG = 6, FSE_MOST_SYMBOLS = 53 };

/* The state after this one is `base` plus the next `bits` bits. */
typedef struct fse_state {
    uint8_t symbol, bits, base;
} fse_state;

typedef struct fse_table {
    int log; /* of the number of states */
    fse_state states[1 << FSE_MOST_LOG];
} fse_table;

/* The shares add up to 1 << log. A share of -1 is the format's "less than one", and counts as 1. */
void fse_build(const int8_t *shares, int symbols, int log, fse_table *table);

/* Takes the description of a table with at most this many symbols. False if it is malformed. */
bool fse_read(stretch *from, int symbols, fse_table *table);

static inline fse_state fse_first(const fse_table *table, bit_stream *bits) {
    return table->states[bits_take(bits, table->log)];
}

static inline fse_state fse_next(const fse_table *table, fse_state state, uint64_t next_bits) {
    return table->states[state.base + next_bits];
}

#endif
