/* Lets the readers on this node copy tiles out of the daemon where Yama would forbid it. See
 * common/os/permit.h for how they ask. */
#ifndef DAEMON_PERMITS_H
#define DAEMON_PERMITS_H

#include "common/os/contact.h"

#include <uv.h>

typedef struct permits permits;

/* NULL where the kernel has no Yama. `own` must have its id and secret, and outlive the result. */
permits *permits_open(const contact *own, uv_loop_t *loop);

/* The memory is freed once the loop has run again. `p` may be NULL. */
void permits_close(permits *p);

#endif
