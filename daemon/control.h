/* The control sockets: who may connect, and what each connection is for. */
#ifndef DAEMON_CONTROL_H
#define DAEMON_CONTROL_H

#include "daemon/context.h"

#define MAX_LINKS 4096

typedef struct control control;

/* `address` is that of the configured interface. The result is to be closed whatever the status. */
gstage_status control_listen(daemon_context *d, const char *address, control **result,
                             gstage_error *error);

/* The daemon is shutting down, so new writers and holders are turned away from now on. */
void control_stop_admitting(control *c);

/* Sends what was queued on each link. Returns true if that has ended any link. */
bool control_flush(control *c);

/* Hangs up on clients that have taken too long to say what they want. Returns true while any
 * client has yet to say it. */
bool control_tick(control *c);

/* `c` may be NULL. The memory is freed once the loop has run again. */
void control_close(control *c);

#endif
