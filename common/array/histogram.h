/* Counts numbers into bins. Daemons and readers both use this, and so get the same counts. */
#ifndef COMMON_ARRAY_HISTOGRAM_H
#define COMMON_ARRAY_HISTOGRAM_H

#include "common/array/numbers.h"

/* Bin i has the numbers from edges[i] on that are below edges[i + 1]. The last bin has those up to
 * and including `top` instead. A histogram without bins finds the extremes of all numbers. */
typedef struct histogram {
    size_t bins;
    const double *edges; /* one for each bin; none is below the one before it */
    double top;
    uint64_t *counts;
    double least, most; /* these begin as +infinity and -infinity */
} histogram;

/* -1 for a number below all bins, and `bins` for one above them. The number is not NaN. */
ptrdiff_t histogram_find_bin(const histogram *h, double number);

/* A number_taker, whose context is a histogram. It skips NaN. */
void histogram_take(void *context, const double *numbers, size_t count);

/* Adds in a histogram that has the same bins. */
void histogram_merge(histogram *h, const histogram *other);

#endif
