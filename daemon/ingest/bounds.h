/* Which codec, error bounds and fill value a slab is encoded with. */
#ifndef DAEMON_INGEST_BOUNDS_H
#define DAEMON_INGEST_BOUNDS_H

#include "daemon/ingest/declarations.h"
#include "daemon/ingest/slab.h"

/* Chooses them for a new slab, which already has its engine. */
void bounds_choose(slab *s, const coding *wanted, const declarations *declared);

/* Applies missing values that were declared after the slab, unless work on it has begun. */
void bounds_revise(slab *s, const declarations *declared);

/* Turns the slab's relative bound into an absolute one, given the range of its block. */
void bounds_apply_range(slab *s, const gstage_range *range);

/* A complex scalar has no range to hold its value. So it is stored uncompressed, and its value is
 * copied from its chunk into the index. */
static inline bool is_complex_scalar(const slab_info *info) {
    return !info->ndim && info->type >= GSTAGE_COMPLEX64;
}

#endif
