// The plugin through which a reader decodes on the application's GPUs.
#include "plugins/cuda/context.hpp"
#include "plugins/cuda/decode/kernels.cuh"

#include <atomic>
#include <iterator>
#include <mutex>
#include <new>

namespace gstage::decode {
namespace {

// A lane takes at most this share of the memory that is free on the GPU.
constexpr size_t SHARE_OF_FREE_MEMORY = 8;

struct Lane {
    CUstream stream = nullptr;
    CUstream checks = nullptr; // takes the checksums while the first pass runs
    CUevent reached = nullptr; // orders the two
    Wave *on_host = nullptr, *on_gpu = nullptr;
    gstage_extent memory = {};
    // Freeing memory waits for all work on the GPU, the application's too. So what a lane has
    // outgrown is kept until the session closes.
    CUdeviceptr allocations[8];
    size_t allocation_count = 0;
};

// Pinned memory for one upload. Uploads take the slots in turn, so a thread rarely waits for DMA.
struct Slot {
    std::mutex lock;
    void *memory = nullptr;
    CUevent is_free = nullptr;
};

constexpr unsigned SLOTS = 16;

template <class T>
T attribute_of(const void *data, CUpointer_attribute which) {
    T value = {};
    void *place = &value;
    cuPointerGetAttributes(1, &which, &place, address_of(data));
    return value;
}

// It is 0 for memory that CUDA does not know, and is never used twice.
unsigned long long allocation_of(const void *data) {
    return attribute_of<unsigned long long>(data, CU_POINTER_ATTRIBUTE_BUFFER_ID);
}

// Memory from a pool or from the virtual memory calls belongs to no context.
CUcontext context_of(int gpu, const void *array) {
    CUcontext context = attribute_of<CUcontext>(array, CU_POINTER_ATTRIBUTE_CONTEXT);
    if (!context)
        primary_context(gpu, &context);
    return context;
}

} // namespace
} // namespace gstage::decode

struct gpu_session {
    int gpu = 0;
    CUcontext context = nullptr;
    char *waves = nullptr;             // those of all lanes, on the GPU
    unsigned long long allocation = 0; // of `waves`, which a reset of the device frees
    gstage::decode::Lane lanes[GPU_LANES];
    gstage::decode::Slot slots[gstage::decode::SLOTS];
    std::atomic<unsigned> uploads = 0;

    bool is_alive() const {
        return waves && gstage::decode::allocation_of(waves) == allocation;
    }
};

namespace gstage::decode {
namespace {

// While it lives, the thread works in the session's context, and cannot ruin a capture.
class Entered {
  public:
    explicit Entered(const gpu_session *session)
        : pushed(cuCtxPushCurrent(session->context) == CUDA_SUCCESS) {}
    ~Entered() {
        CUcontext popped;
        if (pushed)
            cuCtxPopCurrent(&popped);
    }
    Entered(const Entered &) = delete;
    Entered &operator=(const Entered &) = delete;

