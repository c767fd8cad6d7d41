#include "common/codec/literals.h"

bool literals_take(stretch *block, literals_section *section) {
    uint64_t first;
    uint64_t rest;
    if (!stretch_number(block, 1, &first))
        return false;
    size_t format = first >> 2 & 3;
    section->kind = first & 3;
    if (section->kind == LITERALS_RAW) {
        if (!stretch_number(block, format % 2 ? (format + 1) / 2 : 0, &rest))
            return false;
        section->bytes.size = section->count = (rest << 8 | first) >> (3 + format % 2);
    } else {
        if (section->kind == LITERALS_RLE || !format || !stretch_number(block, 1 + format, &rest))
            return false;
        size_t field_bits = 6 + 4 * format;
        uint64_t fields = (rest << 8 | first) >> 4;
        section->count = fields & ((1U << field_bits) - 1);
        section->bytes.size = fields >> field_bits;
    }
    return (section->bytes.data = stretch_take(block, section->bytes.size));
}

bool literals_flush(literals_queue *queue) {
    size_t count = queue->count;
    queue->count = 0;
    return !count ||
           huffman_decode(&queue->code->tables, queue->base, queue->streams, count, &queue->ahead);
}

static bool take_code(literals_queue *queue, stretch *from) {
    literals_code *code = queue->code;
    huffman_tree tree;
    if (!huffman_take_tree(from, &tree))
        return false;
    if (tree.size == code->tree.size && !memcmp(tree.bytes, code->tree.bytes, tree.size))
        return true;
    code->tree.size = 0;
    if (!literals_flush(queue) || !huffman_build(&tree, &code->tables))
        return false;
    code->tree = tree;
    return true;
}

bool literals_add(literals_queue *queue, const literals_section *section, uint8_t *to) {
    stretch rest = section->bytes;
    if (section->kind == LITERALS_RAW)
        return stretch_copy(&rest, section->count, to);
    if (section->kind == LITERALS_WITH_TREE ? !take_code(queue, &rest) : !queue->code->tree.size)
        return false;
    if (queue->count == LITERALS_MOST_QUEUED && !literals_flush(queue))
        return false;
    /* The sizes of all streams but the last come first. The last one may have fewer symbols. */
    uint16_t sizes[LITERALS_STREAMS - 1];
    size_t each = divide_up(section->count, LITERALS_STREAMS);
    if (!stretch_copy(&rest, sizeof sizes, sizes) || LENGTH(sizes) * each > section->count)
        return false;
    for (size_t i = 0; i < LITERALS_STREAMS; i++) {
        stretch bytes = {.size = i < LENGTH(sizes) ? sizes[i] : rest.size};
        if (!(bytes.data = stretch_take(&rest, bytes.size)) ||
            !huffman_open(bytes, to + i * each, min_u64(each, section->count - i * each),
                          &queue->streams[queue->count++]))
            return false;
    }
    return true;
}
