/* Joins the copies of neighbouring tiles, since each copy costs the driver microseconds, and the
 * GPU a pause. */
#ifndef READER_DECODE_JOINED_COPY_H
#define READER_DECODE_JOINED_COPY_H

#include <gstage/backend.h>

/* Each of these adds `next`, which has one row, to `joined` and returns true, or else changes
 * nothing. An empty `joined` takes any copy. */

/* For a copy that goes on where `joined` ends, on both sides. */
bool joined_copy_extend(gstage_transfer *joined, const gstage_transfer *next);

/* For a copy that is one more row. */
bool joined_copy_add_row(gstage_transfer *joined, const gstage_transfer *next);

#endif
