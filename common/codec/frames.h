/* Decodes the Zstandard frames that gstage's own encoders write, which docs/encoding.md describes.
 * The bytes may be malformed, and may change during a call. The functions return false if a frame
 * is malformed, or uses more of the format than those encoders do. */
#ifndef COMMON_CODEC_FRAMES_H
#define COMMON_CODEC_FRAMES_H

#include "common/codec/bits.h"

/* One call decodes up to MOST_FRAMES frames, whose planes have FRAMES_BYTES in all at most. */
enum { MOST_PLANES = 16, LONGEST_PLANE = 16384, MOST_FRAMES = 64, FRAMES_BYTES = 1 << 20 };

typedef struct frames_decoder frames_decoder;

/* A frame with one Zstandard block for each plane, except that planes of zeros may share one. */
typedef struct frame {
    stretch bytes;
    size_t plane_size;
    /* The result. The planes lie in the frame's bytes, or in the decoder until its next call. */
    const uint8_t *planes[MOST_PLANES];
} frame;

frames_decoder *frames_create(void); /* NULL if memory ran out */
void frames_free(frames_decoder *decoder);

/* The frames lie in the buffer that starts at `base`. This is fastest where they repeat the same
 * Huffman tree for each plane. */
bool frames_decode_planes(frames_decoder *decoder, const uint8_t *base, frame *frames, size_t count,
                          size_t plane_count);

/* Decodes one frame of exactly `size` bytes, whose blocks have no sequences. */
bool frames_decode_bytes(frames_decoder *decoder, stretch bytes, uint8_t *to, size_t size);

#endif
