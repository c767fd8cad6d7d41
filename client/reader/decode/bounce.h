/* Pinned memory through which one thread's tiles reach a GPU. */
#ifndef READER_DECODE_BOUNCE_H
#define READER_DECODE_BOUNCE_H

#include "common/os/gpu.h"

/* Gives the calling thread's buffer, which has room for any tile. */
gstage_status bounce_get(const gpu_access *access, char **data, gstage_error *error);

#endif
