/* From a chunk to the caller's array, on the host or on a GPU. */
#ifndef READER_DECODE_PLACE_H
#define READER_DECODE_PLACE_H

#include "client/reader/decode/arrival.h"

/* Checks and decodes a tile, and puts its wanted elements into the target. Runs on any thread. */
gstage_status place_tile(const arrival *tile, gstage_error *error);

/* Sets every element of the target to one value. */
gstage_status place_fill_value(const read_target *t, const void *value, gstage_error *error);

#endif
