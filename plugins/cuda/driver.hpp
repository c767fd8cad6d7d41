// What both CUDA plugins need from the driver: errors, contexts and shareable memory.
#pragma once

#include "common/error.h"

#include <gstage/backend.h>
#include <gstage/binding.h>

#ifdef GSTAGE_HIP
#include "plugins/hip/names.hpp"
#else
#include <cuda.h>
#include <cuda_runtime.h>
#define GPU_VENDOR "CUDA"
#endif

namespace gstage {

#ifndef GSTAGE_HIP // HIP's driver and runtime share one type of error
inline gstage_status check(CUresult result, const char *doing, gstage_error *error) {
    if (result == CUDA_SUCCESS)
        return GSTAGE_OK;
    const char *cause = nullptr;
    cuGetErrorString(result, &cause);
    return FAIL(error, GSTAGE_GPU_ERROR, "CUDA cannot %s: %s (code %d)", doing,
                cause ? cause : "the driver is not usable", static_cast<int>(result));
}
#endif

inline gstage_status check(cudaError_t result, const char *doing, gstage_error *error) {
    if (result == cudaSuccess)
        return GSTAGE_OK;
    return FAIL(error, GSTAGE_GPU_ERROR, GPU_VENDOR " cannot %s: %s", doing,
                cudaGetErrorString(result));
}

inline CUdeviceptr address_of(const void *data) {
    return reinterpret_cast<CUdeviceptr>(const_cast<void *>(data));
}

inline bool is_default(void *stream) {
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD ||
           stream == GSTAGE_EVERY_STREAM;
}

inline CUstream stream_of(void *stream) {
    return stream == GSTAGE_EVERY_STREAM ? CU_STREAM_PER_THREAD : static_cast<CUstream>(stream);
}

// This needs only the driver, so it works even if the driver is too old for our kernels.
inline CUresult start_transfer(const gstage_transfer &transfer, CUstream stream) {
    if (transfer.rows <= 1)
        return cuMemcpyAsync(address_of(transfer.to), address_of(transfer.from), transfer.size,
                             stream);
#ifdef GSTAGE_HIP
    return hipMemcpy2DAsync(transfer.to, transfer.to_pitch, transfer.from, transfer.from_pitch,
                            transfer.size, transfer.rows, hipMemcpyDefault, stream);
#else
    CUDA_MEMCPY2D rows = {};
    rows.dstMemoryType = rows.srcMemoryType = CU_MEMORYTYPE_UNIFIED;
    rows.dstDevice = address_of(transfer.to);
    rows.srcDevice = address_of(transfer.from);
    rows.dstPitch = transfer.to_pitch;
    rows.srcPitch = transfer.from_pitch;
    rows.WidthInBytes = transfer.size;
    rows.Height = transfer.rows;
    return cuMemcpy2DAsync(&rows, stream);
#endif
}

// For its lifetime, what this thread does cannot ruin a graph that another thread is capturing.
// Calls that allocate, pin or wait would; those that only queue work need none.
class RelaxedCapture {
  public:
    RelaxedCapture() : exchanged(cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS) {}
    ~RelaxedCapture() {
        if (exchanged)
            cuThreadExchangeStreamCaptureMode(&mode);
    }
    RelaxedCapture(const RelaxedCapture &) = delete;
    RelaxedCapture &operator=(const RelaxedCapture &) = delete;

  private:
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool exchanged;
};

// Reports a lack of memory as GSTAGE_SYSTEM_ERROR, so that the daemon keeps using the GPU.
template <class Result>
gstage_status check_allocation(Result result, const char *doing, gstage_error *error) {
    if (static_cast<int>(result) != static_cast<int>(CUDA_ERROR_OUT_OF_MEMORY))
        return check(result, doing, error);
    return FAIL(error, GSTAGE_SYSTEM_ERROR, GPU_VENDOR " cannot %s: out of memory", doing);
}

// Maps an allocation for one GPU. The mapping keeps it alive; the handle is released.
inline gstage_status map_allocation(CUmemGenericAllocationHandle handle, int gpu, size_t size,
                                    void **data, gstage_error *error) {
    CUmemAccessDesc access = {};
    access.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    access.location.id = gpu;
    access.flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    CUdeviceptr address = {};
    CUresult result = cuMemAddressReserve(&address, size, 0, {}, 0);
    if (result == CUDA_SUCCESS)
        result = cuMemMap(address, size, 0, handle, 0);
    if (result == CUDA_SUCCESS && (result = cuMemSetAccess(address, size, &access, 1)))
        cuMemUnmap(address, size);
    cuMemRelease(handle);
    if (result == CUDA_SUCCESS)
        *data = reinterpret_cast<void *>(address);
    else if (address)
        cuMemAddressFree(address, size);
    return check_allocation(result, "map an arena", error);
}

inline void unmap_allocation(void *data, size_t size) {
    cuMemUnmap(address_of(data), size);
    cuMemAddressFree(address_of(data), size);
}

} // namespace gstage
