/* A variable's missing values. An attribute declares one for the whole variable, but each slab was
 * encoded by what its own rank had declared so far. Where a rank declared one too late, the ranges
 * of its lossless tiles are taken again, and its rounded tiles are an error. */
#ifndef READER_INDEX_MISSING_H
#define READER_INDEX_MISSING_H

#include "client/reader/index/persistent.h"
#include "client/reader/index/variable.h"

/* Finds a variable's missing values, and checks that no slab has lost track of them. */
gstage_status missing_gather(const persistent_set *attributes, variable *v, gstage_error *error);

/* Whether the moments that the index has of a tile may count a missing value. */
bool missing_may_be_counted(const variable *v, const slab *s, uint64_t tile);

/* Whether an end of a tile's range may be a missing value. One between the ends does no harm. */
bool missing_may_be_an_end(const variable *v, const slab *s, const gstage_range *range);

#endif
