// bench_gpu_peers MIB: for each public field repeated to size, one line of JSON with Thrust's
// minmax_element and, if it was found, nvCOMP's ANS. ANS gets the field already shuffled and
// differenced, in streams of 64 KiB, and the time for that is not counted.
extern "C" {
#include "tests/support/samples.h"
}

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/extrema.h>
#include <thrust/host_vector.h>
#include <vector>

#ifdef WITH_NVCOMP
#include <nvcomp/ans.h>
#endif

namespace {

using Bytes = thrust::device_vector<uint8_t>;

template <class Work>
double speed_of(size_t bytes, Work work) {
    cudaEvent_t began;
    cudaEvent_t ended;
    cudaEventCreate(&began);
    cudaEventCreate(&ended);
    std::vector<float> milliseconds(6);
    for (float &each : milliseconds) {
        cudaEventRecord(began);
        work();
        cudaEventRecord(ended);
        cudaEventSynchronize(ended);
        cudaEventElapsedTime(&each, began, ended);
    }
    std::sort(milliseconds.begin() + 1, milliseconds.end());
    return static_cast<double>(bytes) / milliseconds[3] * 1e-6;
}

// Thrust's scratch comes from here, so that no allocation is timed.
struct Preallocated {
    using value_type = char;
    char *memory;
    char *allocate(std::ptrdiff_t) const {
        return memory;
    }
    void deallocate(char *, size_t) const {}
};

template <class T>
double thrust_speed(const Bytes &data) {
    thrust::device_vector<char> scratch(16 << 20);
    Preallocated allocator{scratch.data().get()};
    const auto *first = reinterpret_cast<const T *>(data.data().get());
    return speed_of(data.size(), [&] {
        thrust::minmax_element(thrust::cuda::par(allocator), first,
                               first + data.size() / sizeof(T));
    });
}

#ifdef WITH_NVCOMP
constexpr size_t STREAM = 65536;

__global__ void filter(const uint8_t *values, uint8_t *planes, size_t count, size_t size) {
    const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
    const size_t first = i / STREAM * STREAM;
    for (size_t byte = 0; i < count && byte < size; byte++)
        planes[first * size + byte * STREAM + i - first] =
            values[i * size + byte] - (i > first ? values[(i - 1) * size + byte] : 0);
}

// Returns the speed.
double run_ans(const Bytes &data, size_t bytes, size_t size, double &ratio) {
    Bytes planes(bytes + size * STREAM);
    const size_t count = bytes / size;
    filter<<<count / 256 + 1, 256>>>(data.data().get(), planes.data().get(), count, size);
    const auto options = nvcompBatchedANSCompressDefaultOpts;
    size_t most = 0;
    nvcompBatchedANSCompressGetMaxOutputChunkSize(STREAM, options, &most);
    most = (most + 255) / 256 * 256;
    const size_t streams = (count + STREAM - 1) / STREAM * size;
    Bytes out(streams * most);
    thrust::host_vector<void *> from(streams);
    thrust::host_vector<void *> to(streams);
    thrust::host_vector<size_t> sizes(streams);
    for (size_t i = 0; i < streams; i++) {
        from[i] = planes.data().get() + i * STREAM;
        to[i] = out.data().get() + i * most;
        sizes[i] = std::min(STREAM, count - i / size * STREAM);
    }
    size_t scratch_size = 0;
    nvcompBatchedANSCompressGetTempSizeAsync(streams, STREAM, options, &scratch_size, bytes);
    Bytes scratch(scratch_size);
    thrust::device_vector<void *> device_from = from;
    thrust::device_vector<void *> device_to = to;
    thrust::device_vector<size_t> device_sizes = sizes;
    thrust::device_vector<size_t> results(streams);
    const double speed = speed_of(bytes, [&] {
        if (nvcompBatchedANSCompressAsync(device_from.data().get(), device_sizes.data().get(),
                                          STREAM, streams, scratch.data().get(), scratch_size,
                                          device_to.data().get(), results.data().get(), options,
                                          nullptr, nullptr) != nvcompSuccess)
            abort();
    });
    const thrust::host_vector<size_t> coded = results;
    for (size_t i = 0; i < streams; i++)
        sizes[i] = std::min(sizes[i], coded[i]); // a stream that grows would be stored raw
    ratio = static_cast<double>(bytes) / std::accumulate(sizes.begin(), sizes.end(), 0.0);
    return speed;
}
#endif

} // namespace

int main(int argc, char **argv) {
    if (argc != 2 || cudaFree(nullptr) != cudaSuccess)
        return EXIT_SKIPPED;
    field fields[MAX_FIELDS];
    const size_t count = fields_load(fields);
    Bytes data(strtoull(argv[1], nullptr, 10) << 20);
    for (const field *f = fields; f < fields + count; f++) {
        for (size_t at = 0; at < data.size(); at += f->bytes)
            cudaMemcpy(data.data().get() + at, f->array.data, std::min(f->bytes, data.size() - at),
                       cudaMemcpyHostToDevice);
        const gstage_type type = f->array.type;
        printf("{\"field\": \"%s\", \"thrust_speed\": %.2f", f->name,
               type == GSTAGE_FLOAT32   ? thrust_speed<float>(data)
               : type == GSTAGE_FLOAT64 ? thrust_speed<double>(data)
                                        : thrust_speed<int32_t>(data));
#ifdef WITH_NVCOMP
        double ratio;
        const double speed = run_ans(data, data.size(), gstage_type_size(type), ratio);
        run_ans(data, f->bytes, gstage_type_size(type), ratio);
        printf(", \"ans_speed\": %.2f, \"ans_ratio\": %.4f", speed, ratio);
#endif
        puts("}");
    }
    fields_free(fields, count);
    return EXIT_SUCCESS;
}
