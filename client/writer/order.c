/* Ordering the application's streams, for bindings. */
#include "common/error.h"
#include "common/os/gpu.h"

gstage_status gstage_stream_order(const void *data, void *earlier, void *later,
                                  gstage_error *error) {
    gpu_access first;
    gpu_access second;
    TRY(gpu_for_stream(data, earlier, &first, error));
    TRY(gpu_for_stream(data, later, &second, error));
    return first.api->order(first.gpu, earlier, second.gpu, later, error);
}

gstage_status gstage_stream_wait(const void *data, void *stream, gstage_error *error) {
    gpu_access access;
    TRY(gpu_for_stream(data, stream, &access, error));
    return access.api->wait(access.gpu, stream, error);
}
