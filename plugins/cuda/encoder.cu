#include "plugins/cuda/encoder.hpp"

#include "plugins/cuda/kernels.cuh"

#include <algorithm>
#include <future>
#include <numeric>

namespace gstage {

PinnedStore::PinnedStore(const gstage_backend_setup &setup)
    : base(setup.store), total(setup.store_size), regions(total / REGION + 1, State::UNTOUCHED) {}

PinnedStore::~PinnedStore() {
    for (size_t i = 0; i < regions.size(); i++)
        if (regions[i] == State::PINNED)
            cudaHostUnregister(base + i * REGION);
}

// A region that cannot be pinned still works, more slowly.
void PinnedStore::pin(size_t region) {
    uint8_t *start = base + region * REGION;
    const size_t size = lesser(REGION, total - region * REGION);
    // The driver would fault the pages in too, but for one thread at a time. Their contents stay.
    for (size_t at = 0; at < size; at += 4096)
        __atomic_fetch_or(start + at, 0, __ATOMIC_RELAXED);
    if (cudaHostRegister(start, size, cudaHostRegisterPortable) == cudaSuccess)
        regions[region] = State::PINNED;
}

void PinnedStore::prepare(int device, const gstage_tile *tiles, size_t count) {
    const std::lock_guard<std::mutex> guard(lock);
    std::vector<size_t> claimed;
    for (const gstage_tile *tile = tiles; tile < tiles + count; tile++) {
        for (const uint8_t *end : {tile->chunk, tile->chunk + tile->chunk_size - 1}) {
            const size_t region = (end - base) / REGION;
            if (regions[region] == State::UNTOUCHED)
                claimed.push_back(region);
            regions[region] = greater(regions[region], State::CLAIMED);
        }
    }
    std::atomic<size_t> next{0};
    const auto work = [&] {
        cudaSetDevice(device);
        for (size_t i; (i = next++) < claimed.size();)
            pin(claimed[i]);
    };
    std::vector<std::future<void>> helpers;
    while (helpers.size() < lesser<size_t>(claimed.size(), PINNING_THREADS))
        helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
    for (std::future<void> &helper : helpers)
        helper.wait();
}

gstage_status PinnedStore::fetch(uint8_t *to, const void *from, size_t size, cudaStream_t stream,
                                 gstage_error *error) {
    for (size_t done = 0; done < size;) {
        const size_t offset = to + done - base;
        const size_t start = offset / REGION * REGION;
        const size_t piece = lesser(size - done, start + REGION - offset);
        TRY(check(cudaMemcpyAsync(to + done, static_cast<const char *>(from) + done, piece,
                                  cudaMemcpyDeviceToHost, stream),
                  "copy chunks to the host", error));
        done += piece;
    }
    return GSTAGE_OK;
}

size_t Encoder::shared_bytes() {
    return std::max({sizeof(Workspace<4>), sizeof(Workspace<8>), sizeof(Workspace<16>)});
}

gstage_status Encoder::start(gstage_error *error) {
    TRY(check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "make a stream", error));
    TRY(check(cudaEventCreate(&began), "make an event", error));
    TRY(check(cudaEventCreate(&ended), "make an event", error));
    TRY(check(cudaEventCreateWithFlags(&idle, cudaEventBlockingSync | cudaEventDisableTiming),
              "make an event", error));
    TRY(check(cudaMallocHost(&orders, sizeof *orders), "pin host memory", error));
    memset(static_cast<void *>(orders), 0, sizeof *orders);
    orders->tables = make_sequence_tables();
    return check(cudaMalloc(&device_orders, sizeof *orders), "allocate GPU memory", error);
}

void Encoder::release() {
    if (!stream)
        return;
    cudaFree(scratch);
    cudaFree(device_orders);
    cudaFreeHost(orders);
    for (cudaEvent_t event : {began, ended, idle})
        if (event)
            cudaEventDestroy(event);
    cudaStreamDestroy(stream);
    stream = nullptr;
    began = ended = idle = nullptr;
    orders = device_orders = nullptr;
    scratch = nullptr;
    scratch_bytes = 0;
}

// Scratch for the whole job lets its kernels run in one burst; with less, it takes several rounds.
gstage_status Encoder::grow_scratch(const gstage_job &job, gstage_error *error) {
    size_t needed = 0;
    for (size_t i = 0; i < job.tile_count; i++)
        needed += scratch_needed(job.tiles[i]);
    const size_t grains = (needed + needed / 8 + GSTAGE_ARENA_GRAIN - 1) / GSTAGE_ARENA_GRAIN;
    const size_t limit = greater<size_t>(job.scratch_limit, GSTAGE_ARENA_GRAIN);
    if (lesser(needed, limit) <= scratch_bytes)
        return GSTAGE_OK;
    cudaFree(scratch);
    scratch = nullptr;
    scratch_bytes = 0;
    size_t size = lesser(grains * GSTAGE_ARENA_GRAIN, limit);
    cudaError_t result;
    while ((result = cudaMalloc(&scratch, size)) != cudaSuccess && size / 2 >= GSTAGE_ARENA_GRAIN)
        size /= 2;
    scratch_bytes = result == cudaSuccess ? size : 0;
    return check(result, "allocate GPU memory for encoding", error);
}

