/* Takes a writer's queued items in order, gives each its part, and starts the jobs of its slabs. */
#ifndef DAEMON_INGEST_DISPATCH_H
#define DAEMON_INGEST_DISPATCH_H

#include "daemon/ingest/admission.h"

typedef struct dispatcher dispatcher;

dispatcher *dispatcher_create(const writer_context *writer, queue *q, admission *a);
void dispatcher_destroy(dispatcher *d);

/* Dispatches all that it can. Returns true if it stopped at a slab whose bytes have yet to arrive,
 * which no event will announce. */
bool dispatcher_run(dispatcher *d);

#endif
