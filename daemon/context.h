/* The parts of a running daemon. daemon.c makes them, and lends them to the loop, the control
 * sockets and the report. */
#ifndef DAEMON_CONTEXT_H
#define DAEMON_CONTEXT_H

#include "daemon/egress/egress.h"
#include "daemon/holders.h"
#include "daemon/ingest/ingest.h"

typedef struct daemon_context {
    const config *settings;
    bool transient; /* it drains and exits once nobody holds it */
    contact_directory directory;
    int directory_fd;
    contact contact;
    uint64_t host_budget;
    double started_at;
    uv_loop_t loop;
    store *store;
    ledger *ledger;
    disk *disk; /* or NULL */
    holders *holders;
    encoder *encoder;
    ingest *ingest;
    egress *egress;
} daemon_context;

#endif
