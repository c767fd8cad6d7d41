// The kernels of a put: strided copies, batches of dense ones, and their flags.
#pragma once

#include "plugins/cuda/driver.hpp"

extern "C" {
#include "common/os/gpu.h"
}

namespace gstage {

// The copy has been simplified, and is of under 2 GiB.
cudaError_t launch_copy(const strided_copy &copy, cudaStream_t stream);
cudaError_t launch_ranged_copy(const strided_copy &copy, const put_range_request &request,
                               cudaStream_t stream);
cudaError_t launch_copies(const dense_copy *copies, size_t count, cudaStream_t stream);
cudaError_t launch_flags(flag_run flags, cudaStream_t stream);

} // namespace gstage
