/* What the daemon lends to the modules of egress. */
#ifndef DAEMON_EGRESS_CONTEXT_H
#define DAEMON_EGRESS_CONTEXT_H

#include "common/os/contact.h"
#include "daemon/ledger/ledger.h"
#include "daemon/mailbox.h"

typedef struct egress_context {
    const config *settings;
    store *store;
    ledger *ledger;
    pool *workers;
    mailbox *mail;
    contact *contact;
} egress_context;

#endif
