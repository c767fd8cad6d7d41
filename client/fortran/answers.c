/* The module's procedures for statistics and histograms. gstage.f90 declares them. What they return
 * after a failure is zero. */
#include "client/fortran/arguments.h"

#include "common/util.h"

GSTAGE_API void gstage_fortran_find_statistics(gstage_reader *const *r, argument name,
                                               gstage_statistics *result, outcome *o,
                                               argument start, argument count) {
    string own;
    gstage_variable v;
    gstage_region region = {0};
    *result = (gstage_statistics){0};
    MUST(o, reader_begin(r, o));
    MUST(o,
         in_c_order(gstage_peek_variable(*r, string_from(name, &own), &v, &o->error), &o->error));
    MUST(o, start_from(start, v.name, v.ndim, region.start, &o->error));
    for (int axis = 0; axis < v.ndim; axis++)
        region.count[axis] = v.shape[axis] - min_u64(region.start[axis], v.shape[axis]);
    MUST(o, axes_from(count, v.name, "count", v.ndim, 0, region.count, &o->error));
    MUST(o, in_c_order(gstage_find_statistics(*r, v.name, &region, result, &o->error), &o->error));
}

GSTAGE_API void gstage_fortran_find_edges(gstage_reader *const *r, argument name, size_t edge_count,
                                          double *edges, outcome *o, const double *range) {
    string own;
    o->error.status = reader_begin(r, o);
    if (!o->error.status)
        o->error.status = gstage_find_edges(*r, string_from(name, &own), range,
                                            edge_count ? edge_count - 1 : 0, edges, &o->error);
    if (o->error.status && edge_count)
        memset(edges, 0, edge_count * sizeof *edges);
}

GSTAGE_API void gstage_fortran_histogram(gstage_reader *const *r, argument name, size_t edge_count,
                                         const double *edges, size_t bins, uint64_t *counts,
                                         outcome *o) {
    string own;
    o->error.status = reader_begin(r, o);
    if (!o->error.status && edge_count != bins + 1)
        o->error.status = FAIL(&o->error, GSTAGE_INVALID, "%zu counts need %zu edges, not %zu",
                               bins, bins + 1, edge_count);
    if (!o->error.status)
        o->error.status =
            gstage_histogram(*r, string_from(name, &own), bins, edges, counts, &o->error);
    if (o->error.status && bins)
        memset(counts, 0, bins * sizeof *counts);
}
