/* The mean and the standard deviation of a variable, or of a box in it. */
#include "client/reader/handle.h"
#include "client/reader/index/plan.h"
#include "client/reader/index/summary.h"
#include "client/reader/read.h"
#include "client/reader/scan.h"
#include "common/array/moments.h"

#include <math.h>

/* Takes from the index the tiles that it can, and lists the target's share of the others. */
static bool sum_index(const variable *v, const tile_fetch_list *tiles, moment_total *total,
                      region_list *unknown) {
    VECTOR_EACH (each, tiles) {
        gstage_region wanted;
        gstage_moments moments;
        if (tile_fetch_part(each, &wanted) && summary_moments(v, each->slab, each->tile, &moments))
            moment_total_add(total, &moments);
        else if (!VECTOR_PUSH(unknown, wanted))
            return false;
    }
    return true;
}

gstage_status gstage_find_statistics(gstage_reader *r, const char *name,
                                     const gstage_region *region, gstage_statistics *result,
                                     gstage_error *error) {
    variable *v;
    TRY(reader_find_variable(r, name, &v, error));
    if (!result)
        return FAIL(error, GSTAGE_INVALID, "the place for the result is NULL");
    read_target target;
    read_plan plan = {0};
    region_list unknown = {0};
    moment_total total = {0};
    gstage_status status = plan_region(v, region, &target, &plan, error);
    if (!status && !sum_index(v, &plan.fetches, &total, &unknown))
        status = FAIL_MEMORY(error);
    if (!status)
        status = scan_boxes(r, v, &unknown, moment_total_take, &total, error);
    plan_free(&plan);
    free(unknown.items);
    TRY(status);
    *result = (gstage_statistics){0, NAN, NAN};
    if (total.count)
        *result = (gstage_statistics){total.count, (double)total.mean,
                                      (double)sqrtl(total.squares / total.count)};
    return GSTAGE_OK;
}
