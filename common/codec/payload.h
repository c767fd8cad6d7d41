/* Makes and reads the payload of a bounded chunk on a CPU, a stretch of integers at a time. */
#ifndef COMMON_CODEC_PAYLOAD_H
#define COMMON_CODEC_PAYLOAD_H

#include "common/simd/residuals.h"

/* The memory that either direction needs for the largest tile. */
enum { PAYLOAD_READING_BYTES = (2 << 20) + (64 << 10), PAYLOAD_WRITING_BYTES = 5 << 20 };

enum { PAYLOAD_MOST_AXES = 5 };

/* A pass over one tile. It owns nothing, so it can lie on the stack. */
typedef struct payload_pass {
    void *integers; /* a stretch of them; they have `loops->width` bytes each */
    const residuals_loops *loops;
    residuals_streams start, next;
    residuals_axis axes[PAYLOAD_MOST_AXES];
    int axis_count;
} payload_pass;

/* The header has all but its counts. `memory` is aligned, and holds the streams in the end. */
void payload_begin_writing(payload_pass *pass, const bounded_header *header, uint32_t numbers,
                           char *memory);

/* Takes the next stretch from `pass->integers`. */
void payload_write(payload_pass *pass, size_t count);

/* Sets the header's counts of groups and planes, and says where the streams before those of the
 * exceptions lie. */
void payload_end_writing(payload_pass *pass, bounded_header *header,
                         const uint8_t *streams[BOUNDED_STREAMS]);

/* The header is valid, and the payload has the size that it gives, with RESIDUALS_OVERRUN bytes to
 * spare. Returns false if the classes do not agree with the header. */
bool payload_begin_reading(payload_pass *pass, const bounded_header *header, uint32_t numbers,
                           uint8_t *payload, char *memory);

/* Leaves the next stretch in `pass->integers`. */
void payload_read(payload_pass *pass, size_t count);

#endif
