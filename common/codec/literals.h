/* The literals sections of Zstandard blocks (RFC 8878, section 3.1.1.3.1). Huffman streams are
 * queued for as long as they share a code, and are then decoded together. */
#ifndef COMMON_CODEC_LITERALS_H
#define COMMON_CODEC_LITERALS_H

#include "common/codec/huffman.h"

enum { LITERALS_STREAMS = 4, LITERALS_MOST_QUEUED = 64 * LITERALS_STREAMS };

typedef enum literals_kind {
    LITERALS_RAW,
    LITERALS_RLE,
    LITERALS_WITH_TREE,
    LITERALS_TREELESS,
} literals_kind;

typedef struct literals_section {
    literals_kind kind;
    size_t count;
    stretch bytes; /* after the header */
} literals_section;

/* A code, kept with its tree so that it is not built again. A tree of size 0 means no code. */
typedef struct literals_code {
    huffman_tree tree;
    huffman_code tables;
} literals_code;

typedef struct literals_queue {
    const uint8_t *base; /* the start of the buffer that has the sections */
    read_ahead ahead;
    literals_code *code; /* may be exchanged while the queue is empty */
    size_t count;
    huffman_stream streams[LITERALS_MOST_QUEUED];
} literals_queue;

/* Takes the section off the front of a compressed block. False unless it is raw, or has four
 * Huffman streams. */
bool literals_take(stretch *block, literals_section *section);

/* The section's literals are at `to` after the next flush. A treeless section uses the queue's
 * code. These two return false if any section is malformed. */
bool literals_add(literals_queue *queue, const literals_section *section, uint8_t *to);
bool literals_flush(literals_queue *queue);

#endif
