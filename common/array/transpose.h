/* Copies between arrays that are dense along different axes. */
#ifndef COMMON_ARRAY_TRANSPOSE_H
#define COMMON_ARRAY_TRANSPOSE_H

#include <stddef.h>
#include <stdint.h>

/* Element i of row j of the source becomes element j of row i. Pitches are in bytes.
 * Elements have 4 or 8 bytes, and both sides have 4 rows or more. */
typedef struct transposition {
    size_t element_size;
    int64_t from_rows, to_rows;
    int64_t from_pitch, to_pitch;
} transposition;

void transpose(const transposition *t, char *to, const char *from);

#endif
