/* A hold keeps this node's daemon running for a job, and tells what becomes of the job's steps. */
#ifndef WRITER_DAEMON_HOLD_H
#define WRITER_DAEMON_HOLD_H

#include "client/writer/connect.h"

typedef struct daemon_hold {
    channel link;
    bool at_risk; /* steps are lost if the daemon goes away now */
    bool is_over;
    gstage_error outcome; /* once it is over: GSTAGE_OK unless steps were lost */
} daemon_hold;

/* GSTAGE_NOT_FOUND says that no daemon is there now. */
gstage_status daemon_hold_open(daemon_hold *hold, const char *directory, control_hold *request,
                               gstage_error *error);

/* Says that the job's command has ended. The daemon answers once the job's steps are delivered. */
void daemon_hold_release(daemon_hold *hold, bool interrupted);

/* Takes what has come, without waiting, and writes the daemon's notices to `notices` unless that is
 * NULL. False once the hold is over. */
bool daemon_hold_poll(daemon_hold *hold, FILE *notices);

#endif
