// All that a GPU backend needs from its vendor's own API: to know the GPUs, to share memory on them
// with writers, and to pin the store. plugins/cuda/sharing.cpp has it for CUDA and HIP.
#pragma once

#include "plugins/shared/portable.hpp"

extern "C" {
#include "common/os/pool.h"
}

#include <atomic>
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

// Completes a table that has what is particular to a backend.
constexpr gstage_backend_api with_arenas(gstage_backend_api table) {
    table.version = GSTAGE_BACKEND_VERSION;
    table.create_arena = create_arena;
    table.destroy_arena = destroy_arena;
    table.transfer = transfer;
    table.enter = enter;
    return table;
}

// Brings chunks into the store, which it pins region by region just before. All GPUs share one.
class PinnedStore {
  public:
    explicit PinnedStore(const gstage_backend_setup &setup);
    ~PinnedStore();

    // As gstage_backend_api has it.
    gstage_status fetch(int device, const gstage_transfer *transfers, size_t count,
                        gstage_error *error);

  private:
    static constexpr size_t REGION = size_t{32} << 20;
    bool pin(int device, size_t region) const;
    void start_pinning(int device, size_t first_byte, size_t end_byte);
    gstage_status prepare(int device, const gstage_transfer *transfers, size_t count,
                          gstage_error *error);
    gstage_status start_copies(gstage_transfer rest, gstage_error *error) const;

    uint8_t *base;
    size_t total;
    pool *pinners = nullptr;
    std::atomic<bool> is_closing{false};
    std::mutex lock;                              // for what follows
    std::vector<std::shared_future<bool>> pinned; // for each region whose pinning has begun
    double fetched_at = 0;
    size_t step_bytes = 0; // fetched since the last pause
};

} // namespace gstage::sharing
