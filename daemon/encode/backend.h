/* Loads backend plugins. */
#ifndef DAEMON_ENCODE_BACKEND_H
#define DAEMON_ENCODE_BACKEND_H

#include "daemon/config/config.h"

#include <gstage/backend.h>

/* An open plugin, and the GPUs that it has listed. */
typedef struct backend {
    const gstage_backend_api *api; /* NULL if it is not open */
    gstage_backend_state *state;
    gstage_device devices[GSTAGE_MAX_DEVICES];
    int device_count;
} backend;

/* Has this process stay out of NVIDIA's MPS. It works only before the driver has started. */
void backend_avoid_mps(void);

/* The name of the backend that the configuration wants for GPUs. */
const char *backend_name_for_gpus(const config *settings);

gstage_status backend_open(const char *name, const gstage_backend_setup *setup, backend *result,
                           gstage_error *error);

/* It does nothing to a backend that is not open. */
void backend_close(backend *b);

/* Does one tile's operation on the calling thread. `host` is a backend for host memory. */
gstage_status backend_encode_tile(const backend *host, gstage_tile *tile, gstage_error *error);

void backend_mark_unusable(gstage_device *gpu, const gstage_error *cause);

#endif
