/* A frame has one Zstandard block for each plane, and repeats the Huffman trees of the frame
 * before. Reading those would take up to a third of the time. So the compressed planes of several
 * frames are joined into one frame, in the order of their byte position, so that each tree is
 * written only once. Raw planes are used where they lie. RFC 8878 has the fields. */
#include "common/codec/frames.h"

#include "common/util.h"

#include <zstd.h>

/* As much as stays in the cache beside the chunk. */
enum { DECODED_BYTES = 512 << 10, JOINED_BYTES = DECODED_BYTES + DECODED_BYTES / 16 };

enum { FRAME_HEADER_BYTES = 6, BLOCK_HEADER_BYTES = 3, LONGEST_LITERALS_HEADER = 5 };
enum { BLOCK_RAW, BLOCK_RLE, BLOCK_COMPRESSED };
enum { LITERALS_WITH_TREE = 2, LITERALS_TREELESS = 3 };

/* The magic number, no optional fields, and a window of 32 KiB. */
static const uint64_t joined_header = 0x2800FD2FB528;

static const uint8_t zeros[FRAME_BYTES / 4];

typedef struct stretch {
    const uint8_t *data;
    size_t size;
} stretch;

struct frames_decoder {
    ZSTD_DCtx *zstd;
    stretch compressed[MOST_FRAMES][MOST_PLANES]; /* `data` is NULL for other planes */
    size_t joined_size;
    uint8_t joined[JOINED_BYTES];
    _Alignas(64) uint8_t decoded[DECODED_BYTES];
};

frames_decoder *frames_create(void) {
    frames_decoder *d = aligned_alloc(64, sizeof *d);
    if (d && (d->zstd = ZSTD_createDCtx()))
        return d;
    free(d);
    return NULL;
}

void frames_free(frames_decoder *decoder) {
    if (decoder)
        ZSTD_freeDCtx(decoder->zstd);
    free(decoder);
}

/* Takes `size` bytes off the front of `from`. Returns NULL if it has fewer. */
static const uint8_t *take(stretch *from, size_t size) {
    if (size > from->size)
        return NULL;
    *from = (stretch){from->data + size, from->size - size};
    return from->data - size;
}

static bool take_number(stretch *from, size_t size, uint64_t *number) {
    const uint8_t *bytes = take(from, size);
    *number = 0;
    return bytes && memcpy(number, bytes, size);
}

/* The Zstandard blocks of one Blosc2 block, or nothing. */
static stretch find_frame(stretch chunk, size_t number) {
    stretch table = chunk;
    uint64_t offset;
    uint64_t size;
    if (!take(&table, sizeof(chunk_header) + 4 * number) || !take_number(&table, 4, &offset) ||
        !take(&chunk, offset) || !take_number(&chunk, 4, &size) || size > chunk.size)
        return (stretch){0};
    chunk.size = size;
    return take(&chunk, FRAME_HEADER_BYTES) ? chunk : (stretch){0};
}

static bool split_frame(stretch frame, size_t count, frame_planes *planes, stretch *compressed) {
    for (size_t i = 0; i < count;) {
        uint64_t header;
        if (!take_number(&frame, BLOCK_HEADER_BYTES, &header))
            return false;
        size_t kind = header >> 1 & 3;
        size_t size = header >> 3;
        const uint8_t *content = take(&frame, kind == BLOCK_RLE ? 1 : size);
        if (!content)
            return false;
        if (kind == BLOCK_COMPRESSED && size > LONGEST_LITERALS_HEADER) {
            compressed[i++] = (stretch){content, size};
        } else if (kind == BLOCK_RAW && size == planes->size) {
            planes->at[i++] = content;
        } else if (kind == BLOCK_RLE && !*content && size % planes->size == 0) {
            for (; size && i < count; size -= planes->size)
                planes->at[i++] = zeros;
        } else {
            return false;
        }
    }
    return true;
}

static void append(frames_decoder *d, const void *data, size_t size) {
    if (d->joined_size + size <= JOINED_BYTES)
        memcpy(d->joined + d->joined_size, data, size);
    d->joined_size += size;
}

/* `tree` is the one that was appended last. */
static void append_block(frames_decoder *d, stretch block, stretch *tree) {
    uint64_t literals = 0;
    size_t header_size = 0;
    if ((block.data[0] & 3) == LITERALS_WITH_TREE) {
        size_t format = max_u64(block.data[0] >> 2 & 3, 1);
        take_number(&block, header_size = 2 + format, &literals);
        stretch own = {block.data, min_u64(block.data[0] + 1, block.size)};
        if (own.size == tree->size && !memcmp(own.data, tree->data, own.size)) {
            literals = (literals | LITERALS_TREELESS) - (own.size << (10 + 4 * format));
            take(&block, own.size);
        }
        *tree = own;
    }
    append(d, &(uint64_t){(header_size + block.size) << 3 | BLOCK_COMPRESSED << 1},
           BLOCK_HEADER_BYTES);
    append(d, &literals, header_size);
    append(d, block.data, block.size);
}

static bool decode_joined(frames_decoder *d, size_t count, frame_planes *planes) {
    size_t size = 0;
    stretch tree = {zeros, 0};
    d->joined_size = 0;
    append(d, &joined_header, FRAME_HEADER_BYTES);
    for (size_t plane = 0; plane < MOST_PLANES; plane++) {
        for (size_t i = 0; i < count; i++) {
            if (!d->compressed[i][plane].data)
                continue;
            append_block(d, d->compressed[i][plane], &tree);
            planes[i].at[plane] = d->decoded + size;
            size += planes[i].size;
        }
    }
    append(d, &(uint64_t){1}, BLOCK_HEADER_BYTES); /* an empty last block */
    return d->joined_size <= JOINED_BYTES &&
           ZSTD_decompressDCtx(d->zstd, d->decoded, size, d->joined, d->joined_size) == size;
}

size_t frames_decode(frames_decoder *d, const chunk_header *header, const uint8_t *chunk,
                     size_t first, size_t end, frame_planes planes[MOST_FRAMES]) {
    size_t count = 0;
    for (size_t decoded = 0; first + count < end && decoded + FRAME_BYTES <= DECODED_BYTES;
         count++) {
        size_t number = first + count;
        stretch *compressed = memset(d->compressed[count], 0, sizeof d->compressed[count]);
        planes[count].size =
            min_u64(FRAME_BYTES, header->size - number * FRAME_BYTES) / header->element_size;
        if (!split_frame(find_frame((stretch){chunk, header->chunk_size}, number),
                         header->element_size, &planes[count], compressed))
            return 0;
        for (size_t i = 0; i < MOST_PLANES; i++)
            decoded += compressed[i].data ? planes[count].size : 0;
    }
    return decode_joined(d, count, planes) ? count : 0;
}
