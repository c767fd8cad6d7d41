/* Reads boxes of a variable only to look at their numbers, for statistics that neither the index
 * nor a daemon can give. */
#ifndef READER_SCAN_H
#define READER_SCAN_H

#include "client/reader/index/variable.h"
#include "common/array/numbers.h"

typedef VECTOR(gstage_region) region_list;

/* Each box lies within one tile. They are read several at a time, on the reader's threads. */
gstage_status scan_boxes(gstage_reader *r, const variable *v, const region_list *boxes,
                         number_taker *take, void *context, gstage_error *error);

#endif
