/* The socket on which readers on this host get the store and the arenas to map, and ask where
 * tiles are in them. */
#ifndef DAEMON_EGRESS_SHARING_H
#define DAEMON_EGRESS_SHARING_H

#include "daemon/egress/context.h"

#include <uv.h>

typedef struct sharing sharing;

/* Names the socket in the context's contact. Returns NULL if the store cannot be shared, and
 * readers then get their tiles through ZeroMQ. */
sharing *sharing_open(const egress_context *context, uv_loop_t *loop);
void sharing_close(sharing *s); /* safe on NULL */

#endif
