/* What the daemon lends to the modules of egress. */
#ifndef DAEMON_EGRESS_CONTEXT_H
#define DAEMON_EGRESS_CONTEXT_H

#include "common/os/contact.h"
#include "daemon/disk/disk.h"

typedef struct egress_context {
    const config *settings;
    store *store;
    ledger *ledger;
    pool *workers;
    mailbox *mail;
    contact *contact;
    disk *disk; /* or NULL */
} egress_context;

#endif
