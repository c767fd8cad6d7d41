/* The event loop. Its callbacks only take input, and before it sleeps it moves every part of the
 * daemon on. No timer runs unless there is something to wait for. */
#ifndef DAEMON_LOOP_H
#define DAEMON_LOOP_H

#include "daemon/control.h"

typedef struct event_loop event_loop;

/* From here on, SIGTERM, SIGINT and SIGHUP make the daemon drain. */
gstage_status event_loop_create(daemon_context *d, control *c, event_loop **result,
                                gstage_error *error);

/* Returns when the daemon has drained; or true, when a second signal has cut that short. */
bool event_loop_run(event_loop *l);

/* Comes after libuv has closed its handles. `l` may be NULL. */
void event_loop_destroy(event_loop *l);

#endif
