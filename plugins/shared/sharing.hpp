// All that a GPU backend needs from its vendor's own API: to know the GPUs, to share memory on them
// with writers, and to pin the store. plugins/cuda/sharing.cpp has it for CUDA and HIP.
#pragma once

#include "plugins/shared/portable.hpp"

#include <future>
#include <gstage/backend.h>
#include <mutex>
#include <vector>

namespace gstage::sharing {

// Lists the GPUs without making a context on any.
gstage_status list_devices(gstage_device *devices, int *count, gstage_error *error);

// These four are entries of gstage_backend_api. They do not use the state.
gstage_status enter(gstage_backend_state *, int device, gstage_error *error);
gstage_status create_arena(gstage_backend_state *, int device, gstage_arena *arena,
                           gstage_error *error);
void destroy_arena(gstage_backend_state *, int device, const gstage_arena *arena);
gstage_status transfer(gstage_backend_state *, int device, const gstage_transfer *transfer,
                       gstage_error *error);

constexpr gstage_backend_api
gpu_backend_table(decltype(gstage_backend_api::open) open,
                  decltype(gstage_backend_api::close) close,
                  decltype(gstage_backend_api::encode) encode,
                  decltype(gstage_backend_api::scratch_size) scratch_size,
                  decltype(gstage_backend_api::leave) leave, bool finds_bounds = false) {
    return {GSTAGE_BACKEND_VERSION, open,          close,       encode,
            create_arena,           destroy_arena, transfer,    enter,
            scratch_size,           leave,         finds_bounds};
}

// Pins the store region by region, just before chunks are copied there. All GPUs share one.
class PinnedStore {
  public:
    explicit PinnedStore(const gstage_backend_setup &setup);
    ~PinnedStore();

    // Pins the regions that hold these tiles' chunks. In the background, it then pins as many bytes
    // beyond them as the tiles have, for the next job.
    void prepare(int device, const gstage_tile *tiles, size_t count);

    // How many of `size` bytes one copy can bring to `to`: it must stay inside a region.
    size_t reach(const uint8_t *to, size_t size) const {
        return lesser(size, REGION - static_cast<size_t>(to - base) % REGION);
    }

  private:
    static constexpr size_t REGION = size_t{32} << 20;
    static constexpr size_t PINNING_THREADS = 12;
    enum class State : char { UNTOUCHED, CLAIMED, PINNED };
    void pin(size_t region);
    void claim(size_t first_byte, size_t end_byte, std::vector<size_t> &claimed);
    std::vector<std::future<void>> start_pinning(int device, const std::vector<size_t> &claimed);

    uint8_t *base;
    size_t total;
    std::mutex lock;
    std::vector<State> regions;
    std::vector<std::future<void>> ahead; // nothing else touches `regions` until these are done
};

} // namespace gstage::sharing
