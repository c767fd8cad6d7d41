// The CUDA backend's table. After its trial, a GPU has no context until a writer uses it.
#include "plugins/cuda/encoder.hpp"
#include "plugins/shared/sharing.hpp"

#include <atomic>
#include <new>

struct gstage_backend_state {
    explicit gstage_backend_state(const gstage_backend_setup &setup) : store(setup) {}

    gstage::sharing::PinnedStore store;
    gstage::Encoder encoders[GSTAGE_MAX_DEVICES];
    std::atomic<bool> entered[GSTAGE_MAX_DEVICES] = {};
};

namespace gstage {
namespace {

gstage_status open(const gstage_backend_setup *setup, gstage_backend_state **state,
                   gstage_device *devices, int *device_count, gstage_error *error) {
    TRY(sharing::list_devices(devices, device_count, error));
    for (int number = 0; number < *device_count; number++)
        if (!devices[number].unusable[0] && !Encoder::runs_on(number))
            snprintf(devices[number].unusable, sizeof devices[number].unusable,
                     "the encoder needs compute capability 7.0 or later, and 86 KiB of shared "
                     "memory for a thread block");
    try {
        *state = new gstage_backend_state(*setup);
    } catch (const std::bad_alloc &) {
        return FAIL_MEMORY(error);
    }
    return GSTAGE_OK;
}

void release(gstage_backend_state *state, int device) {
    if (state->entered[device].exchange(false) &&
        sharing::enter(state, device, nullptr) == GSTAGE_OK)
        state->encoders[device].release();
}

void leave(gstage_backend_state *state, int device) {
    release(state, device);
    if (sharing::enter(state, device, nullptr) == GSTAGE_OK)
        cudaDeviceReset();
    cuCtxSetCurrent(nullptr); // UCX would take the thread's context for a live one
}

void close(gstage_backend_state *state) {
    for (int device = 0; device < GSTAGE_MAX_DEVICES; device++)
        release(state, device);
    delete state;
}

gstage_status encode(gstage_backend_state *state, gstage_job *job, gstage_error *error) {
    TRY(sharing::enter(state, job->device, error));
    state->entered[job->device] = true;
    try {
        return state->encoders[job->device].encode(*job, error);
    } catch (const std::bad_alloc &) {
        return FAIL_MEMORY(error);
    }
}

gstage_status fetch(gstage_backend_state *state, int device, const gstage_transfer *transfers,
                    size_t count, gstage_error *error) {
    return state->store.fetch(device, transfers, count, error);
}

constexpr gstage_backend_api make_table() {
    gstage_backend_api table = {};
    table.open = open;
    table.close = close;
    table.encode = encode;
    table.scratch_needed = scratch_share<scratch_needed>;
    table.fetch = fetch;
    table.leave = leave;
    table.finds_bounds = true;
    return sharing::with_arenas(table);
}

} // namespace
} // namespace gstage

PLUGIN_TABLE gstage_backend_api gstage_backend = gstage::make_table();
