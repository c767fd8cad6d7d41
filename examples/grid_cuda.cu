#include "grid.h"

#include <cuda_runtime.h>

namespace {

__global__ void advance_cells(grid g) {
    const int cell = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
    if (cell < grid_plane(&g))
        grid_advance_cell(&g, static_cast<int>(blockIdx.y) + 1, cell / (g.edge + 2),
                          cell % (g.edge + 2));
}

const processor on_gpu = {"GPU",
                          [](size_t count) {
                              float *field = nullptr;
                              cudaMalloc(&field, count * sizeof(float));
                              return field;
                          },
                          [](float *field) { cudaFree(field); },
                          [](float *to, const float *from, size_t count) {
                              cudaMemcpyAsync(to, from, count * sizeof(float), cudaMemcpyDefault);
                          },
                          [](const grid *g) {
                              grid copy = *g;
                              void *arguments[] = {&copy};
                              cudaLaunchKernel(advance_cells,
                                               dim3(grid_plane(g) / 256 + 1, g->planes), dim3(256),
                                               arguments);
                          }};

} // namespace

const processor *gpu_processor(int rank) {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || !count || cudaSetDevice(rank % count))
        return nullptr;
    return &on_gpu;
}
