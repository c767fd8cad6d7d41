// The plugin through which the client libraries use the application's GPUs.
#include "plugins/cuda/gather.hpp"
#include "plugins/shared/portable.hpp"

#ifdef GSTAGE_HIP
#include "plugins/hip/place.hpp"
#else
#include "plugins/cuda/place.hpp"
#endif

namespace gstage {
namespace {

gstage_status choose(void *stream, int *gpu, gstage_error *error) {
    if (*gpu < 0)
        TRY(check(cuInit(0), "start", error));
    const Scope scope(*gpu, stream);
    TRY(scope.status(error));
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    TRY(check(cuStreamIsCapturing(static_cast<CUstream>(stream), &capture), "use the stream",
              error));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return FAIL(
            error, GSTAGE_INVALID,
            "the stream is being captured, and gstage calls cannot be part of a CUDA graph");
    return check(cuCtxGetDevice(gpu), "find the stream's GPU", error);
}

gstage_status identify(int gpu, uint8_t uuid[16], gstage_error *error) {
    return check(cuDeviceGetUuid_v2(reinterpret_cast<CUuuid *>(uuid), gpu), "identify the GPU",
                 error);
}

gstage_status map(int gpu, int fd, size_t size, void **data, gstage_error *error) {
    const Scope scope(gpu);
    TRY(scope.status(error));
    if (fd < 0)
        return check(cuMemAlloc(reinterpret_cast<CUdeviceptr *>(data), size), "allocate an arena",
                     error);
    CUmemGenericAllocationHandle handle;
    TRY(check(cuMemImportFromShareableHandle(&handle, reinterpret_cast<void *>(intptr_t{fd}),
                                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
              "import the daemon's arena", error));
    return map_allocation(handle, gpu, size, data, error);
}

void unmap(int gpu, bool imported, void *data, size_t size) {
    const Scope scope(gpu);
    if (imported)
        unmap_allocation(data, size);
    else
        cuMemFree(address_of(data));
}

gstage_status pin(int gpu, void *data, size_t size, gstage_error *error) {
    const Scope scope(gpu);
    TRY(scope.status(error));
    return check(
        cuMemHostRegister(data, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
        "pin host memory", error);
}

void unpin(int gpu, void *data) {
    const Scope scope(gpu);
    cuMemHostUnregister(data);
}

gstage_status copy(int gpu, void *stream, const strided_copy *what, gstage_error *error) {
    const Scope scope(gpu, stream);
    TRY(scope.status(error));
    if (!copy_is_dense(what))
        return check(launch_copy(*what, static_cast<cudaStream_t>(stream)), "copy the array",
                     error);
    return check(cuMemcpyAsync(address_of(what->to), address_of(what->from),
                               what->count[0] * what->element_size, static_cast<CUstream>(stream)),
                 "copy the array", error);
}

gstage_status copy_many(int gpu, void *stream, const dense_copy *copies, size_t count,
                        gstage_error *error) {
    const Scope scope(gpu, stream);
    TRY(scope.status(error));
    return check(launch_copies(copies, count, static_cast<cudaStream_t>(stream)), "copy the arrays",
                 error);
}

gstage_status signal(int gpu, void *stream, const flag_run *flags, gstage_error *error) {
    const Scope scope(gpu, stream);
    TRY(scope.status(error));
    CUdeviceptr address = {};
    TRY(check(cuMemHostGetDevicePointer(&address, flags->ring, 0), "reach the arena's flags",
              error));
    flag_run reachable = *flags;
    reachable.ring = reinterpret_cast<uint32_t *>(address);
    if (flags->count > 1)
        return check(launch_flags(reachable, static_cast<cudaStream_t>(stream)), "queue flags",
                     error);
    return check(cuStreamWriteValue32(static_cast<CUstream>(stream),
                                      address_of(reachable.ring + flags->first % flags->ring_size),
                                      flags->first, 0),
                 "queue a flag", error);
}

gstage_status wait(int gpu, void *stream, gstage_error *error) {
    const Scope scope(gpu, stream);
    TRY(scope.status(error));
    return check(cuStreamSynchronize(static_cast<CUstream>(stream)), "wait for the stream", error);
}

} // namespace
} // namespace gstage

PLUGIN_TABLE gpu_api gstage_gpu = {
    GPU_API_VERSION, gstage::locate, gstage::choose, gstage::identify, gstage::map,
    gstage::unmap,   gstage::pin,    gstage::unpin,  gstage::copy,     gstage::copy_many,
    gstage::signal,  gstage::wait,   gstage::enter};
