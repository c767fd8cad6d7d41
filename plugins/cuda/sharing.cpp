#include "plugins/shared/sharing.hpp"

#include "plugins/cuda/driver.hpp"

extern "C" {
#include "common/os/shared_memory.h"
#include "common/util.h"
}

#include <memory>
#include <unistd.h>

namespace gstage::sharing {

constexpr int MOST_PINNERS = 8;
constexpr double PAUSE_SECONDS = 0.05; // fetches that come closer together count as one step

static gstage_status describe(int number, gstage_device &device, gstage_error *error) {
    device = {};
    CUuuid uuid;
    size_t memory = 0;
    TRY(check(cuDeviceGetUuid_v2(&uuid, number), "identify a GPU", error));
    TRY(check(cuDeviceGetName(device.name, sizeof device.name, number), "name a GPU", error));
    TRY(check(cuDeviceTotalMem(&memory, number), "size a GPU", error));
    memcpy(device.uuid, uuid.bytes, sizeof device.uuid);
    device.memory = memory;
#ifndef GSTAGE_HIP
    const auto attribute = [&](CUdevice_attribute which) {
        int value = 0;
        cuDeviceGetAttribute(&value, which, number);
        return static_cast<size_t>(value);
    };
    const char *reason = "";
    if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) != CU_COMPUTEMODE_DEFAULT)
        reason = "it is in exclusive-process mode, so using it would lock the simulation out";
    else if (!attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        reason = "its driver cannot share memory between processes";
    snprintf(device.unusable, sizeof device.unusable, "%s", reason);
#endif
    return GSTAGE_OK;
}

gstage_status list_devices(gstage_device *devices, int *count, gstage_error *error) {
    TRY(check(cuInit(0), "start", error));
    TRY(check(cudaGetDeviceCount(count), "list the GPUs", error));
    *count = lesser(*count, GSTAGE_MAX_DEVICES);
    for (int number = 0; number < *count; number++)
        TRY(describe(number, devices[number], error));
    return GSTAGE_OK;
}

gstage_status enter(gstage_backend_state *, int device, gstage_error *error) {
    return check_allocation(cudaSetDevice(device), "make a context", error);
}

