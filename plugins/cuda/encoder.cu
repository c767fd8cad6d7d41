#include "plugins/cuda/encoder.hpp"

#include "plugins/cuda/kernels.cuh"

#include <algorithm>

namespace gstage {

constexpr int MOVE_THREADS = 256;
constexpr int PACK_THREADS = 512;
constexpr int PACK_BLOCKS = 16; // for each chunk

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

// In the grid, x is a share of the chunk and y is the chunk.
__global__ void __launch_bounds__(PACK_THREADS) pack_chunks(PackBatch batch) {
    __shared__ uint32_t before;
    const uint32_t chunk = batch.first + blockIdx.y;
    if (blockIdx.x * PACK_THREADS * 16 >= batch.size_of(chunk))
        return;
    if (threadIdx.x == 0)
        before = 0;
    __syncthreads();
    uint32_t lines = 0;
    for (uint32_t i = threadIdx.x; i < chunk; i += PACK_THREADS)
        lines += batch.lines_of(i);
    lines = warp_sum(lines);
    if (lane_id() == 0)
        atomicAdd(&before, lines);
    __syncthreads();
    batch.move(chunk, before, blockIdx.x * PACK_THREADS + threadIdx.x, PACK_BLOCKS * PACK_THREADS);
}

bool Encoder::runs_on(int device) {
    int major = 0;
    int shared = 0;
    cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    cuDeviceGetAttribute(&shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, device);
    return major >= 7 && static_cast<size_t>(shared) >= MOST_SHARED_BYTES;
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
    cudaFree(device_data);
    cudaFreeHost(host_data);
    for (cudaEvent_t event : {began, ended, idle})
        if (event)
            cudaEventDestroy(event);
    cudaStreamDestroy(stream);
    stream = nullptr;
    began = ended = idle = nullptr;
    host_data = device_data = nullptr;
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
        const auto words = static_cast<uint32_t>((size - 1) / sizeof(uint64_t) + 1);
        launch(move_words, dim3((words - 1) / MOVE_THREADS + 1), MOVE_THREADS, 0, to, from, words);
    };
    const size_t result_bytes = count * sizeof(TileResult);
    move(device_data, host_data, offsetof(PassData, results) + result_bytes);
    move(device_data->tasks, host_data->tasks, count * sizeof(TileTask));
    if (pass.packed())
        move(device_data->packed_slots, host_data->packed_slots, pass.packed() * sizeof(uint32_t));
    queue(cudaEventRecord(began, stream));
    for (const TileGroup &group : pass.groups)
        launch_group(group, &device_data->tables, launch);
    for (const PackBatch &batch : pass.batches)
        launch(pack_chunks, dim3(PACK_BLOCKS, batch.count), PACK_THREADS, 0, batch);
    queue(cudaEventRecord(ended, stream));
    move(host_data->results, device_data->results, result_bytes);
    TRY(check(cudaEventRecord(idle, stream), "record an event", error));
    TRY(check(cudaEventSynchronize(idle), "encode", error));
    float milliseconds = 0;
    cudaEventElapsedTime(&milliseconds, began, ended);
    seconds = milliseconds / 1e3;
    return check_allocation(result, "start the encoder", error);
}

gstage_status Encoder::encode(gstage_job &job, gstage_error *error) {
    if (!device_data) {
        release();
        TRY(start(error));
    }
    Pass pass(job, scratch_share<scratch_needed>, *host_data, device_data);
    TRY(compute(pass, job.device_seconds, error));
    pass.finish();
    return GSTAGE_OK;
}

} // namespace gstage
