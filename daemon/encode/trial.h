/* A trial encodes a sample on a GPU, and checks the result. It is needed because a driver also
 * lists GPUs on which it cannot load our kernels. */
#ifndef DAEMON_ENCODE_TRIAL_H
#define DAEMON_ENCODE_TRIAL_H

#include "daemon/encode/backend.h"

gstage_status trial_run(const backend *b, int device, gstage_error *error);

/* Marks the GPUs that fail their trial as unusable, and gives their contexts back. Making a context
 * takes tenths of a second, so a GPU that passes stands for the next ones of its model. A GPU whose
 * memory is merely full stays usable. */
void trial_check_gpus(backend *b);

#endif