  private:
    RelaxedCapture relaxed;
    bool pushed;
};

void close(gpu_session *session) {
    if (session->is_alive()) {
        const Entered entered(session);
        for (const Lane &lane : session->lanes) {
            if (lane.stream)
                cuStreamDestroy(lane.stream);
            if (lane.checks)
                cuStreamDestroy(lane.checks);
            if (lane.reached)
                cuEventDestroy(lane.reached);
            if (lane.on_host)
                cuMemFreeHost(lane.on_host);
            for (size_t i = 0; i < lane.allocation_count; i++)
                cuMemFree(lane.allocations[i]);
        }
        for (const Slot &slot : session->slots) {
            if (slot.is_free)
                cuEventDestroy(slot.is_free);
            if (slot.memory)
                cuMemFreeHost(slot.memory);
        }
        cuMemFree(address_of(session->waves));
    }
    delete session;
}

gstage_status set_up(gpu_session *session, gstage_error *error) {
    const Entered entered(session);
    cudaFuncAttributes attributes;
    if (const cudaError_t result = cudaFuncGetAttributes(&attributes, decode_pieces)) {
        cudaGetLastError(); // the application must not take it for one of its own
        return check_allocation(result, "load the decoder", error);
    }
    const size_t size = Burst::wave_size(GPU_WAVE_TILES);
    TRY(check_allocation(
        cuMemAlloc(reinterpret_cast<CUdeviceptr *>(&session->waves), GPU_LANES * size),
        "set up the decoder", error));
    session->allocation = allocation_of(session->waves);
    for (Lane &lane : session->lanes) {
        lane.on_gpu = reinterpret_cast<Wave *>(session->waves + (&lane - session->lanes) * size);
        for (CUstream *stream : {&lane.stream, &lane.checks})
            TRY(check_allocation(cuStreamCreate(stream, CU_STREAM_NON_BLOCKING), "make a stream",
                                 error));
        TRY(check_allocation(cuEventCreate(&lane.reached, CU_EVENT_DISABLE_TIMING), "make an event",
                             error));
        TRY(check_allocation(cuMemAllocHost(reinterpret_cast<void **>(&lane.on_host), size),
                             "set up the decoder", error));
    }
    return GSTAGE_OK;
}

gstage_status open(int gpu, const void *array, gpu_session **result, gstage_error *error) {
    if (!allocation_of(array))
        return FAIL(error, GSTAGE_GPU_ERROR, "CUDA does not know the array");
    auto *session = new (std::nothrow) gpu_session;
    if (!session)
        return FAIL_MEMORY(error);
    session->gpu = gpu;
    session->context = context_of(gpu, array);
    const gstage_status status = set_up(session, error);
    if (status)
        close(session);
    *result = status ? nullptr : session;
    return status;
}

bool serves(gpu_session *session, const void *array) {
    return session->is_alive() && context_of(session->gpu, array) == session->context;
}

gstage_extent grow(gpu_session *session, int number, size_t wish) {
    const Entered entered(session);
    Lane &lane = session->lanes[number];
    size_t free = 0;
    size_t total = 0;
    cuMemGetInfo(&free, &total);
    const size_t size =
        lesser(wish, free / SHARE_OF_FREE_MEMORY) / GSTAGE_ARENA_GRAIN * GSTAGE_ARENA_GRAIN;
    CUdeviceptr larger;
    if (size <= 2 * lane.memory.size || lane.allocation_count == std::size(lane.allocations) ||
        cuMemAlloc(&larger, size) != CUDA_SUCCESS)
        return lane.memory;
    // The kernels load a few bytes around what they use, which debugging tools would report.
    cuMemsetD8Async(larger, 0, size, lane.stream);
    cuStreamSynchronize(lane.stream);
    lane.allocations[lane.allocation_count++] = larger;
    return lane.memory = {reinterpret_cast<uint8_t *>(larger), size, 0};
}

bool pin_read_only(gpu_session *session, const void *data, size_t size) {
    const Entered entered(session);
    return is_pinned(data) ||
           cuMemHostRegister(const_cast<void *>(data), size,
                             CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP |
                                 CU_MEMHOSTREGISTER_READ_ONLY) == CUDA_SUCCESS;
}

gstage_status upload(gpu_session *session, int lane, void *to, const void *from, size_t size,
                     gstage_error *error) {
    const char *const doing = "upload a chunk";
    const Entered entered(session);
    CUstream stream = session->lanes[lane].stream;
    Slot &slot = session->slots[session->uploads++ % SLOTS];
    const std::lock_guard<std::mutex> guard(slot.lock);
    if (!slot.memory)
        TRY(check_allocation(cuMemAllocHost(&slot.memory, gstage_chunk_bound(GSTAGE_TILE_BYTES)),
                             doing, error));
    if (!slot.is_free)
        TRY(check_allocation(cuEventCreate(&slot.is_free, CU_EVENT_DISABLE_TIMING), doing, error));
    TRY(check(cuEventSynchronize(slot.is_free), doing, error));
    // Stores that bypass the cache take about half of memcpy's time here.
    strided_copy copy = {static_cast<char *>(slot.memory),
                         static_cast<const char *>(from),
                         1,
                         1,
                         {size},
                         {1},
                         {1},
                         true};
    copy_run(&copy);
    TRY(check(cuMemcpyHtoDAsync(address_of(to), slot.memory, size, stream), doing, error));
    return check(cuEventRecord(slot.is_free, stream), doing, error);
}

gstage_status transfer(gpu_session *session, int lane, const gstage_transfer *copy,
                       gstage_error *error) {
    const Entered entered(session);
    return check(start_transfer(*copy, session->lanes[lane].stream), "copy chunks", error);
}

gstage_status decode(gpu_session *session, int number, const gpu_tile *tiles, size_t count,
                     gstage_error *error) {
    const Entered entered(session);
    const Lane &lane = session->lanes[number];
    const Burst burst(tiles, count, *lane.on_host);
    TRY(check(cuMemcpyHtoDAsync(address_of(lane.on_gpu), lane.on_host, Burst::wave_size(count),
                                lane.stream),
              "start the decoder", error));
    cudaError_t result = cudaSuccess;
    const auto on = [&](CUstream stream) {
        return [&result, stream](auto kernel, dim3 grid, int threads, size_t shared,
                                 auto... arguments) {
            void *places[] = {&arguments...};
            if (!result &&
                (result = cudaLaunchKernel(kernel, grid, dim3(threads), places, shared, stream)))
                cudaGetLastError();
        };
    };
    const auto order = [&](CUstream earlier, CUstream later) {
        if (!burst.has_checksums)
            return GSTAGE_OK;
        TRY(check(cuEventRecord(lane.reached, earlier), "record an event", error));
        return check(cuStreamWaitEvent(later, lane.reached, 0), "order the streams", error);
    };
    TRY(order(lane.stream, lane.checks));
    burst.first_pass(lane.on_gpu, on(lane.stream));
    burst.check(lane.on_gpu, on(lane.checks));
    TRY(order(lane.checks, lane.stream));
    burst.second_pass(lane.on_gpu, on(lane.stream));
    TRY(check(result, "start the decoder", error));
    return check(cuMemcpyDtoHAsync(lane.on_host->declined, address_of(lane.on_gpu->declined),
                                   count * sizeof(uint32_t), lane.stream),
                 "start the decoder", error);
}

gstage_status wait(gpu_session *session, int number, const uint32_t **declined,
                   gstage_error *error) {
    const Entered entered(session);
    const Lane &lane = session->lanes[number];
    *declined = lane.on_host->declined;
    return check(cuStreamSynchronize(lane.stream), "decode", error);
}

} // namespace
} // namespace gstage::decode

namespace own = gstage::decode;

PLUGIN_TABLE gpu_decoder_api gstage_gpu_decoder = {
    GPU_DECODER_VERSION, own::recognize, own::open,     own::serves, own::close, own::grow,
    own::pin_read_only,  own::upload,    own::transfer, own::decode, own::wait};
