/* Ranges that the index cannot give by itself, because a tile's range counts elements that do not
 * belong to the variable: missing values that were declared late, and those that another block
 * overrules or that are ghost cells. The tiles in doubt are read. */
#ifndef READER_INDEX_RANGES_H
#define READER_INDEX_RANGES_H

#include "client/reader/index/variable.h"

typedef gstage_status tile_reader(void *context, const gstage_request *request,
                                  gstage_error *error);

/* Takes missing values out of the ranges of the variable, its blocks and its tiles. */
gstage_status ranges_correct(variable *v, tile_reader *read_tile, void *context,
                             gstage_error *error);

/* After that, finds the range of the global array. Both do their work only once. */
gstage_status ranges_of_global_array(variable *v, tile_reader *read_tile, void *context,
                                     gstage_range *range, gstage_error *error);

typedef void tile_visitor(void *context, const slab *s, const gstage_region *tile, bool is_whole);

/* Visits the tiles of the global array. Where that takes only parts of a tile, each part is visited
 * with the range of the whole. */
void ranges_visit_tiles(const variable *v, tile_visitor *visit, void *context);

#endif
