#include "plugins/cuda/encoder.hpp"

#include "plugins/cuda/kernels.cuh"

#include <algorithm>

namespace gstage {

constexpr int MOVE_THREADS = 256;

// Tasks and results are copied to and from pinned memory by a kernel. A memcpy between the kernels
// would split their burst, and cost the simulation two more context switches.
__global__ void move_words(uint64_t *to, const uint64_t *from, uint32_t count) {
    const uint32_t word = blockIdx.x * MOVE_THREADS + threadIdx.x;
    if (word < count)
        to[word] = from[word];
}

static_assert(offsetof(PassData, results) % sizeof(uint64_t) == 0 &&
                  sizeof(TileResult) % sizeof(uint64_t) == 0 &&
                  sizeof(TileTask) % sizeof(uint64_t) == 0,
              "move_words copies whole words");

bool Encoder::runs_on(int device) {
    int major = 0;
    int shared = 0;
    cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    cuDeviceGetAttribute(&shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
    return major >= 7 &&
           static_cast<size_t>(shared) >=
               std::max({sizeof(Workspace<4>), sizeof(Workspace<8>), sizeof(Workspace<16>)});
}

gstage_status Encoder::start(gstage_error *error) {
    TRY(check_allocation(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream",
                         error));
    TRY(check_allocation(cudaEventCreate(&began), "make an event", error));
    TRY(check_allocation(cudaEventCreate(&ended), "make an event", error));
    TRY(check_allocation(
        cudaEventCreateWithFlags(&idle, cudaEventBlockingSync | cudaEventDisableTiming),
        "make an event", error));
    TRY(check_allocation(cudaMallocHost(&host_data, sizeof *host_data), "pin host memory", error));
    memset(static_cast<void *>(host_data), 0, sizeof *host_data);
    host_data->tables = make_sequence_tables();
    return check_allocation(cudaMalloc(&device_data, sizeof *host_data), "allocate GPU memory",
                            error);
}

void Encoder::release() {
    if (!stream)
        return;
    cudaFree(scratch);
    cudaFree(device_data);
    cudaFreeHost(host_data);
    for (cudaEvent_t event : {began, ended, idle})
        if (event)
            cudaEventDestroy(event);
    cudaStreamDestroy(stream);
    stream = nullptr;
    began = ended = idle = nullptr;
    host_data = device_data = nullptr;
    scratch = nullptr;
    scratch_bytes = 0;
}

gstage_status Encoder::grow_scratch(const gstage_job &job, gstage_error *error) {
    size_t size = scratch_to_hold(job, scratch_needed, scratch_bytes);
    if (size == scratch_bytes)
        return GSTAGE_OK;
    cudaFree(scratch);
    scratch = nullptr;
    scratch_bytes = 0;
    cudaError_t result;
    while ((result = cudaMalloc(&scratch, size)) != cudaSuccess && size / 2 >= GSTAGE_ARENA_GRAIN)
        size /= 2;
    scratch_bytes = result == cudaSuccess ? size : 0;
    return check_allocation(result, "allocate GPU memory for encoding", error);
}

gstage_status Encoder::wait(gstage_error *error) {
    TRY(check(cudaEventRecord(idle, stream), "record an event", error));
    return check(cudaEventSynchronize(idle), "encode", error);
}

gstage_status Encoder::compute(const Pass &pass, double &seconds, gstage_error *error) {
    const size_t count = pass.size();
    cudaError_t result = cudaSuccess;
    const auto queue = [&](cudaError_t next) { result = result == cudaSuccess ? next : result; };
    const auto launch = [&](auto kernel, dim3 grid, int threads, size_t shared, auto... arguments) {
        void *pointers[] = {&arguments...};
        if (shared)
            queue(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       static_cast<int>(shared)));
        queue(cudaLaunchKernel(kernel, grid, dim3(threads), pointers, shared, stream));
    };
    const auto move = [&](void *to, const void *from, size_t size) {
        const auto words = static_cast<uint32_t>(size / sizeof(uint64_t));
        launch(move_words, dim3((words - 1) / MOVE_THREADS + 1), MOVE_THREADS, 0, to, from, words);
    };
    const size_t result_bytes = count * sizeof(TileResult);
    move(device_data, host_data, offsetof(PassData, results) + result_bytes);
    move(device_data->tasks, host_data->tasks, count * sizeof(TileTask));
    queue(cudaEventRecord(began, stream));
    for (const TileGroup &group : pass.groups)
        launch_group(group, &device_data->tables, launch);
    queue(cudaEventRecord(ended, stream));
    move(host_data->results, device_data->results, result_bytes);
    TRY(wait(error));
    float milliseconds = 0;
    cudaEventElapsedTime(&milliseconds, began, ended);
    seconds += milliseconds / 1e3;
    return check_allocation(result, "start the encoder", error);
}

gstage_status Encoder::encode(gstage_job &job, sharing::PinnedStore &store, gstage_error *error) {
    if (!device_data) {
        release();
        TRY(start(error));
    }
    TRY(grow_scratch(job, error));
    job.device_seconds = 0;
    for (size_t done = 0; done < job.tile_count;) {
        Pass pass(job, done, {scratch, scratch_bytes, scratch_needed}, *host_data, device_data);
        if (!pass.groups.empty())
            TRY(compute(pass, job.device_seconds, error));
        pass.finish();
        store.prepare(job.device, job.tiles + done, pass.size());
        cudaError_t result = cudaSuccess;
        pass.fetch([&](uint8_t *to, const uint8_t *from, size_t size) {
            size = store.reach(to, size);
            if (result == cudaSuccess)
                result = cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToHost, stream);
            return size;
        });
        TRY(wait(error));
        TRY(check(result, "copy chunks to the host", error));
        done += pass.size();
    }
    return GSTAGE_OK;
}

} // namespace gstage
