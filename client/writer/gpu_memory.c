/* GPU memory of the process's own, for bindings. */
#include "common/error.h"
#include "common/os/gpu.h"
#include "common/text.h"

gstage_status gstage_gpu_current(int *gpu, gstage_error *error) {
    gpu_access access;
    TRY(gpu_for_stream(NULL, GPU_THREAD_STREAM, &access, error));
    *gpu = access.gpu;
    return GSTAGE_OK;
}

gstage_status gstage_gpu_allocate(int gpu, size_t size, void **data, gstage_error *error) {
    const gpu_api *api;
    gstage_error cause;
    TRY(gpu_find_plugin(&api, error));
    if (api->map(gpu, -1, size, data, &cause))
        return FAIL(error, cause.status, "cannot get %s on GPU %d: %.800s", text_size(size).text,
                    gpu, cause.text);
    return GSTAGE_OK;
}

void gstage_gpu_free(int gpu, void *data, size_t size) {
    const gpu_api *api;
    if (!gpu_find_plugin(&api, NULL))
        api->unmap(gpu, false, data, size);
}
