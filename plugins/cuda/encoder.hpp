// Runs jobs on one GPU, each in one burst of kernels.
#pragma once

#include "plugins/cuda/driver.hpp"
#include "plugins/shared/framing.hpp"
#include "plugins/shared/pass.hpp"

namespace gstage {

class Encoder {
  public:
    static bool runs_on(int device);

    // For both calls, this encoder's GPU is the calling thread's current one.
    gstage_status encode(gstage_job &job, gstage_error *error);
    void release();

  private:
    gstage_status start(gstage_error *error);
    gstage_status compute(const Pass &pass, double &seconds, gstage_error *error);

    cudaStream_t stream = nullptr;
    cudaEvent_t began = nullptr, ended = nullptr, idle = nullptr;
    PassData *host_data = nullptr, *device_data = nullptr; // the first is pinned
};

} // namespace gstage
