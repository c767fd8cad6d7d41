/* Decodes the tiles of one read at a time, in batches on the reader's threads, and keeps the first
 * failure. Only the thread that reads calls these functions. */
#ifndef READER_DECODE_DECODER_H
#define READER_DECODE_DECODER_H

#include "client/reader/decode/arrival.h"
#include "common/os/deadline.h"

typedef struct decoder decoder;

gstage_status decoder_create(int threads, decoder **result, gstage_error *error);
void decoder_destroy(decoder *d); /* safe on NULL */

/* Undoes what the decoder has done to let GPUs reach a mapping. A transport calls this between
 * reads, before it unmaps. */
void decoder_forget_mapping(decoder *d, const tile_mapping *mapping);

/* Starts a read of this many tiles. */
void decoder_begin(decoder *d, size_t tiles);

/* Returns the place for a tile, or NULL if memory ran out. The transport fills it in, and then
 * calls decoder_submit. */
arrival *decoder_prepare(decoder *d, tile_fetch *fetch, uint64_t checksum);
gstage_status decoder_submit(decoder *d, gstage_error *error);

/* Decodes the batch that is not yet full. A transport calls this before it waits. */
void decoder_flush(decoder *d);

/* Fails the read. Tiles that are still queued are released without being decoded. */
void decoder_fail(decoder *d, const gstage_error *cause);

/* Helps the threads, waits for them, and returns the read's first failure. */
gstage_status decoder_finish(decoder *d, deadline limit, gstage_error *error);

/* The number of tiles that have yet to arrive. */
size_t decoder_awaited(const decoder *d);
bool decoder_has_failed(const decoder *d);

/* A budget bounds the bytes that have been requested and not yet decoded. A transport charges a
 * tile's cost when it requests the tile, and decoding gives that back. */
size_t decoder_budget_left(const decoder *d);
void decoder_charge(decoder *d, int64_t bytes);

/* An eventfd that becomes readable when the threads have given back some of the budget. */
int decoder_wakeup_fd(const decoder *d);

#endif
