/* The inner loops of the bounded codec on a CPU. Each works on a stretch of a tile's integers,
 * which are 32 or 64 bits wide, and goes on where the call before it stopped. */
#ifndef COMMON_SIMD_RESIDUALS_H
#define COMMON_SIMD_RESIDUALS_H

#include "common/codec/bounded.h"
#include "common/simd.h"

/* A stretch has at most this many integers, and only a tile's last has fewer. They stay in the
 * first-level cache from one loop to the next. */
enum { RESIDUALS_STRETCH = 4096 };

/* Streams are read and written up to this many bytes past their ends. */
enum { RESIDUALS_OVERRUN = 8 };

/* One order of differences along one axis. */
typedef struct residuals_axis {
    size_t lag;     /* integers from one index of the axis to the next */
    size_t period;  /* integers until the axis starts again */
    size_t at;      /* the next integer's place in the period */
    void *previous; /* the `lag` integers of the index before */
} residuals_axis;

/* Where each stream goes on. */
typedef struct residuals_streams {
    uint8_t *classes, *nibbles, *bytes, *wide;
    size_t wide_pitch; /* from one plane to the next */
    int wide_planes;   /* packing raises this as needed, and fills new planes from their start */
    size_t wide_done;  /* bytes that packing has put into each plane */
} residuals_streams;

typedef struct residuals_loops {
    size_t width; /* of an integer, in bytes */
    void (*difference)(residuals_axis *axis, void *integers, size_t count);
    void (*sum)(residuals_axis *axis, void *integers, size_t count);
    /* For these two, `integers` has room for a whole stretch. `pack` changes them. */
    void (*pack)(residuals_streams *streams, void *integers, size_t count);
    void (*unpack)(residuals_streams *streams, void *integers, size_t count);
    void (*restore)(const bounded_header *header, const void *integers, size_t count,
                    void *numbers);
} residuals_loops;

/* Returns the loops for the gstage_type of a number. */
typedef const residuals_loops *residuals_loops_for_function(uint32_t type);
SIMD_DECLARE(residuals_loops_for);

#endif
