#include "daemon/encode/backend.h"

#include "common/os/plugin.h"
#include "daemon/base.h"

/* The clients of NVIDIA's Multi-Process Service share one context, and one that is killed with
 * work in flight can hang the others. A process that finds no service runs on its own. */
void backend_avoid_mps(void) {
    must(!setenv("CUDA_MPS_PIPE_DIRECTORY", "/dev/null", 1));
}

const char *backend_name_for_gpus(const config *settings) {
    return backend_names[settings->backend == BACKEND_AUTO ? BACKEND_CUDA : settings->backend];
}

gstage_status backend_open(const char *name, const gstage_backend_setup *setup, backend *result,
                           gstage_error *error) {
    char plugin[64];
    snprintf(plugin, sizeof plugin, "backend_%s", name);
    const gstage_backend_api *api;
    *result = (backend){0};
    TRY(plugin_load(plugin, "gstage_backend", GSTAGE_BACKEND_VERSION, (const void **)&api, error));
    TRY(api->open(setup, &result->state, result->devices, &result->device_count, error));
    assert(result->device_count <= (api->create_arena ? GSTAGE_MAX_DEVICES : 0));
    result->api = api;
    return GSTAGE_OK;
}

void backend_close(backend *b) {
    if (b->api)
        b->api->close(b->state);
    b->api = NULL;
}

gstage_status backend_encode_tile(const backend *host, gstage_tile *tile, gstage_error *error) {
    assert(!host->device_count);
    gstage_job job = {.device = -1, .tiles = tile, .tile_count = 1};
    return host->api->encode(host->state, &job, error);
}

void backend_mark_unusable(gstage_device *gpu, const gstage_error *cause) {
    snprintf(gpu->unusable, sizeof gpu->unusable, "%.*s", (int)sizeof gpu->unusable - 1,
             cause->text);
}
