/* From a request to a list of tiles: bounds, holes, and which tiles hold the selected elements. */
#ifndef READER_INDEX_PLAN_H
#define READER_INDEX_PLAN_H

#include "client/reader/index/variable.h"
#include "client/reader/shared/tile_fetch.h"

/* The tiles of one or more requests. All zero is an empty plan. */
typedef struct read_plan {
    tile_fetch_list fetches;
    /* Where only a part of a slab counts, its tiles fill a target of their own, which is the
     * matching part of their request's. */
    VECTOR(read_target *) parts;
} read_plan;

/* Checks the request, sets up its target, and appends the tiles that it needs. `*needs_fill` tells
 * whether the selection has holes, for which the request has a fill value. */
gstage_status plan_request(const variable *v, const gstage_request *request, read_target *t,
                           read_plan *plan, bool *needs_fill, gstage_error *error);

/* Lists the tiles whose numbers make up a region, or all if it is NULL. The target gets no array,
 * and holes are no error. */
gstage_status plan_region(const variable *v, const gstage_region *region, read_target *t,
                          read_plan *plan, gstage_error *error);

void plan_free(read_plan *plan);

#endif
