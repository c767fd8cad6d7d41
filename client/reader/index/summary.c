#include "client/reader/index/summary.h"

#include "client/reader/index/missing.h"

#include <float.h>
#include <math.h>

bool summary_moments(const variable *v, const slab *s, uint64_t tile, gstage_moments *result) {
    return !missing_may_be_counted(v, s, tile) && slab_moments(s, tile, result);
}

/* Each part of a complex number may move by the bound, and its modulus is rounded in another way
 * than that of the range. */
double summary_margin(gstage_type type, double error_bound, double end) {
    if (isinf(end) || (type < GSTAGE_COMPLEX64 && error_bound == 0))
        return 0;
    double moved = type < GSTAGE_COMPLEX64 ? error_bound : 2 * error_bound;
    return moved + 4 * DBL_EPSILON * fmax(fabs(end) + moved, DBL_MIN);
}

bool summary_bounds(const slab *s, uint64_t tile, double *low, double *high) {
    tile_row row = slab_row(s, tile);
    gstage_range range = tile_row_range(s->type, &row);
    *low = gstage_value_as_double(s->type, range.min);
    *high = gstage_value_as_double(s->type, range.max);
    *low -= summary_margin(s->type, s->error_bound, *low);
    *high += summary_margin(s->type, s->error_bound, *high);
    return range.known;
}
