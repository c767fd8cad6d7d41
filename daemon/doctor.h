/* `gstage doctor`. */
#ifndef DAEMON_DOCTOR_H
#define DAEMON_DOCTOR_H

#include "daemon/config/config.h"

/* Prints what works on this node and what does not. False if anything does not. */
bool doctor_run(const config *settings);

#endif
