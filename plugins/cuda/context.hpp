// Which GPU and context a pointer, a stream and the calling thread belong to.
#pragma once

#include "plugins/cuda/driver.hpp"

extern "C" {
#include "common/os/gpu.h"
}

#include <mutex>

namespace gstage {

// Each is retained once and for good: releasing the last reference would reset the GPU.
inline CUresult primary_context(int gpu, CUcontext *context) {
    static std::mutex lock;
    static CUcontext retained[64];
    const std::lock_guard<std::mutex> guard(lock);
    if (gpu < 0 || gpu >= 64)
        return CUDA_ERROR_INVALID_DEVICE;
    const CUresult result =
        retained[gpu] ? CUDA_SUCCESS : cuDevicePrimaryCtxRetain(&retained[gpu], gpu);
    *context = retained[gpu];
    return result;
}

// While it lives, the thread's current context is the stream's. For a default stream, it is a
// context on the given GPU.
class ContextGuard {
  public:
    explicit ContextGuard(int gpu, void *stream = nullptr) {
        CUcontext current = nullptr;
        CUcontext wanted = nullptr;
        CUdevice device = -1;
        cuCtxGetCurrent(&current);
        if (!is_default(stream))
            result = cuStreamGetCtx(static_cast<CUstream>(stream), &wanted);
        else if (current && cuCtxGetDevice(&device) == CUDA_SUCCESS && (device == gpu || gpu < 0))
            wanted = current;
        else
            result = primary_context(gpu < 0 ? 0 : gpu, &wanted);
        if (result == CUDA_SUCCESS && wanted != current)
            pushed = (result = cuCtxPushCurrent(wanted)) == CUDA_SUCCESS;
    }
    ~ContextGuard() {
        CUcontext popped;
        if (pushed)
            cuCtxPopCurrent(&popped);
    }
    ContextGuard(const ContextGuard &) = delete;
    ContextGuard &operator=(const ContextGuard &) = delete;

    gstage_status status(gstage_error *error) const {
        return check(result, "enter the context of the stream or GPU", error);
    }

  private:
    CUresult result = CUDA_SUCCESS;
    bool pushed = false;
};

inline residence locate(const void *data, int *gpu) {
    unsigned type = 0;
    unsigned managed = 0;
    int ordinal = -1;
    CUdeviceptr on_device = 0;
    CUpointer_attribute which[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_POINTER};
    void *values[] = {&type, &managed, &ordinal, &on_device};
    if (cuPointerGetAttributes(4, which, values, address_of(data)) != CUDA_SUCCESS || !type)
        return RESIDES_ON_HOST;
    if (managed || type == CU_MEMORYTYPE_HOST)
        return managed || on_device == address_of(data) ? RESIDES_ON_BOTH : RESIDES_ON_HOST;
    *gpu = ordinal;
    return RESIDES_ON_GPU;
}

// cuMemHostGetDevicePointer would tell too, but debugging tools report its failure on memory that
// is not pinned.
inline bool is_pinned(const void *data) {
    unsigned type = 0;
    CUpointer_attribute which = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    void *value = &type;
    return cuPointerGetAttributes(1, &which, &value, address_of(data)) == CUDA_SUCCESS &&
           type == CU_MEMORYTYPE_HOST;
}

inline gstage_status enter(int gpu, gstage_error *error) {
    CUcontext context;
    TRY(check(primary_context(gpu, &context), "get the GPU's context", error));
    return check(cuCtxSetCurrent(context), "enter the GPU's context", error);
}

} // namespace gstage
