/* The workers that are connected. Each has one session and one standing question, however many
 * streams its group follows. */
#ifndef DAEMON_EGRESS_DEALER_H
#define DAEMON_EGRESS_DEALER_H

#include "common/wire/work.h"
#include "daemon/egress/context.h"
#include "daemon/egress/port.h"

#define MAX_WORKERS 4096

typedef struct dealer dealer;

dealer *dealer_create(const egress_context *context);

/* Removes the workers that are left. */
void dealer_destroy(dealer *d);

/* Takes a PROTOCOL_WORK. */
gstage_status dealer_receive(dealer *d, const peer *from, wire *message, gstage_error *error);

/* Deals to the workers that wait, the longest waiting first, and tells the others what is new. */
void dealer_answer(dealer *d);

/* Pings the workers, and removes those that are dead. */
void dealer_ping(dealer *d);

/* Tells the workers that the daemon is stopping, and which of their streams have ended. */
void dealer_say_farewell(dealer *d);

size_t dealer_count(const dealer *d);
uint64_t dealer_sent_bytes(const dealer *d);

#endif
