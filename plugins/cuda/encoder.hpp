// Runs jobs on one GPU, and brings their chunks into the store.
#pragma once

#include "plugins/cuda/driver.hpp"
#include "plugins/shared/framing.hpp"
#include "plugins/shared/pass.hpp"
#include "plugins/shared/sharing.hpp"

#include <atomic>
#include <vector>

namespace gstage {

class Encoder {
  public:
    static bool runs_on(int device);

    // For both calls, this encoder's GPU is the calling thread's current one.
    gstage_status encode(gstage_job &job, sharing::PinnedStore &store, gstage_error *error);
    void release();

    size_t scratch_size() const {
        return scratch_bytes;
    }

  private:
    gstage_status start(gstage_error *error);
    gstage_status grow_scratch(const gstage_job &job, gstage_error *error);
    gstage_status compute(const Pass &pass, double &seconds, gstage_error *error);
    gstage_status wait(gstage_error *error);

    cudaStream_t stream = nullptr;
    cudaEvent_t began = nullptr, ended = nullptr, idle = nullptr;
    PassData *host_data = nullptr, *device_data = nullptr; // the first is pinned
    uint8_t *scratch = nullptr;
    std::atomic<size_t> scratch_bytes{0};
};

} // namespace gstage
