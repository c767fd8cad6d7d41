/* Has daemons count tiles into bins, on the connections that otherwise bring the tiles. */
#ifndef READER_TRANSPORT_REMOTE_COUNT_H
#define READER_TRANSPORT_REMOTE_COUNT_H

#include "client/reader/transport/transfer.h"
#include "common/array/histogram.h"

/* Adds the transfer's tiles, which are of one variable, to the histogram. All daemons work at once.
 */
gstage_status remote_count(transfer *t, const missing_set *missing, histogram *total,
                           gstage_error *error);

#endif
