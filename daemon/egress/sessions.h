/* The attached readers. A reader's question stands until its next one: it is answered at once, and
 * again whenever the answer changes. */
#ifndef DAEMON_EGRESS_SESSIONS_H
#define DAEMON_EGRESS_SESSIONS_H

#include "daemon/egress/context.h"
#include "daemon/egress/port.h"

#define MAX_SESSIONS 4096

typedef struct sessions sessions;

sessions *sessions_create(const egress_context *context);

/* Detaches the readers that are left. */
void sessions_destroy(sessions *all);

/* Takes a question, or a message about the steps that a reader is done with. */
gstage_status sessions_receive(sessions *all, const peer *from, uint32_t kind, wire *message,
                               gstage_error *error);

/* Answers the questions whose answers have changed. */
void sessions_answer(sessions *all);

/* Pings the readers of a stream, or with NULL of all, and detaches those that have gone. */
void sessions_ping(sessions *all, const char *stream);

size_t sessions_count(const sessions *all);
uint64_t sessions_sent_bytes(const sessions *all);

#endif
