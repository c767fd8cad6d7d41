// The plugin through which the client libraries use the application's GPUs.
#include "plugins/cuda/gather.hpp"
#include "plugins/shared/portable.hpp"

extern "C" {
#include "common/array/pitched.h"
}

#ifdef GSTAGE_HIP
#include "plugins/hip/context.hpp"
#else
#include "plugins/cuda/context.hpp"
#endif

namespace gstage {
namespace {

gstage_status choose(void *stream, int *gpu, gstage_error *error) {
    if (*gpu < 0)
        TRY(check(cuInit(0), "start", error));
    const ContextGuard context(*gpu, stream);
    TRY(context.status(error));
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    const CUresult usable = cuStreamIsCapturing(stream_of(stream), &capture);
    if (usable == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        return FAIL(error, GSTAGE_BAD_STATE,
                    "the default stream cannot be used while a stream that blocks on it is being "
                    "captured; name another stream");
    TRY(check(usable, "use the stream", error));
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
    TRY(check(cuInit(0), "start", error)); // a binding's memory may be the first use of the GPU
    const RelaxedCapture relaxed;
    const ContextGuard context(gpu);
    TRY(context.status(error));
    if (fd < 0)
        return check(cuMemAlloc(reinterpret_cast<CUdeviceptr *>(data), size), "allocate memory",
                     error);
    CUmemGenericAllocationHandle handle;
    TRY(check(cuMemImportFromShareableHandle(&handle, reinterpret_cast<void *>(intptr_t{fd}),
                                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
              "import the daemon's arena", error));
    return map_allocation(handle, gpu, size, data, error);
}

void unmap(int gpu, bool imported, void *data, size_t size) {
    const RelaxedCapture relaxed;
    const ContextGuard context(gpu);
    if (imported)
        unmap_allocation(data, size);
    else
        cuMemFree(address_of(data));
}

gstage_status pin(int gpu, void *data, size_t size, gstage_error *error) {
    if (is_pinned(data))
        return GSTAGE_OK;
    const RelaxedCapture relaxed;
    const ContextGuard context(gpu);
    TRY(context.status(error));
    return check(
        cuMemHostRegister(data, size, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP),
        "pin host memory", error);
}

void unpin(int gpu, void *data) {
    const RelaxedCapture relaxed;
    const ContextGuard context(gpu);
    cuMemHostUnregister(data);
}

// No kernel runs on a GPU that they were not built for, or under a driver that is older than the
// build. The callers then use the driver's own copies, which also report any other failure.
template <class Launch, class... Arguments>
bool launched(Launch launch, const Arguments &...arguments) {
    const RelaxedCapture relaxed; // the first launch loads the kernel
    const cudaError_t result = launch(arguments...);
    if (result != cudaSuccess)
        cudaGetLastError(); // the application must not take it for one of its own
    return result == cudaSuccess;
}

gstage_status start_copy(void *stream, const gstage_transfer *transfer, gstage_error *error) {
    return check(start_transfer(*transfer, stream_of(stream)), "copy the array", error);
}

gstage_status synchronize(void *stream, gstage_error *error) {
    return check(cuStreamSynchronize(stream_of(stream)), "wait for the stream", error);
}

gstage_status copy(int gpu, void *stream, const strided_copy *what, gstage_error *error) {
    const ContextGuard context(gpu, stream);
    TRY(context.status(error));
    if (copy_is_dense(what)) {
        const gstage_transfer all = {what->to, what->from, what->count[0] * what->element_size,
                                     1,        0,          0};
        return start_copy(stream, &all, error);
    }
    const RelaxedCapture relaxed;
    const pitched_copier plain = {start_copy, synchronize, stream};
    return launched(launch_copy, *what, stream_of(stream)) ? GSTAGE_OK
                                                           : copy_by_pitches(*what, &plain, error);
}

bool copy_with_ranges(int gpu, void *stream, const strided_copy *what,
                      const put_range_request *request) {
    const ContextGuard context(gpu, stream);
    CUdeviceptr address = {};
    if (context.status(nullptr) || cuMemHostGetDevicePointer(&address, request->rows, 0))
        return false;
    put_range_request reachable = *request;
    reachable.rows = reinterpret_cast<put_range_row *>(address);
    return launched(launch_ranged_copy, *what, reachable, stream_of(stream));
}

gstage_status copy_many(int gpu, void *stream, const dense_copy *copies, size_t count,
                        gstage_error *error) {
    const ContextGuard context(gpu, stream);
    TRY(context.status(error));
    if (launched(launch_copies, copies, count, stream_of(stream)))
        return GSTAGE_OK;
    for (const dense_copy *each = copies; each < copies + count; each++) {
        const gstage_transfer all = {each->to, each->from, each->size, 1, 0, 0};
        TRY(start_copy(stream, &all, error));
    }
    return GSTAGE_OK;
}

gstage_status signal(int gpu, void *stream, const flag_run *flags, gstage_error *error) {
    const ContextGuard context(gpu, stream);
    TRY(context.status(error));
    CUdeviceptr address = {};
    TRY(check(cuMemHostGetDevicePointer(&address, flags->ring, 0), "reach the arena's flags",
              error));
    flag_run reachable = *flags;
    reachable.ring = reinterpret_cast<uint32_t *>(address);
    if (flags->count > 1 && launched(launch_flags, reachable, stream_of(stream)))
        return GSTAGE_OK;
    for (uint32_t number = flags->first; number != flags->first + flags->count; number++)
        TRY(check(cuStreamWriteValue32(stream_of(stream),
                                       address_of(reachable.ring + number % flags->ring_size),
                                       number, 0),
                  "queue a flag", error));
    return GSTAGE_OK;
}

gstage_status follow(int gpu, void *stream, CUevent event, gstage_error *error) {
    const ContextGuard context(gpu, stream);
    TRY(context.status(error));
    return check(cuStreamWaitEvent(stream_of(stream), event, 0), "order the streams", error);
}

gstage_status order(int earlier_gpu, void *earlier, int later_gpu, void *later,
                    gstage_error *error) {
    const ContextGuard context(earlier_gpu, earlier);
    TRY(context.status(error));
    CUevent event;
    TRY(check(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "make an event", error));
    gstage_status status =
        check(cuEventRecord(event, stream_of(earlier)), "record an event", error);
    if (status == GSTAGE_OK)
        status = follow(later_gpu, later, event, error);
    cuEventDestroy(event);
    return status;
}

gstage_status wait(int gpu, void *stream, gstage_error *error) {
    const RelaxedCapture relaxed;
    const ContextGuard context(gpu, stream);
    TRY(context.status(error));
    return stream == GSTAGE_EVERY_STREAM ? check(cuCtxSynchronize(), "wait for the GPU", error)
                                         : synchronize(stream, error);
}

} // namespace
} // namespace gstage

PLUGIN_TABLE gpu_api gstage_gpu = {
    GPU_API_VERSION, gstage::locate, gstage::choose, gstage::identify, gstage::map,
    gstage::unmap,   gstage::pin,    gstage::unpin,  gstage::copy,     gstage::copy_many,
    gstage::signal,  gstage::order,  gstage::wait,   gstage::enter,    gstage::copy_with_ranges};
