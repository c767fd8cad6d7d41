// GPU memory as applications hold it, through a daemon that the caller has started. An argument
// is a pattern for the names of the tests to run. Those called plain_* have no kernels of their
// own.
extern "C" {
#include "common/array/box.h"
#include "tests/support/samples.h"
#include "tests/support/unit.h"
}

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <gstage/reader.h>
#include <gstage/writer.h>
#include <string>
#include <thread>
#include <vector>

namespace {

constexpr size_t COUNT = 3 << 20;
constexpr size_t BYTES = COUNT * sizeof(float);

gstage_writer *writer;
gstage_reader *reader;
cudaStream_t stream;

#define assert_cuda(call) assert_int_equal(call, 0)

__global__ void fill(float *values, size_t count, float first, float step, long long nanoseconds) {
    for (long long slept = 0; slept < nanoseconds; slept += 100000)
        __nanosleep(100000);
    for (size_t i = threadIdx.x; i < count; i += blockDim.x)
        values[i] = first + step * static_cast<float>(i % 4096);
}

gstage_array floats(const void *data, size_t count, gstage_memory memory) {
    return {data, GSTAGE_FLOAT32, 1, {count}, nullptr, memory, stream};
}

void write_step(const gstage_array &array) {
    assert_ok(gstage_begin_step(writer, &error));
    assert_ok(gstage_put(writer, "a", &array, nullptr, &error));
    assert_ok(gstage_end_step(writer, &error));
}

void expect_values(const char *name, size_t count, float first, float step) {
    std::vector<float> values(count);
    const gstage_array to = floats(values.data(), count, GSTAGE_MEMORY_HOST);
    gstage_variable about;
    assert_ok(gstage_find_variable(reader, name, &about, &error));
    assert_ok(gstage_read(reader, name, nullptr, &to, &error));
    for (size_t i = 0; i < count; i++)
        if (values[i] != first + step * static_cast<float>(i % 4096))
            fail_msg("element %zu is %g", i, values[i]);
    assert_true(about.range.min.f == first);
    assert_true(about.range.max.f == first + step * (std::min<size_t>(count, 4096) - 1));
}

void expect_step(size_t count, float first, float step) {
    assert_ok(gstage_next_step(reader, nullptr, &error));
    expect_values("a", count, first, step);
}

// Large and small arrays take different ways, and no declaration of the space may do harm.
void check_allocation(void *memory) {
    static float first = 0;
    for (const size_t count : {COUNT, size_t{1000}}) {
        for (const gstage_memory space : {GSTAGE_MEMORY_DETECT, GSTAGE_MEMORY_GPU}) {
            fill<<<1, 1024, 0, stream>>>(static_cast<float *>(memory), count, ++first, 0.5F, 0);
            write_step(floats(memory, count, space));
            expect_step(count, first, 0.5F);
        }
    }
}

TEST(every_allocator_works) {
    void *memory;
    assert_cuda(cudaMalloc(&memory, BYTES));
    check_allocation(memory);
    assert_cuda(cudaFree(memory));
    assert_cuda(cudaMallocAsync(&memory, BYTES, stream));
    check_allocation(memory);
    assert_cuda(cudaFreeAsync(memory, stream));
    assert_cuda(cudaMallocManaged(&memory, BYTES));
    check_allocation(memory);
    assert_cuda(cudaFree(memory));
    assert_cuda(cudaMallocHost(&memory, BYTES));
    check_allocation(memory);
    assert_cuda(cudaFreeHost(memory));
}

TEST(virtual_memory_works) {
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    const CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    assert_cuda(cuMemCreate(&handle, BYTES, &properties, 0));
    assert_cuda(cuMemAddressReserve(&address, BYTES, 0, 0, 0));
    assert_cuda(cuMemMap(address, BYTES, 0, handle, 0));
    assert_cuda(cuMemSetAccess(address, BYTES, &access, 1));
    check_allocation(reinterpret_cast<void *>(address));
    assert_cuda(cuMemUnmap(address, BYTES));
    assert_cuda(cuMemAddressFree(address, BYTES));
    assert_cuda(cuMemRelease(handle));
}

// Of every size and alignment, dense and strided, with host arrays among them, on two streams.
TEST(plain_many_puts_in_one_call_arrive) {
    constexpr size_t PUTS = 700;
    std::vector<uint8_t> source(BYTES);
    uint64_t seed = 5;
    for (uint8_t &byte : source)
        byte = static_cast<uint8_t>(random_next(&seed));
    uint8_t *memory;
    assert_cuda(cudaMalloc(&memory, BYTES));
    static const int64_t strides[] = {3};
    std::vector<std::string> names(PUTS);
    std::vector<gstage_put_request> puts(PUTS);
    std::vector<size_t> offsets(PUTS);
    for (int round = 0; round < 3; round++) {
        assert_cuda(cudaMemcpy(memory, source.data(), BYTES, cudaMemcpyHostToDevice));
        assert_cuda(cudaDeviceSynchronize());
        for (size_t i = 0; i < PUTS; i++) {
            const bool is_odd = round && !random_below(&seed, 20);
            names[i] = "v" + std::to_string(i);
            offsets[i] = random_below(&seed, 1000) << random_below(&seed, 5);
            const uint64_t count =
                random_below(&seed, uint64_t{4} << random_below(&seed, 19)) + !is_odd;
            puts[i] = {names[i].c_str(),
                       {(is_odd && i % 2 ? source.data() : memory) + offsets[i],
                        GSTAGE_UINT8,
                        1,
                        {count},
                        i % 7 ? nullptr : strides,
                        GSTAGE_MEMORY_DETECT,
                        is_odd ? nullptr : stream},
                       {}};
        }
        puts.back().name = "";
        size_t done = 0;
        assert_ok(gstage_begin_step(writer, &error));
        assert_status(GSTAGE_INVALID, gstage_put_many(writer, puts.data(), PUTS, &done, &error));
        assert_int_equal(done, PUTS - 1);
        assert_cuda(cudaStreamSynchronize(nullptr));
        assert_cuda(cudaMemsetAsync(memory, 0, BYTES, stream));
        assert_ok(gstage_end_step(writer, &error));
        assert_ok(gstage_next_step(reader, nullptr, &error));
        for (size_t i = 0; i < done; i++) {
            std::vector<uint8_t> got(puts[i].array.count[0]);
            const gstage_array to = {got.data(), GSTAGE_UINT8,       1,      {got.size()},
                                     nullptr,    GSTAGE_MEMORY_HOST, nullptr};
            assert_ok(gstage_read(reader, puts[i].name, nullptr, &to, &error));
            for (size_t k = 0; k < got.size(); k++)
                if (got[k] != source[offsets[i] + k * (i % 7 ? 1 : 3)])
                    fail_msg("element %zu of put %zu is wrong", k, i);
        }
    }
    assert_cuda(cudaFree(memory));
}

TEST(a_put_is_asynchronous_and_in_stream_order) {
    float *memory;
    assert_cuda(cudaMalloc(&memory, BYTES));
    for (const size_t count : {COUNT, size_t{1000}}) {
        write_step(floats(memory, count, GSTAGE_MEMORY_DETECT)); // the arena now exists
        assert_ok(gstage_next_step(reader, nullptr, &error));
        fill<<<1, 1024, 0, stream>>>(memory, count, 7, 0, 200000000);
        write_step(floats(memory, count, GSTAGE_MEMORY_DETECT));
        if (!getenv("NV_SANITIZER_INJECTION_PORT_BASE")) { // which makes launches synchronous
            assert_int_equal(cudaStreamQuery(stream), cudaErrorNotReady);
            assert_status(GSTAGE_TIMEOUT, gstage_await_copies(writer, false, &error));
        }
        fill<<<1, 1024, 0, stream>>>(memory, count, 9, 0, 0);
        expect_step(count, 7, 0);
        assert_ok(gstage_await_copies(writer, true, &error));
    }
    assert_cuda(cudaFree(memory));
}

TEST(managed_memory_may_be_changed_at_once) {
    float *memory;
    assert_cuda(cudaMallocManaged(&memory, BYTES));
    fill<<<1, 1024, 0, stream>>>(memory, COUNT, 7, 0, 50000000);
    write_step(floats(memory, COUNT, GSTAGE_MEMORY_DETECT));
    std::fill(memory, memory + COUNT, 9.0F);
    expect_step(COUNT, 7, 0);
    assert_cuda(cudaFree(memory));
}

TEST(a_wrong_memory_space_does_no_harm) {
    float *memory;
    assert_cuda(cudaMalloc(&memory, BYTES));
    fill<<<1, 1024, 0, stream>>>(memory, COUNT, 3, 1, 0);
    write_step(floats(memory, COUNT, GSTAGE_MEMORY_HOST));
    expect_step(COUNT, 3, 1);
    const std::vector<float> on_host(COUNT, 4);
    write_step(floats(on_host.data(), COUNT, GSTAGE_MEMORY_GPU));
    expect_step(COUNT, 4, 0);
    assert_cuda(cudaFree(memory));
}

TEST(reserved_spans_stay_in_place) {
    void *rows[11];
    assert_ok(gstage_begin_step(writer, &error));
    for (int i = 0; i < 11; i++) {
        const gstage_array span = floats(nullptr, i < 10 ? 1000 : COUNT, GSTAGE_MEMORY_GPU);
        assert_ok(
            gstage_reserve(writer, std::to_string(i).c_str(), &span, nullptr, &rows[i], &error));
    }
    for (int i = 0; i < 11; i++)
        fill<<<1, 1024, 0, stream>>>(static_cast<float *>(rows[i]), i < 10 ? 1000 : COUNT, i, 1,
                                     1000000);
    assert_ok(gstage_end_step(writer, &error));
    assert_ok(gstage_next_step(reader, nullptr, &error));
    for (int i = 0; i < 11; i++)
        expect_values(std::to_string(i).c_str(), i < 10 ? 1000 : COUNT, static_cast<float>(i), 1);
}

// The legacy stream is not the one that fills them, and each thread has a stream of its own.
TEST(spans_without_a_known_stream_wait_for_the_gpu) {
    static float first = 0;
    for (const cudaStream_t named : {cudaStream_t{}, cudaStreamPerThread, cudaStreamPerThread}) {
        gstage_array span = floats(nullptr, COUNT, GSTAGE_MEMORY_GPU);
        span.stream = named;
        void *data;
        assert_ok(gstage_begin_step(writer, &error));
        assert_ok(gstage_reserve(writer, "a", &span, nullptr, &data, &error));
        std::thread([&] {
            fill<<<1, 1024, 0, named ? named : stream>>>(static_cast<float *>(data), COUNT, ++first,
                                                         1, 50000000);
        }).join();
        assert_ok(gstage_end_step(writer, &error));
        expect_step(COUNT, first, 1);
    }
}

TEST(plain_spans_share_their_flags) {
    const std::vector<float> values(COUNT, 6);
    const gstage_array span = floats(nullptr, COUNT, GSTAGE_MEMORY_GPU);
    assert_ok(gstage_begin_step(writer, &error));
    for (const char *name : {"a", "b"}) {
        void *data;
        assert_ok(gstage_reserve(writer, name, &span, nullptr, &data, &error));
        assert_cuda(cudaMemcpyAsync(data, values.data(), BYTES, cudaMemcpyDefault, stream));
    }
    assert_ok(gstage_end_step(writer, &error));
    expect_step(COUNT, 6, 0);
    expect_values("b", COUNT, 6, 0);
}

// Writes a block of fives, and reads it into every other element of GPU memory, with ones around
// it.
void check_strided_trip(float *memory, cudaStream_t on) {
    constexpr size_t BLOCK = COUNT / 4;
    const uint64_t shape[] = {2 * BLOCK};
    const gstage_placement placement = {shape, nullptr, false, false};
    const std::vector<float> fives(BLOCK, 5);
    const gstage_array block = {fives.data(), GSTAGE_FLOAT32, 1, {BLOCK}, nullptr, {}, nullptr};
    assert_ok(gstage_begin_step(writer, &error));
    assert_ok(gstage_put(writer, "a", &block, &placement, &error));
    assert_ok(gstage_end_step(writer, &error));
    assert_ok(gstage_next_step(reader, nullptr, &error));
    const int64_t strides[] = {2 * sizeof(float)};
    const float one = 1;
    gstage_selection selection = {};
    selection.fill = &one;
    const gstage_array to = {memory, GSTAGE_FLOAT32, 1, {2 * BLOCK}, strides, {}, on};
    assert_ok(gstage_read(reader, "a", &selection, &to, &error));
}

void expect_strided_trip(const float *memory) {
    std::vector<float> got(COUNT);
    assert_cuda(cudaMemcpy(got.data(), memory, BYTES, cudaMemcpyDefault));
    for (size_t i = 0; i < COUNT; i += 2)
        if (got[i] != (i < COUNT / 2 ? 5 : 1))
            fail_msg("element %zu is %g", i, got[i]);
}

TEST(plain_holes_are_filled) {
    float *memory;
    assert_cuda(cudaMalloc(&memory, BYTES));
    check_strided_trip(memory, stream);
    expect_strided_trip(memory);
    assert_cuda(cudaFree(memory));
}

// A capture in global mode forbids much to every thread; one of a blocking stream also forbids the
// legacy stream, whose earlier work the read must follow all the same.
TEST(another_thread_may_capture_a_graph) {
    for (const unsigned flags : {cudaStreamNonBlocking, cudaStreamDefault}) {
        for (const cudaStream_t on : {stream, cudaStream_t{}}) {
            float *memory;
            cudaStream_t captured;
            cudaGraph_t graph;
            assert_cuda(cudaMalloc(&memory, BYTES));
            assert_cuda(cudaStreamCreateWithFlags(&captured, flags));
            fill<<<1, 1024, 0, on>>>(memory, COUNT, 9, 0, 100000000);
            assert_cuda(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
            fill<<<1, 1024, 0, captured>>>(memory, COUNT, 8, 0, 0);
            std::thread([&] {
                check_strided_trip(memory, on);
                write_step(floats(memory, 1, GSTAGE_MEMORY_GPU));
                expect_step(1, 5, 0);
            }).join();
            assert_cuda(cudaStreamEndCapture(captured, &graph));
            assert_cuda(cudaDeviceSynchronize());
            expect_strided_trip(memory);
            assert_cuda(cudaGraphDestroy(graph));
            assert_cuda(cudaStreamDestroy(captured));
            assert_cuda(cudaFree(memory));
        }
    }
}

// UCX's own state does not outlast a reset, so this one runs only when it is asked for.
TEST(reset_of_the_device_is_survived) {
    for (int round = 0; round < 3; round++) {
        float *memory;
        assert_cuda(cudaMalloc(&memory, BYTES));
        check_strided_trip(memory, stream);
        expect_strided_trip(memory);
        check_allocation(memory);
        assert_cuda(cudaDeviceReset());
        assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    }
}

// Padded, permuted, reversed and misaligned, in a buffer of its own.
struct Layout {
    int64_t strides[GSTAGE_MAX_DIMS];
    size_t offset = 0, size;

    Layout(uint64_t *seed, const gstage_array &array) {
        std::vector<int> order(array.ndim);
        for (int i = 0; i < array.ndim; i++)
            order[i] = array.ndim - 1 - i;
        for (int i = 1; i < array.ndim && random_below(seed, 2); i++)
            std::swap(order[i], order[random_below(seed, i)]);
        size = gstage_type_size(array.type);
        size = random_below(seed, 4) ? size : size * 2 + random_below(seed, 2);
        for (const int axis : order) {
            const bool reversed = !random_below(seed, 5);
            strides[axis] = reversed ? -static_cast<int64_t>(size) : static_cast<int64_t>(size);
            offset += reversed ? size * (array.count[axis] - 1) : 0;
            size *= array.count[axis] + (random_below(seed, 3) ? 0 : 2);
        }
    }

    size_t place(const gstage_array &array, uint64_t element) const {
        int64_t at = static_cast<int64_t>(offset);
        for (int axis = array.ndim - 1; axis >= 0; element /= array.count[axis--])
            at += static_cast<int64_t>(element % array.count[axis]) * strides[axis];
        return static_cast<size_t>(at);
    }
};

void check_random_layout(uint64_t seed) {
    gstage_array array = {};
    array.type = static_cast<gstage_type>(1 + random_below(&seed, GSTAGE_COMPLEX128));
    array.ndim = 1 + static_cast<int>(random_below(&seed, random_below(&seed, 4) ? 3 : 8));
    array.stream = stream;
    const uint64_t longest[] = {400000, 900, 110, 30, 14, 9, 6, 5};
    for (int axis = 0; axis < array.ndim; axis++)
        array.count[axis] = 1 + random_below(&seed, longest[array.ndim - 1]);
    const size_t size = gstage_type_size(array.type);
    const size_t count = box_volume(array.ndim, array.count);
    std::vector<char> expected(count * size);
    sample_fill(&seed, array.type, expected.data(), count);

    const Layout from(&seed, array);
    const Layout to(&seed, array);
    std::vector<char> staging(std::max(from.size, to.size), 0x7f);
    for (size_t i = 0; i < count; i++)
        memcpy(&staging[from.place(array, i)], &expected[i * size], size);
    char *memory;
    assert_cuda(cudaMalloc(&memory, staging.size()));
    assert_cuda(cudaMemcpyAsync(memory, staging.data(), staging.size(), cudaMemcpyDefault, stream));
    array.data = memory + from.offset;
    array.strides = from.strides;
    write_step(array);
    assert_cuda(cudaMemsetAsync(memory, 0x55, staging.size(), stream));

    gstage_variable about;
    assert_ok(gstage_next_step(reader, nullptr, &error));
    assert_ok(gstage_find_variable(reader, "a", &about, &error));
    const gstage_range range = reference_range(array.type, expected.data(), count);
    assert_true(same_range(&range, &about.range));
    array.data = memory + to.offset;
    array.strides = to.strides;
    assert_ok(gstage_read(reader, "a", nullptr, &array, &error));
    assert_cuda(cudaMemcpy(staging.data(), memory, staging.size(), cudaMemcpyDefault));
    for (size_t i = 0; i < count; i++) {
        assert_true(!memcmp(&staging[to.place(array, i)], &expected[i * size], size));
        memset(&staging[to.place(array, i)], 0x55, size);
    }
    assert_int_equal(std::count(staging.begin(), staging.end(), 0x55), staging.size());
    assert_cuda(cudaFree(memory));
}

TEST(plain_random_layouts_go_from_gpu_to_gpu) {
    for (uint64_t seed = 0; seed < 120; seed++)
        check_random_layout(seed);
}

TEST(a_capturing_stream_is_refused) {
    float *memory;
    cudaGraph_t graph;
    assert_cuda(cudaMalloc(&memory, BYTES));
    const gstage_array array = floats(memory, COUNT, GSTAGE_MEMORY_GPU);
    assert_ok(gstage_begin_step(writer, &error));
    assert_cuda(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    assert_status(GSTAGE_INVALID, gstage_put(writer, "a", &array, nullptr, &error));
    assert_cuda(cudaStreamEndCapture(stream, &graph));
    assert_cuda(cudaGraphDestroy(graph));
    assert_ok(gstage_end_step(writer, &error));
    assert_ok(gstage_next_step(reader, nullptr, &error));
    assert_cuda(cudaFree(memory));
}

} // namespace

int main(int argc, char **argv) {
    gstage_error error;
    if (cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess) {
        puts("skipped: there is no GPU");
        return EXIT_SKIPPED;
    }
    gstage_writer_options writing = {};
    gstage_reader_options reading = {};
    writing.timeout = reading.timeout = 30;
    if (gstage_writer_open("gpu", &writing, &writer, &error) ||
        gstage_reader_open("gpu", &reading, &reader, &error)) {
        puts(error.text);
        return EXIT_FAILURE;
    }
    const CMUnitTest tests[] = {
        cmocka_unit_test(every_allocator_works),
        cmocka_unit_test(virtual_memory_works),
        cmocka_unit_test(plain_many_puts_in_one_call_arrive),
        cmocka_unit_test(a_put_is_asynchronous_and_in_stream_order),
        cmocka_unit_test(managed_memory_may_be_changed_at_once),
        cmocka_unit_test(a_wrong_memory_space_does_no_harm),
        cmocka_unit_test(reserved_spans_stay_in_place),
        cmocka_unit_test(spans_without_a_known_stream_wait_for_the_gpu),
        cmocka_unit_test(plain_spans_share_their_flags),
        cmocka_unit_test(plain_holes_are_filled),
        cmocka_unit_test(another_thread_may_capture_a_graph),
        cmocka_unit_test(plain_random_layouts_go_from_gpu_to_gpu),
        cmocka_unit_test(a_capturing_stream_is_refused),
        cmocka_unit_test(reset_of_the_device_is_survived),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    else
        cmocka_set_skip_filter("reset_*");
    const int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    gstage_reader_close(reader);
    return gstage_writer_close(writer, nullptr) || failures;
}
