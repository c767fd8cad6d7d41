/* Counts tiles into a reader's bins. Requests are served in the order of their coming. The workers
 * have only one tile each at a time, so that a writer's jobs never wait long behind them. */
#ifndef DAEMON_EGRESS_COUNTING_H
#define DAEMON_EGRESS_COUNTING_H

#include "daemon/egress/loan.h"
#include "daemon/egress/port.h"

typedef struct counter counter;

counter *counter_create(lender *tiles);

/* Every tile has come back through the mailbox. */
void counter_destroy(counter *c);

gstage_status counter_receive(counter *c, const peer *from, wire *message, gstage_error *error);

#endif
