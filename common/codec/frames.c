/* Frames of planes are taken apart first. Then the literals of one plane of all frames are decoded
 * together, and last the runs are put back. RFC 8878 has the fields. */
#include "common/codec/frames.h"

#include "common/codec/literals.h"
#include "common/codec/runs.h"

#include <assert.h>

enum { FRAME_HEADER_BYTES = 6, BLOCK_HEADER_BYTES = 3 };

/* The magic number, no optional fields, and a window of 128 KiB. */
static const uint64_t frame_header = 0x3800FD2FB528;

/* The margin after each plane also keeps the planes from sharing sets of the cache. */
enum { ROOM_BYTES = FRAMES_BYTES + MOST_FRAMES * MOST_PLANES * 2 * RUNS_MARGIN };

static const uint8_t zeros[LONGEST_PLANE];

typedef struct block {
    enum { BLOCK_RAW, BLOCK_RLE, BLOCK_COMPRESSED } kind;
    bool is_last;
    size_t size; /* that it stands for; in a compressed block, without the runs */
    const uint8_t *content;
    literals_section literals;
    stretch runs; /* the sequences section, if there are any sequences */
} block;

/* A plane that is a compressed block. `to` is NULL for other planes. */
typedef struct coded_plane {
    uint8_t *to;
    literals_section literals;
    stretch runs;
} coded_plane;

struct frames_decoder {
    literals_queue queue;
    runs_tables tables;
    coded_plane planes[MOST_FRAMES * MOST_PLANES];
    stretch ahead[MOST_FRAMES * MOST_PLANES];
    literals_code codes[MOST_PLANES]; /* the code that each plane had last */
    size_t room_used;
    _Alignas(64) uint8_t literals[LONGEST_PLANE + RUNS_MARGIN];
    uint8_t room[ROOM_BYTES];
};

frames_decoder *frames_create(void) {
    frames_decoder *d = aligned_alloc(_Alignof(frames_decoder), sizeof *d);
    if (!d)
        return NULL;
    runs_prepare(&d->tables);
    for (size_t i = 0; i < MOST_PLANES; i++)
        d->codes[i].tree.size = 0;
    return d;
}

void frames_free(frames_decoder *decoder) {
    free(decoder);
}

static bool take_frame_header(stretch *from) {
    uint64_t header;
    return stretch_number(from, FRAME_HEADER_BYTES, &header) && header == frame_header;
}

static bool take_block(stretch *from, block *b) {
    uint64_t header;
    if (!stretch_number(from, BLOCK_HEADER_BYTES, &header) || (header >> 1 & 3) > BLOCK_COMPRESSED)
        return false;
    *b = (block){.kind = header >> 1 & 3, .is_last = header & 1, .size = header >> 3};
    if (!(b->content = stretch_take(from, b->kind == BLOCK_RLE ? 1 : b->size)))
        return false;
    if (b->kind != BLOCK_COMPRESSED)
        return true;
    stretch rest = {b->content, b->size};
    if (!literals_take(&rest, &b->literals))
        return false;
    b->size = b->literals.count;
    if (rest.size > 1)
        b->runs = rest;
    return rest.size > 1 || (rest.size && !rest.data[0]);
}

/* Each block's header says where the next one is, so they would be fetched one after the other. But
 * the first planes are usually raw, and their headers' places are then known. */
static void prefetch_headers(const frame *f) {
    for (size_t at = FRAME_HEADER_BYTES; at < f->bytes.size;
         at += BLOCK_HEADER_BYTES + f->plane_size)
        __builtin_prefetch(f->bytes.data + at);
    __builtin_prefetch(f->bytes.data + f->bytes.size - 1);
}

static bool split_frame(frames_decoder *d, frame *f, size_t plane_count, coded_plane *planes) {
    stretch rest = f->bytes;
    size_t done = 0;
    memset(planes, 0, plane_count * sizeof *planes);
    if (!take_frame_header(&rest))
        return false;
    for (block b = {0}; !b.is_last;) {
        if (!take_block(&rest, &b))
            return false;
        if (b.kind == BLOCK_RAW && !b.size)
            continue;
        if (b.kind == BLOCK_RLE) {
            if (*b.content || b.size % f->plane_size || b.size / f->plane_size > plane_count - done)
                return false;
            for (; b.size; b.size -= f->plane_size)
                f->planes[done++] = zeros;
            continue;
        }
        if (done == plane_count ||
            (b.runs.data ? b.size > f->plane_size : b.size != f->plane_size) ||
            b.literals.kind == LITERALS_TREELESS)
            return false;
        if (b.kind == BLOCK_COMPRESSED) {
            planes[done] = (coded_plane){d->room + d->room_used, b.literals, b.runs};
            b.content = planes[done].to;
            d->room_used += round_up(f->plane_size, RUNS_MARGIN) + RUNS_MARGIN;
            assert(d->room_used <= ROOM_BYTES);
        }
        f->planes[done++] = b.content;
    }
    return done == plane_count && !rest.size;
}

