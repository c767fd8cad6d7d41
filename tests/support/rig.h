/* Drives a backend plugin as the daemon does, without a daemon. */
#ifndef TESTS_RIG_H
#define TESTS_RIG_H

#include "common/array/box.h"
#include "common/os/gpu.h"
#include "common/util.h"

#include <gstage/backend.h>

typedef struct rig {
    const gstage_backend_api *api;
    gstage_backend_state *state;
    gstage_backend_setup setup;
    gstage_device devices[GSTAGE_MAX_DEVICES];
    gpu_access access; /* `api` is NULL for a backend that works on host memory */
    int device; /* of its jobs: 0 for a GPU, and -1 for the host unless that is to stand in for one
                 */
    gstage_arena arena, scratch;
    VECTOR(gstage_tile) tiles;
} rig;

gstage_status rig_open(rig *r, const char *backend, size_t arena_size, gstage_error *error);
void rig_close(rig *r);

gstage_status rig_upload(rig *r, size_t offset, const void *data, size_t size, gstage_error *error);

/* Appends the tiles of an array that lies `offset` bytes into the arena. Sets their counts.
 * They get the operation, codec, bound and fill value of `like`. */
void rig_add_array(rig *r, size_t offset, const gstage_array *array, const gstage_tile *like,
                   uint64_t *tile);

/* Encodes all tiles, into extents of at most `extent_size` bytes. A GPU that has more tiles than
 * fit into `scratch_limit` gets several jobs, and packs their chunks. */
gstage_status rig_encode(rig *r, size_t extent_size, size_t scratch_limit, double *device_seconds,
                         gstage_error *error);

#endif
