/* What the index says of a tile's values, so that statistics can do without the tile itself. */
#ifndef READER_INDEX_SUMMARY_H
#define READER_INDEX_SUMMARY_H

#include "client/reader/index/variable.h"

/* The moments of the tile's values as they were put, without NaN and missing values. False if the
 * index lacks them, or if they may count a missing value. */
bool summary_moments(const variable *v, const slab *s, uint64_t tile, gstage_moments *result);

/* How far a number that a read gives may lie outside a range with this end. */
double summary_margin(gstage_type type, double error_bound, double end);

/* Sets bounds on the numbers that reading the tile gives. False if it has none that count. */
bool summary_bounds(const slab *s, uint64_t tile, double *low, double *high);

#endif
