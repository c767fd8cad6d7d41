/* Combines the moments of separate sets of values into those of their union. */
#ifndef COMMON_ARRAY_MOMENTS_H
#define COMMON_ARRAY_MOMENTS_H

#include <gstage/backend.h>

/* It begins as all zero. Its extra digits keep the rounding of a million tiles out of the result.
 */
typedef struct moment_total {
    uint64_t count;
    long double mean, squares;
} moment_total;

void moment_total_add(moment_total *total, const gstage_moments *more);

/* A number_taker, whose context is a moment_total. It skips NaN. */
void moment_total_take(void *context, const double *numbers, size_t count);

static inline gstage_moments moment_total_round(const moment_total *total) {
    return (gstage_moments){total->count, (double)total->mean, (double)total->squares};
}

#endif
