/* From a request to a list of tiles: bounds, holes, and which tiles hold the selected elements. */
#ifndef READER_INDEX_PLAN_H
#define READER_INDEX_PLAN_H

#include "client/reader/index/variable.h"
#include "client/reader/shared/tile_fetch.h"

/* Checks the request, sets up its target, and appends the tiles that it needs. `*needs_fill` tells
 * whether the selection has holes, for which the request has a fill value. */
gstage_status plan_request(const variable *v, const gstage_request *request, read_target *t,
                           tile_fetch_list *fetches, bool *needs_fill, gstage_error *error);

/* Lists the tiles that meet a region, or all if it is NULL. The target gets no array, and holes are
 * no error. */
gstage_status plan_region(const variable *v, const gstage_region *region, read_target *t,
                          tile_fetch_list *fetches, gstage_error *error);

#endif
