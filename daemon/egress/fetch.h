/* Serves the tiles that readers fetch. A whole tile goes out straight from the store. If only a box
 * of it is wanted, a worker cuts that out and encodes it again. */
#ifndef DAEMON_EGRESS_FETCH_H
#define DAEMON_EGRESS_FETCH_H

#include "daemon/egress/loan.h"
#include "daemon/egress/port.h"

typedef struct fetcher fetcher;

fetcher *fetcher_create(lender *tiles);

/* Every send has come back through the mailbox. */
void fetcher_destroy(fetcher *f);

gstage_status fetcher_receive(fetcher *f, const peer *from, wire *message, gstage_error *error);
uint64_t fetcher_sent_bytes(const fetcher *f);

#endif
