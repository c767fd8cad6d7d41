#include "tests/bench/stream.h"

#include <cstdio>
#include <cstdlib>

namespace {

void check(cudaError_t result) {
    if (result == cudaSuccess)
        return;
    fprintf(stderr, "bench: %s\n", cudaGetErrorString(result));
    exit(EXIT_FAILURE);
}

// A fixed amount of work on every multiprocessor, light enough on power to keep the clock steady.
__global__ void compute(unsigned *result) {
    unsigned state = threadIdx.x;
    for (int i = 0; i < 5000; i++)
        state = (state ^ state >> 7) * 2654435761U;
    if (state == 1)
        *result = state;
}

} // namespace

bool gpu_is_there() {
    return cudaFree(nullptr) == cudaSuccess;
}

void *gpu_upload(const void *data, size_t size) {
    void *copy;
    check(cudaMalloc(&copy, size));
    check(cudaMemcpy(copy, data, size, cudaMemcpyHostToDevice));
    return copy;
}

void gpu_compute(long kernels) {
    static auto *result = static_cast<unsigned *>(gpu_upload("    ", sizeof(unsigned)));
    for (long i = 0; i < kernels; i++)
        compute<<<2048, 256>>>(result);
}

void gpu_wait() {
    check(cudaDeviceSynchronize());
}

void gpu_copy(void *to, const void *from, size_t size) {
    check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault));
}

const void *gpu_download(const void *data, size_t size) {
    static void *pinned;
    if (!pinned)
        check(cudaMallocHost(&pinned, size));
    check(cudaMemcpy(pinned, data, size, cudaMemcpyDeviceToHost));
    return pinned;
}
