#include "daemon/encode/encoder.h"

#include "daemon/encode/trial.h"

enum { LEAST_DEVICE_BUDGET = 16 << 20 };

struct encoder {
    encoder_facts facts;
    backend host, gpus;
};

static gstage_status open_backend(const char *name, const encoder_setup *setup, backend *result,
                                  gstage_error *error) {
    gstage_backend_setup store = {setup->store->base, setup->store->capacity};
    return backend_open(name, &store, result, error);
}

/* It fails if there is no usable GPU, and then leaves the backend closed. */
static gstage_status open_named_backend(encoder *e, const char *name, const encoder_setup *setup,
                                        gstage_error *error) {
    backend *gpus = &e->gpus;
    TRY(open_backend(name, setup, gpus, error));
    if (!gpus->api->create_arena) { /* It works on host memory. */
        backend_close(&e->host);
        e->host = *gpus;
        *gpus = (backend){0};
        return GSTAGE_OK;
    }
    trial_check_gpus(gpus);
    for (int i = 0; i < gpus->device_count; i++)
        if (!gpus->devices[i].unusable[0])
            return GSTAGE_OK;
    backend_close(gpus);
    if (!gpus->device_count)
        return FAIL(error, GSTAGE_GPU_ERROR, "there is no GPU");
    return FAIL(error, GSTAGE_GPU_ERROR, "%s: %s", gpus->devices[0].name,
                gpus->devices[0].unusable);
}

static gstage_status create_gpu_engines(encoder *e, const config *settings, gstage_error *error) {
    for (int i = 0; i < e->gpus.device_count; i++) {
        const gstage_device *about = &e->gpus.devices[i];
        uint64_t memory =
            max_u64(amount_of(settings->device_memory, about->memory), LEAST_DEVICE_BUDGET);
        if (about->unusable[0])
            log_line(LOG_WARNING, "GPU %d's arrays will be staged through the host: %s", i,
                     about->unusable);
        TRY(engine_create_gpu(&e->gpus, i, e->facts.host, memory, &e->facts.gpus[i], error));
        e->facts.gpu_count++;
    }
    return GSTAGE_OK;
}

static gstage_status start(encoder *e, const encoder_setup *setup, gstage_error *error) {
    const config *settings = setup->settings;
    gstage_error cause;
    if (open_backend("host", setup, &e->host, &cause))
        return FAIL(error, cause.status, "the host backend cannot start: %.900s", cause.text);
    if (settings->backend == BACKEND_HOST) {
        log_line(LOG_INFO, "backend: host");
        return GSTAGE_OK;
    }
    const char *name = backend_name_for_gpus(settings);
    gstage_status status = open_named_backend(e, name, setup, &cause);
    if (status && settings->backend == BACKEND_AUTO) {
        log_line(LOG_INFO, "backend: host, since CUDA is not usable (%s)", cause.text);
        return GSTAGE_OK;
    }
    if (status || create_gpu_engines(e, settings, &cause))
        return FAIL(error, cause.status, "backend %s cannot start: %.900s", name, cause.text);
    e->facts.backend_name = name;
    log_line(LOG_INFO, "backend: %s, on %s", name,
             e->facts.gpu_count ? e->gpus.devices[0].name : "host memory");
    return GSTAGE_OK;
}

gstage_status encoder_create(const encoder_setup *setup, encoder **result, gstage_error *error) {
    backend_avoid_mps();
    encoder *e = must_allocate(sizeof *e);
    e->facts.backend_name = "host";
    e->facts.worker_count = setup->worker_count;
    e->facts.host = engine_create_host(&e->host, setup->store, setup->workers, setup->worker_count,
                                       setup->mail, setup->host_arena_limit);
    gstage_status status = start(e, setup, error);
    if (status) {
        encoder_stop(e);
        encoder_destroy(e);
    } else {
        *result = e;
    }
    return status;
}

void encoder_flush(const encoder *e) {
    for (int i = 0; i < e->facts.gpu_count; i++)
        engine_flush(e->facts.gpus[i]);
}

void encoder_stop(encoder *e) {
    for (int i = 0; e && i < e->facts.gpu_count; i++)
        engine_stop(e->facts.gpus[i]);
}

void encoder_destroy(encoder *e) {
    if (!e)
        return;
    for (int i = 0; i < e->facts.gpu_count; i++)
        engine_destroy(e->facts.gpus[i]);
    engine_destroy(e->facts.host);
    backend_close(&e->host);
    backend_close(&e->gpus);
    free(e);
}

const encoder_facts *encoder_describe(const encoder *e) {
    return &e->facts;
}

engine *encoder_find_gpu(const encoder *e, const uint8_t uuid[16]) {
    for (int i = 0; i < e->facts.gpu_count; i++)
        if (!memcmp(e->gpus.devices[i].uuid, uuid, sizeof e->gpus.devices[i].uuid))
            return e->facts.gpus[i];
    return NULL;
}

bool encoder_is_idle(const encoder *e) {
    size_t jobs = engine_describe(e->facts.host)->jobs;
    for (int i = 0; i < e->facts.gpu_count; i++)
        jobs += engine_describe(e->facts.gpus[i])->jobs;
    return !jobs;
}
