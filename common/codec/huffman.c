#include "common/codec/huffman.h"

#include "common/codec/fse.h"

/* A first byte from this value up counts weights of 4 bits each. A lower one is the size of weights
 * that are coded with FSE. */
enum { PLAIN_WEIGHTS = 128 };

bool huffman_take_tree(stretch *from, huffman_tree *tree) {
    if (!stretch_copy(from, 1, tree->bytes))
        return false;
    size_t first = tree->bytes[0];
    tree->size = 1 + (first < PLAIN_WEIGHTS ? first : (first - PLAIN_WEIGHTS) / 2 + 1);
    return stretch_copy(from, tree->size - 1, tree->bytes + 1);
}

/* Returns the number of weights, which is below 256, or 0 if they are malformed. */
static int read_weights(const huffman_tree *tree, uint8_t weights[256]) {
    int count = 0;
    if (tree->bytes[0] >= PLAIN_WEIGHTS) {
        for (; count <= tree->bytes[0] - PLAIN_WEIGHTS; count++)
            weights[count] = tree->bytes[1 + count / 2] >> (count % 2 ? 0 : 4) & 15;
        return count;
    }
    uint8_t with_margin[BITS_MARGIN + HUFFMAN_LONGEST_TREE] = {0};
    stretch rest = {memcpy(with_margin + BITS_MARGIN, tree->bytes + 1, tree->size - 1),
                    tree->size - 1};
    fse_table table;
    bit_stream bits;
    if (!fse_read(&rest, HUFFMAN_BITS + 1, &table) || !bits_open(rest, &bits))
        return 0;
    /* Two states take turns until the bits run out. */
    fse_state turn = fse_first(&table, &bits);
    fse_state other = fse_first(&table, &bits);
    if (bits.left < 0)
        return 0;
    while (bits.left >= 0 && count < 254) {
        weights[count++] = turn.symbol;
        fse_state next = fse_next(&table, turn, bits_take(&bits, turn.bits));
        turn = other;
        other = next;
    }
    weights[count++] = turn.symbol;
    return bits.left < 0 ? count : 0;
}

/* A weight of w > 0 stands for 2^(w-1) parts of the code space. The last symbol's weight is left
 * out, and is the one that fills the space up to a power of two. */
static bool read_lengths(const huffman_tree *tree, uint8_t lengths[256]) {
    uint8_t weights[256] = {0};
    int count = read_weights(tree, weights);
    uint32_t used = 0;
    for (int symbol = 0; symbol < count; symbol++)
        used += 1U << weights[symbol] >> 1;
    if (!used || used >= HUFFMAN_ENTRIES)
        return false;
    int longest = highest_bit(used) + 1;
    uint32_t rest = (1U << longest) - used;
    weights[count] = (uint8_t)(highest_bit(rest) + 1);
    for (int symbol = 0; symbol < 256; symbol++)
        lengths[symbol] = (uint8_t)(weights[symbol] ? longest + 1 - weights[symbol] : 0);
    return !(rest & (rest - 1));
}

bool huffman_build(const huffman_tree *tree, huffman_code *code) {
    if (!read_lengths(tree, code->lengths))
        return false;
    memset(code->of_length, 0, sizeof code->of_length);
    for (int symbol = 0; symbol < 256; symbol++)
        code->of_length[code->lengths[symbol]]++;
    int place[HUFFMAN_BITS + 1];
    for (int length = HUFFMAN_BITS, before = 0; length >= 0; before += code->of_length[length--])
        place[length] = before;
    for (int symbol = 0; symbol < 256; symbol++)
        code->sorted[place[code->lengths[symbol]]++] = (uint8_t)symbol;
    uint16_t *entry = code->next;
    const uint8_t *symbol = code->sorted;
    for (int length = HUFFMAN_BITS; length > 0; length--)
        for (const uint8_t *end = symbol + code->of_length[length]; symbol < end; symbol++)
            for (int i = 0, value = *symbol << 8 | length; i < HUFFMAN_ENTRIES >> length; i++)
                *entry++ = (uint16_t)value;
    code->most_in_entry = 0;
    return true;
}

bool huffman_open(stretch bytes, uint8_t *to, size_t count, huffman_stream *stream) {
    for (size_t back = 0; back <= HUFFMAN_AHEAD_BYTES; back += CACHE_LINE)
        __builtin_prefetch(bytes.data + bytes.size - 1 - back, 0, 2);
    stream->to = to;
    stream->end = to + count;
    return bits_open(bytes, &stream->bits);
}

static bool finish_stream(const huffman_code *code, huffman_stream stream) {
    while (stream.to < stream.end && stream.bits.left > 0) {
        uint64_t word = bits_peek(stream.bits.start, stream.bits.left - 1);
        for (int i = 0; i < 57 / HUFFMAN_BITS && stream.to < stream.end; i++) {
            unsigned entry = code->next[word >> (64 - HUFFMAN_BITS)];
            *stream.to++ = (uint8_t)(entry >> 8);
            word <<= entry & 63;
            stream.bits.left -= entry & 63;
        }
    }
    return stream.to == stream.end && stream.bits.left == 0;
}

bool huffman_decode(huffman_code *code, const uint8_t *base, huffman_stream *streams, size_t count,
                    read_ahead *ahead) {
    SIMD_BEST(huffman_lanes)(code, base, streams, count, ahead);
    for (size_t i = 0; i < count; i++)
        if (!finish_stream(code, streams[i]))
            return false;
    return true;
}
