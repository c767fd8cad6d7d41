#include <cmath>
#include <utility>

#include "tests/bench/stream/processor.h"
#include "tests/bench/stream/settings.h"

namespace {

constexpr unsigned THREADS = 256;

// Two arrays of this many bytes are several times the size of any GPU's cache.
constexpr size_t GRID_BYTES = size_t{256} << 20;

void must(cudaError_t result) {
    if (result != cudaSuccess)
        bench_fail("%s", cudaGetErrorString(result));
}

// Fills the window; or, given a place for the verdict, checks and poisons it.
__global__ void visit(const __grid_constant__ window w, uint64_t total, unsigned number,
                      unsigned *first_wrong) {
    for (uint64_t i = blockIdx.x * THREADS + threadIdx.x; i < total; i += gridDim.x * THREADS) {
        char *in_array;
        const char *in_field;
        window_locate(&w, i, &in_array, &in_field);
        if (first_wrong && !window_accepts(&w, in_array, in_field))
            atomicMin(first_wrong, number);
        window_store(&w, in_array, first_wrong ? UINT64_MAX : window_bits(&w, in_field));
    }
}

// A fixed amount of work on every multiprocessor, light enough on power to keep the clock steady.
__global__ void churn(unsigned *result) {
    unsigned state = threadIdx.x;
    for (int i = 0; i < 5000; i++)
        state = (state ^ state >> 7) * 2654435761U;
    if (state == 1)
        *result = state;
}

__global__ void advance(uint4 *to, const uint4 *from) {
    const unsigned i = blockIdx.x * THREADS + threadIdx.x;
    const uint4 cell = from[i];
    to[i] = {cell.y, cell.z, cell.w, cell.x * 2654435761U + i};
}

void wait() {
    must(cudaGetLastError());
    must(cudaDeviceSynchronize());
}

char *allocate(size_t size) {
    char *memory;
    must(cudaMalloc(&memory, size));
    must(cudaMemset(memory, WINDOW_POISON, size));
    wait();
    return memory;
}

char *allocate_staging(size_t size) {
    char *memory;
    must(cudaMallocHost(&memory, size));
    return memory;
}

void copy(void *to, const void *from, size_t size) {
    must(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault));
}

const char *share(const char *values, size_t size) {
    char *shared = allocate(size);
    copy(shared, values, size);
    wait();
    return shared;
}

void launch_visit(const window &w, size_t number, unsigned *first_wrong) {
    uint64_t total = 1;
    for (int axis = 0; axis < w.copy.ndim; axis++)
        total *= w.copy.count[axis];
    const unsigned blocks = total < 4096 * THREADS ? total / THREADS + 1 : 4096;
    visit<<<blocks, THREADS>>>(w, total, number, first_wrong);
}

void fill(const window *w) {
    launch_visit(*w, 0, nullptr);
    wait();
}

size_t check(const window *windows, size_t count) {
    static auto *first_wrong = reinterpret_cast<unsigned *>(allocate(sizeof(unsigned)));
    unsigned found = count;
    copy(first_wrong, &found, sizeof found);
    for (size_t i = 0; i < count; i++)
        launch_visit(windows[i], i, first_wrong);
    copy(&found, first_wrong, sizeof found);
    wait();
    return found;
}

void compute() {
    static auto *result = reinterpret_cast<unsigned *>(allocate(sizeof(unsigned)));
    churn<<<2048, THREADS>>>(result);
}

void sweep() {
    static auto *to = reinterpret_cast<uint4 *>(allocate(GRID_BYTES));
    static auto *from = reinterpret_cast<uint4 *>(allocate(GRID_BYTES));
    advance<<<GRID_BYTES / sizeof(uint4) / THREADS, THREADS>>>(to, from);
    std::swap(to, from);
}

} // namespace

const processor *processor_find_gpu() {
    static const processor gpu = {GSTAGE_MEMORY_GPU,
                                  allocate,
                                  allocate_staging,
                                  share,
                                  copy,
                                  fill,
                                  check,
                                  compute,
                                  sweep,
                                  wait};
    return cudaFree(nullptr) == cudaSuccess ? &gpu : nullptr;
}
