#include "common/codec/runs.h"

enum { LITERAL_CODES = 36, RUN_LOG = 6, SHORTEST_RUN = 3 };

/* Runs have the predefined table. The literals' table and the only offset are either described, or
 * are those of the block before. */
enum { MODES_DESCRIBED = 0x90, MODES_REPEATED = 0xF0 };

/* Each code stands for the lengths that follow those of the code before it. The codes below `plain`
 * have one length each. The next ones have as many extra bits as are listed, and each of the rest
 * reaches up to the next power of two. */
static void fill_lengths(length_code *codes, int plain, const uint8_t *listed) {
    uint32_t first = 0;
    for (int code = 0; code < FSE_MOST_SYMBOLS && first <= 1U << 16; code++) {
        int bits = 0;
        if (code >= plain)
            bits = *listed ? *listed++ : highest_bit(first);
        codes[code] = (length_code){first, bits};
        first += 1U << bits;
    }
}

void runs_prepare(runs_tables *tables) {
    int8_t shares[FSE_MOST_SYMBOLS] = {1, 4, 3, 2, 2, 2, 2, 2, 2};
    memset(shares + 9, 1, 37);
    memset(shares + 46, -1, 7);
    fse_build(shares, FSE_MOST_SYMBOLS, RUN_LOG, &tables->runs);
    fill_lengths(tables->literal_codes, 16, (const uint8_t[]){1, 1, 1, 1, 2, 2, 3, 3, 4, 0});
    fill_lengths(tables->run_codes, 32, (const uint8_t[]){1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 0});
}

/* Takes the section's header and tables. Returns the number of sequences, or 0 if it is not ours.
 */
static size_t read_header(runs_tables *tables, stretch *section) {
    uint64_t count;
    uint64_t low = 0;
    uint64_t modes;
    if (!stretch_number(section, 1, &count) || count == 255 ||
        (count >= 128 && !stretch_number(section, 1, &low)) || !stretch_number(section, 1, &modes))
        return 0;
    if (modes == MODES_DESCRIBED) {
        uint64_t offset_code;
        tables->has_literals = fse_read(section, LITERAL_CODES, &tables->literals) &&
                               stretch_number(section, 1, &offset_code) && !offset_code;
    } else if (modes != MODES_REPEATED) {
        return 0;
    }
    if (!tables->has_literals)
        return 0;
    return count < 128 ? count : (count - 128) << 8 | low;
}

bool runs_expand(runs_tables *tables, stretch section, stretch literals, uint8_t *plane,
                 size_t size) {
    size_t count = read_header(tables, &section);
    bit_stream bits;
    if (!count || !bits_open(section, &bits))
        return false;
    fse_state literal_state = fse_first(&tables->literals, &bits);
    fse_state run_state = fse_first(&tables->runs, &bits);
    for (;;) {
        if (bits.left < 0)
            return false;
        uint64_t word = bits_peek(bits.start, bits.left - 1); /* a sequence has 44 bits at most */
        length_code run_code = tables->run_codes[run_state.symbol];
        length_code literal_code = tables->literal_codes[literal_state.symbol];
        size_t run = SHORTEST_RUN + run_code.first + bits_shift(&word, run_code.bits);
        size_t before = literal_code.first + bits_shift(&word, literal_code.bits);
        bits.left -= run_code.bits + literal_code.bits;
        /* Without a literal before it, a sequence would have another offset. */
        if (!before || before > literals.size || before + run > size)
            return false;
        const uint8_t *from = stretch_take(&literals, before);
        for (size_t at = 0; at < before; at += RUNS_MARGIN)
            memcpy(plane + at, from + at, RUNS_MARGIN);
        uint8_t repeated = from[before - 1];
        for (size_t at = before; at < before + run; at += RUNS_MARGIN)
            memset(plane + at, repeated, RUNS_MARGIN);
        plane += before + run;
        size -= before + run;
        if (!--count)
            break;
        bits.left -= literal_state.bits + run_state.bits;
        literal_state =
            fse_next(&tables->literals, literal_state, bits_shift(&word, literal_state.bits));
        run_state = fse_next(&tables->runs, run_state, bits_shift(&word, run_state.bits));
    }
    if (bits.left || literals.size != size)
        return false;
    memcpy(plane, literals.data, size);
    return true;
}
