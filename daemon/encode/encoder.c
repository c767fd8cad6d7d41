/* Opens the backends, and gives each GPU its budget and its thread. */
#include "daemon/encode/encoder.h"

#include "common/os/plugin.h"

enum { LEAST_DEVICE_BUDGET = 16 << 20, GPU_JOBS = 64 };

/* The clients of NVIDIA's Multi-Process Service share one context, and one that is killed with
 * work in flight can hang the others. A process that finds no service runs on its own. */
void keep_out_of_mps(void) {
    must(!setenv("CUDA_MPS_PIPE_DIRECTORY", "/dev/null", 1));
}

gstage_status backend_open(const char *name, const heap *memory, engine *result,
                           gstage_device *devices, int *count, gstage_error *error) {
    char plugin[64];
    snprintf(plugin, sizeof plugin, "backend_%s", name);
    const gstage_backend_api *api;
    TRY(plugin_load(plugin, "gstage_backend", GSTAGE_BACKEND_VERSION, (const void **)&api, error));
    gstage_backend_setup setup = {memory->base, memory->capacity};
    TRY(api->open(&setup, &result->state, devices, count, error));
    result->api = api;
    return GSTAGE_OK;
}

const char *backend_for_gpus(const config *settings) {
    return backend_names[settings->backend == BACKEND_AUTO ? BACKEND_CUDA : settings->backend];
}

static gstage_status open_gpus(encoder *e, const char *name, const config *settings,
                               const heap *memory, gstage_error *error) {
    gstage_device devices[GSTAGE_MAX_DEVICES];
    int count = 0;
    engine shared = {.most_jobs = GPU_JOBS};
    TRY(backend_open(name, memory, &shared, devices, &count, error));
    if (!count && !shared.api->create_arena) { /* it takes the place of the host backend */
        engine *host = &e->engines[0];
        host->api->close(host->state);
        host->api = shared.api;
        host->state = shared.state;
        e->backend = name;
        return GSTAGE_OK;
    }
    gpus_try(shared, devices, count);
    bool any_usable = false;
    for (int i = 0; i < count; i++)
        any_usable |= !devices[i].unusable[0];
    if (!any_usable) {
        shared.api->close(shared.state);
        return count ? FAIL(error, GSTAGE_GPU_ERROR, "%s: %s", devices[0].name, devices[0].unusable)
                     : FAIL(error, GSTAGE_GPU_ERROR, "there is no GPU");
    }
    for (int i = 0; i < count; i++) {
        engine *gpu = &e->engines[e->engine_count++];
        uint64_t budget =
            max_u64(amount_of(settings->device_memory, devices[i].memory), LEAST_DEVICE_BUDGET);
        *gpu = shared;
        pthread_mutex_init(&gpu->lock, NULL);
        gpu->device = i;
        gpu->about = devices[i];
        gpu->scratch_limit = budget / 3;
        gpu->arena_budget = budget - gpu->scratch_limit;
        if (devices[i].unusable[0])
            log_line(LOG_WARNING, "GPU %d's arrays will be staged through the host: %s", i,
                     devices[i].unusable);
        else
            TRY(pool_create(1, "gstage-gpu", &gpu->threads, error));
    }
    e->backend = name;
    return GSTAGE_OK;
}

gstage_status encoder_open(encoder *e, const config *settings, const heap *memory, pool *workers,
                           int worker_count, mailbox *mail, gstage_error *error) {
    keep_out_of_mps();
    *e = (encoder){.backend = "host",
                   .mail = mail,
                   .workers = workers,
                   .worker_count = worker_count,
                   .engine_count = 1};
    engine *host = &e->engines[0];
    *host = (engine){.device = -1, .threads = workers, .most_jobs = 2 * (size_t)worker_count};
    int none;
    gstage_error cause;
    if (backend_open("host", memory, host, NULL, &none, &cause))
        return FAIL(error, cause.status, "the host backend cannot start: %.900s", cause.text);
    if (settings->backend == BACKEND_HOST) {
        log_line(LOG_INFO, "backend: host");
        return GSTAGE_OK;
    }
    bool automatic = settings->backend == BACKEND_AUTO;
    const char *name = backend_for_gpus(settings);
    if (!open_gpus(e, name, settings, memory, &cause))
        log_line(LOG_INFO, "backend: %s, on %s", name,
                 e->engine_count > 1 ? e->engines[1].about.name : "host memory");
    else if (automatic && e->engine_count == 1)
        log_line(LOG_INFO, "backend: host, since CUDA is not usable (%s)", cause.text);
    else
        return FAIL(error, cause.status, "backend %s cannot start: %.900s", name, cause.text);
    return GSTAGE_OK;
}

void encoder_stop(encoder *e) {
    for (int i = 1; i < e->engine_count; i++)
        pool_destroy(e->engines[i].threads);
}

void encoder_close(encoder *e) {
    for (int i = 0; i < e->engine_count && i < 2; i++) /* the GPUs share one state */
        if (e->engines[i].api)
            e->engines[i].api->close(e->engines[i].state);
}

engine *encoder_find_gpu(encoder *e, const uint8_t uuid[16]) {
    for (int i = 1; i < e->engine_count; i++)
        if (!memcmp(e->engines[i].about.uuid, uuid, sizeof e->engines[i].about.uuid))
            return &e->engines[i];
    return NULL;
}
