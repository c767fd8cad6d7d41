#include "plugins/shared/sharing.hpp"

#include "plugins/cuda/driver.hpp"

#include <unistd.h>

namespace gstage::sharing {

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
    : base(setup.store), total(setup.store_size), regions(total / REGION + 1, State::UNTOUCHED) {}

PinnedStore::~PinnedStore() {
    ahead.clear();
    for (size_t i = 0; i < regions.size(); i++)
        if (regions[i] == State::PINNED)
            cudaHostUnregister(base + i * REGION);
}

// A region that cannot be pinned still works, more slowly.
void PinnedStore::pin(size_t region) {
    uint8_t *start = base + region * REGION;
    const size_t size = lesser(REGION, total - region * REGION);
    // Touch every page without changing it. The driver would fault them in too, but it lets only
    // one thread do so at a time.
    for (size_t at = 0; at < size; at += 4096)
        __atomic_fetch_or(start + at, 0, __ATOMIC_RELAXED);
    if (cudaHostRegister(start, size, cudaHostRegisterPortable) == cudaSuccess)
        regions[region] = State::PINNED;
}

void PinnedStore::claim(size_t first_byte, size_t end_byte, std::vector<size_t> &claimed) {
    for (size_t region = first_byte / REGION; region * REGION < lesser(end_byte, total); region++) {
        if (regions[region] == State::UNTOUCHED)
            claimed.push_back(region);
        regions[region] = greater(regions[region], State::CLAIMED);
    }
}

// The futures wait for their threads when they are destroyed. Without threads nothing is pinned.
std::vector<std::future<void>> PinnedStore::start_pinning(int device,
                                                          const std::vector<size_t> &claimed) {
    std::vector<std::future<void>> helpers;
    for (size_t first = 0; first < lesser<size_t>(claimed.size(), PINNING_THREADS); first++)
        helpers.push_back(
            std::async(std::launch::async | std::launch::deferred, [this, device, claimed, first] {
                cudaSetDevice(device);
                for (size_t i = first; i < claimed.size(); i += PINNING_THREADS)
                    pin(claimed[i]);
            }));
    return helpers;
}

void PinnedStore::prepare(int device, const gstage_tile *tiles, size_t count) {
    const std::lock_guard<std::mutex> guard(lock);
    ahead.clear();
    std::vector<size_t> claimed;
    size_t end = 0;
    size_t bytes = 0;
    for (const gstage_tile *tile = tiles; tile < tiles + count; tile++) {
        if (!tile->chunk_size || tile->chunk < base || tile->chunk >= base + total)
            continue;
        const size_t start = tile->chunk - base;
        claim(start, start + tile->chunk_size, claimed);
        end = greater(end, start + tile->chunk_size);
        bytes += gstage_tile_bytes(tile);
    }
    start_pinning(device, claimed);
    claimed.clear();
    claim(end, end + bytes, claimed); // the store is handed out from the bottom
    ahead = start_pinning(device, claimed);
}

} // namespace gstage::sharing
