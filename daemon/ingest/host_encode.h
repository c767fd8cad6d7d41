/* Encoding small GPU steps on the host. Any kernel of the daemon costs the simulation two context
 * switches, 0.3 ms, whereas a copy to the host costs it none. So a small step is downloaded as it
 * is, and the workers encode it. A step that ends before the previous one is stored stays on the
 * GPU, where such steps share a burst of kernels. */
#ifndef DAEMON_INGEST_HOST_ENCODE_H
#define DAEMON_INGEST_HOST_ENCODE_H

#include "daemon/ingest/context.h"
#include "daemon/ingest/queue.h"

/* Marks the slabs of a step, if the host is to encode them. It is called just before the step's end
 * is queued. */
void host_encode_choose(const ingest_context *shared, const queue *q);

/* Starts to download a marked slab, and its neighbours in the arena. Returns false if the slab is
 * to be encoded where it is. */
bool host_encode_download(ingest_context *shared, item *first);

/* Frees the slab's copy on the host, if it has one. */
void host_encode_free(ingest_context *shared, slab *s);

#endif
