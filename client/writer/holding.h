/* Holding this node's daemon for a job, and hearing what becomes of the job's steps. */
#ifndef WRITER_HOLDING_H
#define WRITER_HOLDING_H

#include "client/writer/dial.h"

typedef struct holding {
    channel link;
    bool at_risk; /* steps are lost if the daemon goes away now */
    bool is_over;
    gstage_error outcome; /* once it is over: GSTAGE_OK unless steps were lost */
} holding;

/* GSTAGE_NOT_FOUND says that no daemon is there now. */
gstage_status holding_open(holding *held, const char *directory, control_hold *request,
                           gstage_error *error);

/* Says that the job's command has ended. The daemon answers once the job's steps are delivered. */
void holding_release(holding *held, bool interrupted);

/* Takes what has come, without waiting, and writes the daemon's notices to `notices` unless that is
 * NULL. False once the hold is over. */
bool holding_listen(holding *held, FILE *notices);

#endif