gstage_status create_arena(gstage_backend_state *, int device, gstage_arena *arena,
                           gstage_error *error) {
    TRY(enter(nullptr, device, error));
    if (!arena->exported) {
        arena->fd = -1;
        return check_allocation(cudaMalloc(&arena->data, arena->size), "allocate an arena", error);
    }
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemGenericAllocationHandle handle;
    TRY(check_allocation(cuMemCreate(&handle, arena->size, &properties, 0), "allocate an arena",
                         error));
    int fd = -1;
    const CUresult exported =
        cuMemExportToShareableHandle(&fd, handle, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
    if (exported != CUDA_SUCCESS) {
        cuMemRelease(handle);
        return check(exported, "export an arena", error);
    }
    const gstage_status status = map_allocation(handle, device, arena->size, &arena->data, error);
    if (status == GSTAGE_OK)
        arena->fd = fd;
    else
        ::close(fd);
    return status;
}

void destroy_arena(gstage_backend_state *, int device, const gstage_arena *arena) {
    enter(nullptr, device, nullptr);
    if (arena->exported)
        unmap_allocation(arena->data, arena->size);
    else
        cudaFree(arena->data);
}

gstage_status transfer(gstage_backend_state *, int device, const gstage_transfer *transfer,
                       gstage_error *error) {
    TRY(enter(nullptr, device, error));
    const char *doing = "copy between an arena and the host";
    TRY(check(start_transfer(*transfer, CU_STREAM_PER_THREAD), doing, error));
    return check(cuStreamSynchronize(CU_STREAM_PER_THREAD), doing, error);
}

PinnedStore::PinnedStore(const gstage_backend_setup &setup)
    : base(setup.store), total(setup.store_size), pinned(total / REGION + 1) {}

PinnedStore::~PinnedStore() {
    is_closing = true;
    pool_destroy(pinners);
    for (size_t i = 0; i < pinned.size(); i++)
        if (pinned[i].valid() && pinned[i].get())
            cudaHostUnregister(base + i * REGION);
}

// A region that cannot be pinned still works, more slowly.
bool PinnedStore::pin(int device, size_t region) const {
    if (is_closing)
        return false;
    uint8_t *start = base + region * REGION;
    const size_t size = lesser(REGION, total - region * REGION);
    shared_memory_populate(start, size); // the driver would let only one thread do so at a time
    cudaSetDevice(device);
    return cudaHostRegister(start, size, cudaHostRegisterPortable) == cudaSuccess;
}

void PinnedStore::start_pinning(int device, size_t first_byte, size_t end_byte) {
    struct Pinning : task {
        std::packaged_task<bool()> call;
    };
    for (size_t region = first_byte / REGION; region * REGION < lesser(end_byte, total); region++) {
        if (pinned[region].valid())
            continue;
        auto queued = std::make_unique<Pinning>();
        queued->call =
            std::packaged_task<bool()>([this, device, region] { return pin(device, region); });
        queued->run = [](task *own) {
            std::unique_ptr<Pinning>(static_cast<Pinning *>(own))->call();
        };
        pinned[region] = queued->call.get_future();
        pool_submit(pinners, queued.release());
    }
}

// Pins the regions that the transfers go to. That takes several times as long as the copies do, so
// the room for another such step is then pinned in the background. The store is handed out from the
// bottom.
gstage_status PinnedStore::prepare(int device, const gstage_transfer *transfers, size_t count,
                                   gstage_error *error) {
    std::vector<std::shared_future<bool>> needed;
    std::unique_lock<std::mutex> guard(lock);
    if (!pinners)
        TRY(pool_create(lesser(pool_cpu_count(), MOST_PINNERS), "gstage-pin", &pinners, error));
    if (clock_now() > fetched_at + PAUSE_SECONDS)
        step_bytes = 0;
    size_t end = 0;
    for (const gstage_transfer *each = transfers; each < transfers + count; each++) {
        const size_t start = static_cast<uint8_t *>(each->to) - base;
        const size_t size = (greater<size_t>(each->rows, 1) - 1) * each->to_pitch + each->size;
        start_pinning(device, start, start + size);
        needed.insert(needed.end(), &pinned[start / REGION],
                      &pinned[(start + size - 1) / REGION] + 1);
        end = greater(end, start + size);
        step_bytes += size;
    }
    start_pinning(device, end, end + step_bytes + step_bytes / 8);
    guard.unlock();
    for (const std::shared_future<bool> &region : needed)
        region.wait();
    guard.lock();
    fetched_at = clock_now();
    return GSTAGE_OK;
}

// The driver takes a copy only if it stays inside one pinned region.
gstage_status PinnedStore::start_copies(gstage_transfer rest, gstage_error *error) const {
    const auto reach = [&](const void *to) {
        return REGION - static_cast<size_t>(static_cast<const uint8_t *>(to) - base) % REGION;
    };
    const auto skip = [](gstage_transfer &transfer, size_t to, size_t from) {
        transfer.to = static_cast<uint8_t *>(transfer.to) + to;
        transfer.from = static_cast<const uint8_t *>(transfer.from) + from;
    };
    const char *doing = "copy chunks to the host";
    for (rest.rows = greater<size_t>(rest.rows, 1); rest.rows;) {
        gstage_transfer next = rest;
        const size_t room = reach(next.to);
        next.rows = room <= next.size || rest.rows == 1
                        ? 1
                        : lesser(rest.rows, (room - next.size) / next.to_pitch + 1);
        for (size_t left = rest.size; left; left -= next.size) {
            next.size = lesser(left, reach(next.to));
            TRY(check(start_transfer(next, CU_STREAM_PER_THREAD), doing, error));
            skip(next, next.size, next.size);
        }
        skip(rest, next.rows * rest.to_pitch, next.rows * rest.from_pitch);
        rest.rows -= next.rows;
    }
    return GSTAGE_OK;
}

gstage_status PinnedStore::fetch(int device, const gstage_transfer *transfers, size_t count,
                                 gstage_error *error) {
    TRY(enter(nullptr, device, error));
    try {
        TRY(prepare(device, transfers, count, error));
    } catch (const std::bad_alloc &) {
        return FAIL_MEMORY(error);
    }
    CUevent done = nullptr; // waiting for the stream itself would spin
    TRY(check_allocation(cuEventCreate(&done, CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING),
                         "make an event", error));
    gstage_status status = GSTAGE_OK;
    for (size_t i = 0; i < count && status == GSTAGE_OK; i++)
        status = start_copies(transfers[i], error);
    CUresult waited = cuEventRecord(done, CU_STREAM_PER_THREAD);
    if (waited == CUDA_SUCCESS)
        waited = cuEventSynchronize(done);
    cuEventDestroy(done);
    return status == GSTAGE_OK ? check(waited, "copy chunks to the host", error) : status;
}

} // namespace gstage::sharing