static bool expand_runs(frames_decoder *d, const frame *f, size_t plane_count,
                        const coded_plane *planes) {
    d->tables.has_literals = false;
    for (const coded_plane *plane = planes; plane < planes + plane_count; plane++) {
        if (!plane->runs.data)
            continue;
        stretch literals = {memcpy(d->literals, plane->to, plane->literals.count),
                            plane->literals.count};
        if (!runs_expand(&d->tables, plane->runs, literals, plane->to, f->plane_size))
            return false;
    }
    return true;
}

static literals_queue *begin_queue(frames_decoder *d, const uint8_t *base, size_t ahead_count) {
    d->queue.base = base;
    d->queue.ahead = (read_ahead){d->ahead, d->ahead + ahead_count};
    d->queue.code = d->codes;
    d->queue.count = 0;
    return &d->queue;
}

/* Lists what is read after the first coded plane, in that order, and returns the count. */
static size_t list_ahead(frames_decoder *d, const frame *frames, size_t count, size_t plane_count) {
    stretch *next = d->ahead;
    bool is_later = false;
    for (size_t number = 0; number < plane_count; number++) {
        stretch *first = next;
        for (size_t i = number; i < count * plane_count; i += plane_count)
            if (d->planes[i].to)
                *next++ = d->planes[i].literals.bytes;
        if (!is_later && next > first) {
            next = first;
            is_later = true;
        }
    }
    for (size_t i = 0; i < count; i++)
        for (size_t number = 0; number < plane_count; number++)
            if (!d->planes[i * plane_count + number].to && frames[i].planes[number] != zeros)
                *next++ = (stretch){frames[i].planes[number], frames[i].plane_size};
    return (size_t)(next - d->ahead);
}

bool frames_decode_planes(frames_decoder *d, const uint8_t *base, frame *frames, size_t count,
                          size_t plane_count) {
    assert(count <= MOST_FRAMES && plane_count <= MOST_PLANES);
    d->room_used = 0;
    for (size_t i = 0; i < count; i++)
        if (frames[i].bytes.size)
            prefetch_headers(&frames[i]);
    for (size_t i = 0; i < count; i++) {
        assert(frames[i].plane_size && frames[i].plane_size <= LONGEST_PLANE);
        if (!split_frame(d, &frames[i], plane_count, d->planes + i * plane_count))
            return false;
    }
    literals_queue *queue = begin_queue(d, base, list_ahead(d, frames, count, plane_count));
    for (size_t number = 0; number < plane_count; number++) {
        queue->code = &d->codes[number];
        for (size_t i = number; i < count * plane_count; i += plane_count)
            if (d->planes[i].to && !literals_add(queue, &d->planes[i].literals, d->planes[i].to))
                return false;
        if (!literals_flush(queue))
            return false;
    }
    for (size_t i = 0; i < count; i++)
        if (!expand_runs(d, &frames[i], plane_count, d->planes + i * plane_count))
            return false;
    return true;
}

bool frames_decode_bytes(frames_decoder *d, stretch bytes, uint8_t *to, size_t size) {
    d->ahead[0] = bytes;
    literals_queue *queue = begin_queue(d, bytes.data, 1);
    if (!take_frame_header(&bytes))
        return false;
    bool has_tree = false;
    for (block b = {0}; !b.is_last; to += b.size, size -= b.size) {
        if (!take_block(&bytes, &b) || b.runs.data || b.size > min_u64(size, LONGEST_PLANE))
            return false;
        has_tree |= b.literals.kind == LITERALS_WITH_TREE;
        if (b.kind == BLOCK_RAW)
            memcpy(to, b.content, b.size);
        else if (b.kind == BLOCK_RLE)
            memset(to, *b.content, b.size);
        else if ((b.literals.kind == LITERALS_TREELESS && !has_tree) ||
                 !literals_add(queue, &b.literals, to))
            return false;
    }
    return !size && !bytes.size && literals_flush(queue);
}
