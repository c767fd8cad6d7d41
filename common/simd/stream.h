/* Copies whose results are not read soon, and so had better go past the cache: a line that is
 * written in this way is not first read from memory. */
#ifndef COMMON_SIMD_STREAM_H
#define COMMON_SIMD_STREAM_H

#include "common/simd.h"

#include <stddef.h>
#include <stdint.h>

/* `count` rows of `size` bytes. The pitches are in bytes. */
typedef struct stream_copy {
    char *to;
    const char *from;
    int64_t to_pitch, from_pitch;
    size_t size, count;
} stream_copy;

/* Other threads may not see the result before copy_fence. */
typedef void stream_rows_function(stream_copy rows);
SIMD_DECLARE(stream_rows);

#endif
