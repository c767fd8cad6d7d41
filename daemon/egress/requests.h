/* What `gstage streams` and `gstage discard` ask of a daemon. */
#ifndef DAEMON_EGRESS_REQUESTS_H
#define DAEMON_EGRESS_REQUESTS_H

#include "daemon/egress/context.h"
#include "daemon/egress/port.h"

/* Answers PROTOCOL_LIST or PROTOCOL_DISCARD. */
gstage_status request_receive(const egress_context *context, const peer *from, uint32_t kind,
                              wire *message, gstage_error *error);

#endif
