/* The control sockets: who may connect, and what each connection is for. */
#ifndef DAEMON_CONTROL_H
#define DAEMON_CONTROL_H

#include "common/os/contact.h"
#include "daemon/ingest/ingest.h"

#define MAX_LINKS 4096

typedef struct control_link control_link;

typedef struct listener {
    uv_poll_t watch;
    int fd;
    bool remote, paused;
    struct control *owner;
} listener;

typedef struct control {
    struct daemon_state *daemon;
    listener local, network;
    VECTOR(control_link *) links;
} control;

/* `address` is that of the configured interface. It is to be closed whatever the status. */
gstage_status control_listen(control *c, struct daemon_state *d, const char *address,
                             gstage_error *error);

/* Sends what was queued on each link. */
void control_flush(control *c);

/* Hangs up on those that never said what they want. True while any such are left. */
bool control_tick(control *c);

void control_close(control *c);

#endif
