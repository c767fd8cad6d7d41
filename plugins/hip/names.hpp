// The CUDA calls that share and copy memory, in HIP. With these, sharing.cpp, client.cpp and
// gather.cu of plugins/cuda are built for AMD GPUs.
#pragma once

#include <cstdint>
#include <hip/hip_runtime.h>

#define GPU_VENDOR "HIP"
#define __grid_constant__

using cudaError_t = hipError_t;
using cudaStream_t = hipStream_t;
using CUresult = hipError_t;
using CUdevice = int;
using CUdeviceptr = hipDeviceptr_t;
using CUevent = hipEvent_t;
using CUstream = hipStream_t;
using CUstreamCaptureMode = hipStreamCaptureMode;
using CUstreamCaptureStatus = hipStreamCaptureStatus;
using CUuuid = hipUUID;
using CUmemAccessDesc = hipMemAccessDesc;
using CUmemAllocationProp = hipMemAllocationProp;
using CUmemGenericAllocationHandle = hipMemGenericAllocationHandle_t;

#define cudaSuccess hipSuccess
#define CUDA_SUCCESS hipSuccess
#define CUDA_ERROR_INVALID_DEVICE hipErrorInvalidDevice
#define CUDA_ERROR_OUT_OF_MEMORY hipErrorOutOfMemory
#define CUDA_ERROR_STREAM_CAPTURE_IMPLICIT hipErrorStreamCaptureImplicit
#define CU_EVENT_BLOCKING_SYNC hipEventBlockingSync
#define CU_EVENT_DISABLE_TIMING hipEventDisableTiming
#define CU_STREAM_CAPTURE_MODE_RELAXED hipStreamCaptureModeRelaxed
#define CU_STREAM_LEGACY reinterpret_cast<hipStream_t>(1)
#define CU_STREAM_PER_THREAD hipStreamPerThread
#define CU_STREAM_CAPTURE_STATUS_NONE hipStreamCaptureStatusNone
#define CU_MEM_ACCESS_FLAGS_PROT_READWRITE hipMemAccessFlagsProtReadWrite
#define CU_MEM_ALLOCATION_TYPE_PINNED hipMemAllocationTypePinned
#define CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR hipMemHandleTypePosixFileDescriptor
#define CU_MEM_LOCATION_TYPE_DEVICE hipMemLocationTypeDevice
#define CU_MEMHOSTREGISTER_DEVICEMAP hipHostRegisterMapped
#define CU_MEMHOSTREGISTER_PORTABLE hipHostRegisterPortable
#define cudaHostRegisterPortable hipHostRegisterPortable
#define requestedHandleTypes requestedHandleType

#define cudaFree hipFree
#define cudaGetDeviceCount hipGetDeviceCount
#define cudaGetErrorString hipGetErrorString
#define cudaGetLastError hipGetLastError
#define cudaHostRegister hipHostRegister
#define cudaHostUnregister hipHostUnregister
#define cudaMalloc hipMalloc
#define cudaSetDevice hipSetDevice
#define cuCtxGetDevice hipGetDevice
#define cuCtxSynchronize hipDeviceSynchronize
#define cuDeviceGetName hipDeviceGetName
#define cuDeviceGetUuid_v2 hipDeviceGetUuid
#define cuDeviceTotalMem hipDeviceTotalMem
#define cuEventCreate hipEventCreateWithFlags
#define cuEventDestroy hipEventDestroy
#define cuEventRecord hipEventRecord
#define cuEventSynchronize hipEventSynchronize
#define cuInit hipInit
#define cuMemAddressFree hipMemAddressFree
#define cuMemAddressReserve hipMemAddressReserve
#define cuMemAlloc hipMalloc
#define cuMemCreate hipMemCreate
#define cuMemExportToShareableHandle hipMemExportToShareableHandle
#define cuMemFree hipFree
#define cuMemHostGetDevicePointer hipHostGetDevicePointer
#define cuMemHostRegister hipHostRegister
#define cuMemHostUnregister hipHostUnregister
#define cuMemMap hipMemMap
#define cuMemRelease hipMemRelease
#define cuMemSetAccess hipMemSetAccess
#define cuMemUnmap hipMemUnmap
#define cuStreamIsCapturing hipStreamIsCapturing
#define cuStreamSynchronize hipStreamSynchronize
#define cuStreamWaitEvent hipStreamWaitEvent
#define cuStreamWriteValue32 hipStreamWriteValue32
#define cuThreadExchangeStreamCaptureMode hipThreadExchangeStreamCaptureMode

template <class Kernel>
hipError_t cudaLaunchKernel(Kernel *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                            hipStream_t stream) {
    return hipLaunchKernel(reinterpret_cast<const void *>(kernel), grid, block, arguments, shared,
                           stream);
}

inline hipError_t cuMemcpyAsync(void *to, const void *from, size_t size, hipStream_t stream) {
    return hipMemcpyAsync(to, from, size, hipMemcpyDefault, stream);
}

// Before ROCm 7.1, the call takes the descriptor's address.
inline hipError_t cuMemImportFromShareableHandle(hipMemGenericAllocationHandle_t *handle,
                                                 void *descriptor,
                                                 hipMemAllocationHandleType type) {
    int version = 0;
    int fd = static_cast<int>(reinterpret_cast<intptr_t>(descriptor));
    const hipError_t result = hipRuntimeGetVersion(&version);
    return result ? result
                  : hipMemImportFromShareableHandle(handle, version < 70100000 ? &fd : descriptor,
                                                    type);
}
