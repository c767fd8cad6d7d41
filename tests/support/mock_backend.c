/* A backend with one GPU that does not exist. MOCK_GPU_UNUSABLE gives a reason to leave it alone.
 */
#include <gstage/backend.h>
#include <stdio.h>
#include <stdlib.h>

static gstage_status mock_open(const gstage_backend_setup *setup, gstage_backend_state **state,
                               gstage_device *devices, int *device_count, gstage_error *error) {
    (void)setup, (void)state, (void)error;
    const char *reason = getenv("MOCK_GPU_UNUSABLE");
    devices[0] = (gstage_device){.uuid = {1}, .name = "Mock GPU", .memory = 1U << 30};
    snprintf(devices[0].unusable, sizeof devices[0].unusable, "%s", reason ? reason : "");
    *device_count = 1;
    return GSTAGE_OK;
}

static void mock_close(gstage_backend_state *state) {
    (void)state;
}

static size_t mock_scratch_size(gstage_backend_state *state, int device) {
    (void)state, (void)device;
    return 0;
}

GSTAGE_API const gstage_backend_api gstage_backend = {GSTAGE_BACKEND_VERSION, mock_open, mock_close,
                                                      .scratch_size = mock_scratch_size};
