// The CUDA backend's table. A GPU gets a context only when a writer first uses it.
#include "plugins/cuda/encoder.hpp"

#include <new>
#include <unistd.h>

struct gstage_backend_state {
    explicit gstage_backend_state(const gstage_backend_setup &setup) : store(setup) {}

    gstage::PinnedStore store;
    gstage::Encoder encoders[GSTAGE_MAX_DEVICES];
    std::atomic<bool> entered[GSTAGE_MAX_DEVICES] = {};
};

namespace gstage {
namespace {

gstage_status describe(int number, gstage_device &device, gstage_error *error) {
    device = {};
    CUuuid uuid;
    size_t memory = 0;
    TRY(check(cuDeviceGetUuid_v2(&uuid, number), "identify a GPU", error));
    TRY(check(cuDeviceGetName(device.name, sizeof device.name, number), "name a GPU", error));
    TRY(check(cuDeviceTotalMem(&memory, number), "size a GPU", error));
    memcpy(device.uuid, uuid.bytes, sizeof device.uuid);
    device.memory = memory;
    const auto attribute = [&](CUdevice_attribute which) {
        int value = 0;
        cuDeviceGetAttribute(&value, which, number);
        return static_cast<size_t>(value);
    };
    const char *reason = "";
    if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_MODE) != CU_COMPUTEMODE_DEFAULT)
        reason = "it is in exclusive-process mode, so using it would lock the simulation out";
    else if (attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) < 8 ||
             attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) <
                 Encoder::shared_bytes())
        reason = "the encoder needs compute capability 8.0 or later";
    else if (!attribute(CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED))
        reason = "its driver cannot share memory between processes";
    snprintf(device.unusable, sizeof device.unusable, "%s", reason);
    return GSTAGE_OK;
}

gstage_status open(const gstage_backend_setup *setup, gstage_backend_state **state,
                   gstage_device *devices, int *device_count, gstage_error *error) {
    int count = 0;
    TRY(check(cuInit(0), "start", error));
    TRY(check(cudaGetDeviceCount(&count), "list the GPUs", error));
    count = lesser(count, GSTAGE_MAX_DEVICES);
    for (int number = 0; number < count; number++)
        TRY(describe(number, devices[number], error));
    try {
        *state = new gstage_backend_state(*setup);
    } catch (const std::bad_alloc &) {
        return FAIL_MEMORY(error);
    }
    *device_count = count;
    return GSTAGE_OK;
}

gstage_status enter(gstage_backend_state *state, int device, gstage_error *error) {
    TRY(check(cudaSetDevice(device), "make a context", error));
    state->entered[device] = true;
    return GSTAGE_OK;
}

void close(gstage_backend_state *state) {
    for (int device = 0; device < GSTAGE_MAX_DEVICES; device++)
        if (state->entered[device] && enter(state, device, nullptr) == GSTAGE_OK)
            state->encoders[device].release();
    delete state;
}

gstage_status encode(gstage_backend_state *state, gstage_job *job, gstage_error *error) {
    TRY(enter(state, job->device, error));
    try {
        return state->encoders[job->device].encode(*job, state->store, error);
    } catch (const std::bad_alloc &) {
        return FAIL_MEMORY(error);
    }
}

gstage_status create_arena(gstage_backend_state *state, int device, gstage_arena *arena,
                           gstage_error *error) {
    TRY(enter(state, device, error));
    if (!arena->exported) {
        arena->fd = -1;
        return check(cudaMalloc(&arena->data, arena->size), "allocate an arena", error);
    }
    CUmemAllocationProp properties = {};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = device;
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemGenericAllocationHandle handle;
    TRY(check(cuMemCreate(&handle, arena->size, &properties, 0), "allocate an arena", error));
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

void destroy_arena(gstage_backend_state *state, int device, const gstage_arena *arena) {
    enter(state, device, nullptr);
    if (arena->exported)
        unmap_allocation(arena->data, arena->size);
    else
        cudaFree(arena->data);
}

size_t scratch_size(gstage_backend_state *state, int device) {
    return state->encoders[device].scratch_size();
}

} // namespace
} // namespace gstage

GSTAGE_API const gstage_backend_api gstage_backend = {
    GSTAGE_BACKEND_VERSION, gstage::open,          gstage::close, gstage::encode,
    gstage::create_arena,   gstage::destroy_arena, gstage::enter, gstage::scratch_size};
