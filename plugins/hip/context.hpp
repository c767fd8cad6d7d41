// Which GPU a pointer, a stream and the calling thread belong to. HIP has devices where CUDA has
// contexts.
#pragma once

#include "plugins/cuda/driver.hpp"

extern "C" {
#include "common/os/gpu.h"
}

namespace gstage {

// While it lives, the thread's current GPU is the stream's. For a default stream, it is the given
// one.
class ContextGuard {
  public:
    explicit ContextGuard(int gpu, void *stream = nullptr) : result(hipGetDevice(&before)) {
        if (!is_default(stream))
            gpu = hipGetStreamDeviceId(static_cast<hipStream_t>(stream));
        if (result == hipSuccess && gpu >= 0 && gpu != before)
            moved = (result = hipSetDevice(gpu)) == hipSuccess;
    }
    ~ContextGuard() {
        if (moved)
            hipSetDevice(before);
    }
    ContextGuard(const ContextGuard &) = delete;
    ContextGuard &operator=(const ContextGuard &) = delete;

    gstage_status status(gstage_error *error) const {
        return check(result, "enter the GPU of the stream", error);
    }

  private:
    int before = 0;
    hipError_t result;
    bool moved = false;
};

inline residence locate(const void *data, int *gpu) {
    hipPointerAttribute_t found = {};
    if (hipPointerGetAttributes(&found, data) != hipSuccess) {
        hipGetLastError(); // the application must not take it for one of its own
        return RESIDES_ON_HOST;
    }
#if HIP_VERSION_MAJOR < 6
    const hipMemoryType type = found.memoryType;
#else
    const hipMemoryType type = found.type;
#endif
    if (found.isManaged || type != hipMemoryTypeDevice)
        return found.isManaged || found.devicePointer == data ? RESIDES_ON_BOTH : RESIDES_ON_HOST;
    *gpu = found.device;
    return RESIDES_ON_GPU;
}

inline bool is_pinned(void *data) {
    void *on_device;
    if (hipHostGetDevicePointer(&on_device, data, 0) == hipSuccess)
        return true;
    hipGetLastError();
    return false;
}

inline gstage_status enter(int gpu, gstage_error *error) {
    return check(hipSetDevice(gpu), "enter the GPU", error);
}

} // namespace gstage
