/* Tiles that a GPU has failed to encode are copied out one by one, and encoded on the host. That
 * works unless the failure has ruined the daemon's context, and with it the way to the arena. */
#ifndef DAEMON_ENCODE_HOST_FALLBACK_H
#define DAEMON_ENCODE_HOST_FALLBACK_H

#include "daemon/encode/backend.h"

/* It runs on the GPU's thread. The chunks go into the tiles' sinks. */
gstage_status host_fallback_encode(const backend *gpus, const backend *host, gstage_job *job,
                                   gstage_error *error);

#endif
