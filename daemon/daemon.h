/* A daemon's life: the lock on its node's place in the contact directory, its start and its end. */
#ifndef DAEMON_DAEMON_H
#define DAEMON_DAEMON_H

#include "daemon/config/config.h"

/* Runs until the daemon has drained. A transient one drains once nobody holds it. GSTAGE_BAD_STATE
 * says that another daemon has the lock. */
gstage_status daemon_serve(const config *settings, bool transient, bool *has_lost_steps,
                           gstage_error *error);

/* Starts a daemon that no client can find, and stops it again. It may change `settings`. */
gstage_status daemon_rehearse(config *settings, gstage_error *error);

#endif
