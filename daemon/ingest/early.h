/* Publishing a step while it is still in the arena. A reader on the same GPU then copies it from
 * there, and does not wait for it to cross the bus twice. */
#ifndef DAEMON_INGEST_EARLY_H
#define DAEMON_INGEST_EARLY_H

#include "daemon/ingest/context.h"
#include "daemon/ingest/queue.h"

/* Marks the slabs of a step that such a reader can take. It is called just before the step's end is
 * queued. */
void early_choose(const ingest_context *shared, const queue *q, uint64_t step_bytes);

/* Readers turn from the arena to the store. It is called just before the slab is released. */
void early_end(const ingest_context *shared, slab *s);

#endif
