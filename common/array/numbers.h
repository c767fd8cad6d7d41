/* Elements of any type as doubles, for statistics. */
#ifndef COMMON_ARRAY_NUMBERS_H
#define COMMON_ARRAY_NUMBERS_H

#include "common/array/missing.h"

/* Takes the next stretch of numbers. */
typedef void number_taker(void *context, const double *numbers, size_t count);

/* Passes on the elements in stretches. A complex one becomes its modulus, a 64-bit integer the
 * nearest double, and a missing value NaN. `elements` need not be aligned. */
void numbers_visit(gstage_type type, const missing_set *missing, const void *elements, size_t count,
                   number_taker *take, void *context);

#endif
