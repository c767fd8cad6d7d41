/* A backend with one GPU that does not exist, and whose memory is the host's; or, if MOCK_GPU_REAL
 * names a backend's file, that backend.
 *
 * MOCK_GPU_UNUSABLE gives a reason to leave the GPU alone. MOCK_GPU_FAULT names a file that, once
 * it exists, makes every encode fail in the way of its first word:
 *
 *   kernel   no kernel can be loaded
 *   memory   the GPU's memory is full
 *   late     the job fails after it has taken room for its chunks
 *   wrong    the job succeeds, with wrong values
 *   sticky   the kernels read from an address that does not exist */
#include "common/error.h"
#include "common/os/plugin.h"

#include <dlfcn.h>
#include <gstage/backend.h>
#include <stdlib.h>

static const gstage_backend_api *inner;
static bool is_real;

static gstage_status mock_open(const gstage_backend_setup *setup, gstage_backend_state **state,
                               gstage_device *devices, int *device_count, gstage_error *error) {
    const char *real = getenv("MOCK_GPU_REAL");
    if ((is_real = real)) {
        void *library = dlopen(real, RTLD_NOW);
        if (!library || !(inner = dlsym(library, "gstage_backend")))
            return FAIL(error, GSTAGE_NOT_FOUND, "%s", dlerror());
        return inner->open(setup, state, devices, device_count, error);
    }
    TRY(plugin_load("backend_host", "gstage_backend", GSTAGE_BACKEND_VERSION, (const void **)&inner,
                    error));
    TRY(inner->open(setup, state, devices, device_count, error));
    const char *reason = getenv("MOCK_GPU_UNUSABLE");
    devices[0] = (gstage_device){.uuid = {1}, .name = "Mock GPU", .memory = 1U << 30};
    snprintf(devices[0].unusable, sizeof devices[0].unusable, "%s", reason ? reason : "");
    *device_count = 1;
    return GSTAGE_OK;
}

static void mock_close(gstage_backend_state *state) {
    inner->close(state);
}

static bool fault_is(const char *kind) {
    const char *path = getenv("MOCK_GPU_FAULT");
    FILE *file = path ? fopen(path, "re") : NULL;
    char word[16];
    bool matches = file && fscanf(file, "%15s", word) == 1 && !strcmp(word, kind);
    if (file)
        fclose(file);
    return matches;
}

static gstage_status mock_encode(gstage_backend_state *state, gstage_job *job,
                                 gstage_error *error) {
    if (fault_is("kernel"))
        return FAIL(error, GSTAGE_GPU_ERROR, "no kernel image is available");
    if (fault_is("memory"))
        return FAIL_MEMORY(error);
    if (fault_is("wrong"))
        job->tiles[0].data = (const float *)job->tiles[0].data + 1;
    const void *data = job->tiles[0].data;
    if (fault_is("sticky"))
        job->tiles[0].data = (const void *)4096;
    gstage_status status = inner->encode(state, job, error);
    job->tiles[0].data = data;
    return fault_is("late") ? FAIL(error, GSTAGE_GPU_ERROR, "a late launch failed") : status;
}

static gstage_status mock_create_arena(gstage_backend_state *state, int device, gstage_arena *arena,
                                       gstage_error *error) {
    if (is_real)
        return inner->create_arena(state, device, arena, error);
    if (arena->exported)
        return FAIL(error, GSTAGE_GPU_ERROR, "a mock's memory cannot be shared");
    arena->fd = -1;
    return (arena->data = calloc(1, arena->size)) ? GSTAGE_OK : FAIL_MEMORY(error);
}

static void mock_destroy_arena(gstage_backend_state *state, int device, const gstage_arena *arena) {
    if (is_real)
        inner->destroy_arena(state, device, arena);
    else
        free(arena->data);
}

static gstage_status mock_transfer(gstage_backend_state *state, int device,
                                   const gstage_transfer *transfer, gstage_error *error) {
    if (is_real)
        return inner->transfer(state, device, transfer, error);
    memcpy(transfer->to, transfer->from, transfer->size); /* only a trial comes here */
    return GSTAGE_OK;
}

static gstage_status mock_enter(gstage_backend_state *state, int device, gstage_error *error) {
    return is_real ? inner->enter(state, device, error) : GSTAGE_OK;
}

static size_t mock_scratch_size(gstage_backend_state *state, int device) {
    return is_real ? inner->scratch_size(state, device) : 0;
}

GSTAGE_API const gstage_backend_api gstage_backend = {
    GSTAGE_BACKEND_VERSION, mock_open,     mock_close, mock_encode,       mock_create_arena,
    mock_destroy_arena,     mock_transfer, mock_enter, mock_scratch_size, NULL};