gstage_status Encoder::wait(gstage_error *error) {
    TRY(check(cudaEventRecord(idle, stream), "record an event", error));
    return check(cudaEventSynchronize(idle), "encode", error);
}

gstage_status Encoder::compute(const gstage_tile *tiles, size_t count, gstage_error *error) {
    const auto kind = [&](uint32_t i) { return tiles[i].type * 16 + tiles[i].codec; };
    std::vector<uint32_t> by_kind(count);
    std::iota(by_kind.begin(), by_kind.end(), 0);
    std::stable_sort(by_kind.begin(), by_kind.end(),
                     [&](uint32_t a, uint32_t b) { return kind(a) < kind(b); });
    slots.resize(count);
    std::vector<TileGroup> groups;
    uint8_t *free_scratch = scratch;
    for (uint32_t slot = 0; slot < count; slot++) {
        const gstage_tile &tile = tiles[by_kind[slot]];
        slots[by_kind[slot]] = slot;
        prepare_task(tile, free_scratch, orders->tasks[slot], orders->results[slot]);
        free_scratch += scratch_needed(tile);
        if (!slot || kind(by_kind[slot]) != kind(by_kind[slot - 1]))
            groups.push_back({tile.type, tile.codec, device_orders->tasks + slot,
                              device_orders->results + slot, 0, 0});
        groups.back().count++;
        groups.back().most_elements =
            greater(groups.back().most_elements, orders->tasks[slot].elements);
    }

    cudaError_t result = cudaSuccess;
    const auto queue = [&](cudaError_t next) { result = result == cudaSuccess ? next : result; };
    const size_t result_bytes = count * sizeof(TileResult);
    queue(cudaMemcpyAsync(device_orders, orders, offsetof(Orders, results) + result_bytes,
                          cudaMemcpyHostToDevice, stream));
    queue(cudaMemcpyAsync(device_orders->tasks, orders->tasks, count * sizeof(TileTask),
                          cudaMemcpyHostToDevice, stream));
    queue(cudaEventRecord(began, stream));
    const auto launch = [&](auto kernel, dim3 grid, int threads, size_t shared, auto... arguments) {
        void *pointers[] = {&arguments...};
        if (shared)
            queue(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       static_cast<int>(shared)));
        queue(cudaLaunchKernel(kernel, grid, dim3(threads), pointers, shared, stream));
    };
    for (const TileGroup &group : groups)
        launch_group(group, &device_orders->tables, launch);
    queue(cudaEventRecord(ended, stream));
    queue(cudaMemcpyAsync(orders->results, device_orders->results, result_bytes,
                          cudaMemcpyDeviceToHost, stream));
    TRY(wait(error));
    return check(result, "start the encoder", error);
}

gstage_status Encoder::encode(gstage_job &job, PinnedStore &store, gstage_error *error) {
    if (!device_orders) {
        release();
        TRY(start(error));
    }
    TRY(grow_scratch(job, error));
    job.device_seconds = 0;
    for (size_t done = 0, count = 0; done < job.tile_count; done += count) {
        gstage_tile *tiles = job.tiles + done;
        size_t used = 0;
        for (count = 0; count < lesser(job.tile_count - done, MAX_ROUND); count++)
            if ((used += scratch_needed(tiles[count])) > scratch_bytes)
                break;
        TRY(compute(tiles, count, error));
        std::vector<const void *> bodies(count);
        for (size_t i = 0; i < count; i++)
            bodies[i] =
                finish_tile(orders->tasks[slots[i]], orders->results[slots[i]], tiles[i], job.sink);
        store.prepare(job.device, tiles, count);
        gstage_status status = GSTAGE_OK;
        for (size_t i = 0; i < count && status == GSTAGE_OK; i++)
            status = store.fetch(tiles[i].chunk + sizeof(chunk_header), bodies[i],
                                 tiles[i].chunk_size - sizeof(chunk_header), stream, error);
        TRY(wait(error));
        TRY(status);
        float milliseconds = 0;
        cudaEventElapsedTime(&milliseconds, began, ended);
        job.device_seconds += milliseconds / 1e3;
    }
    return GSTAGE_OK;
}

} // namespace gstage
