// bench_gpu_peers MIB: for each public field repeated to size, one line of JSON with Thrust's
// minmax_element and, if it was found, nvCOMP's ANS with sampled histograms, in both directions.
// ANS gets the field already shuffled and differenced, in streams of 64 KiB, and the time for that
// is not counted. What it decodes is compared with what it was given.
extern "C" {
#include "tests/support/samples.h"
}

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <thrust/device_vector.h>
#include <thrust/equal.h>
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

struct Figures {
    double encode_speed, decode_speed, ratio;
};

void must(nvcompStatus_t status) {
    if (status == nvcompSuccess)
        return;
    fprintf(stderr, "bench_gpu_peers: nvCOMP failed with status %d\n", status);
    exit(EXIT_FAILURE);
}

Figures run_ans(const Bytes &data, size_t bytes, size_t size) {
    Bytes planes(bytes + size * STREAM);
    const size_t count = bytes / size;
    filter<<<count / 256 + 1, 256>>>(data.data().get(), planes.data().get(), count, size);
    auto options = nvcompBatchedANSCompressDefaultOpts;
    options.histogram_reduction_log2 = 3;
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
    const auto decode_options = nvcompBatchedANSDecompressDefaultOpts;
    size_t encode_room = 0;
    size_t decode_room = 0;
    must(nvcompBatchedANSCompressGetTempSize(streams, STREAM, options, &encode_room, bytes,
                                             nullptr));
    must(nvcompBatchedANSDecompressGetTempSize(streams, STREAM, decode_options, &decode_room, bytes,
                                               nullptr));
    Bytes scratch(std::max(encode_room, decode_room));
    thrust::device_vector<void *> device_from = from;
    thrust::device_vector<void *> device_to = to;
    thrust::device_vector<size_t> device_sizes = sizes;
    thrust::device_vector<size_t> results(streams);
    thrust::device_vector<size_t> decoded_sizes(streams);
    thrust::device_vector<nvcompStatus_t> statuses(streams);
    Figures figures{};
    figures.encode_speed = speed_of(bytes, [&] {
        must(nvcompBatchedANSCompressAsync(device_from.data().get(), device_sizes.data().get(),
                                           STREAM, streams, scratch.data().get(), scratch.size(),
                                           device_to.data().get(), results.data().get(), options,
                                           nullptr, nullptr));
    });
    const Bytes given = planes;
    thrust::fill(planes.begin(), planes.end(), 0);
    figures.decode_speed = speed_of(bytes, [&] {
        must(nvcompBatchedANSDecompressAsync(
            device_to.data().get(), results.data().get(), device_sizes.data().get(),
            decoded_sizes.data().get(), streams, scratch.data().get(), scratch.size(),
            device_from.data().get(), decode_options, statuses.data().get(), nullptr));
    });
    must(thrust::equal(given.begin(), given.end(), planes.begin()) ? nvcompSuccess
                                                                   : nvcompErrorCannotDecompress);
    const thrust::host_vector<size_t> coded = results;
    for (size_t i = 0; i < streams; i++)
        sizes[i] = std::min(sizes[i], coded[i]); // a stream that grows would be stored raw
    figures.ratio = static_cast<double>(bytes) / std::accumulate(sizes.begin(), sizes.end(), 0.0);
    return figures;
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
        uint8_t *start = data.data().get();
        cudaMemcpy(start, f->array.data, std::min(f->bytes, data.size()), cudaMemcpyDefault);
        for (size_t at = f->bytes; at < data.size(); at *= 2)
            cudaMemcpy(start + at, start, std::min(at, data.size() - at), cudaMemcpyDefault);
        const gstage_type type = f->array.type;
        printf("{\"field\": \"%s\", \"thrust_speed\": %.2f", f->name,
               type == GSTAGE_FLOAT32   ? thrust_speed<float>(data)
               : type == GSTAGE_FLOAT64 ? thrust_speed<double>(data)
                                        : thrust_speed<int32_t>(data));
#ifdef WITH_NVCOMP
        const Figures large = run_ans(data, data.size(), gstage_type_size(type));
        printf(", \"ans_speed\": %.2f, \"ans_decode_speed\": %.2f, \"ans_ratio\": %.4f",
               large.encode_speed, large.decode_speed,
               run_ans(data, f->bytes, gstage_type_size(type)).ratio);
#endif
        puts("}");
    }
    fields_free(fields, count);
    return EXIT_SUCCESS;
}
