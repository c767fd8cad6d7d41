/* Puts the runs back into a byte plane. They are Zstandard sequences at offset 1: each is some
 * literals, followed by repeats of the last of them (RFC 8878, section 3.1.1.3.2). */
#ifndef COMMON_CODEC_RUNS_H
#define COMMON_CODEC_RUNS_H

#include "common/codec/fse.h"

/* runs_expand may read this far past the literals, and write this far past the plane. */
enum { RUNS_MARGIN = 64 };

/* A length is `first` plus a number of this many bits. */
typedef struct length_code {
    uint32_t first;
    int bits;
} length_code;

typedef struct runs_tables {
    length_code literal_codes[FSE_MOST_SYMBOLS], run_codes[FSE_MOST_SYMBOLS];
    fse_table literals, runs;
    /* An earlier block has described `literals`. The caller clears this for each frame. */
    bool has_literals;
} runs_tables;

void runs_prepare(runs_tables *tables);

/* `section` is a block's sequences section, with BITS_MARGIN readable bytes before it. False unless
 * it has only such sequences as gstage writes, and they make exactly `size` bytes. */
bool runs_expand(runs_tables *tables, stretch section, stretch literals, uint8_t *plane,
                 size_t size);

#endif
