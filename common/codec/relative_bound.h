/* What a relative bound comes to. This header compiles as C and inside kernels. */
#ifndef COMMON_CODEC_RELATIVE_BOUND_H
#define COMMON_CODEC_RELATIVE_BOUND_H

#include "common/codec/chunk_header.h"

#include <float.h>
#include <gstage/types.h>
#include <math.h>

/* The absolute bound that a tile's two bounds come to, given the range of its block's finite
 * values. It is 0 if the values are to stay exact. */
CODEC_FUNCTION double relative_bound_apply(double error_bound, double relative_bound,
                                           const gstage_range *range) {
    double half = range->known ? range->max.f / 2 - range->min.f / 2 : 0;
    /* The last factor is a little less than 2, so that rounding here cannot loosen the bound. */
    double bound = fmin(error_bound, half * relative_bound * (2 - 0x1p-49));
    return bound < DBL_MIN ? 0 : bound;
}

#endif
