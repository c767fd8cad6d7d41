// Strided copies on the GPU.
#pragma once

extern "C" {
#include "common/copy.h"
}

#include <cuda_runtime.h>

namespace gstage {

// The copy has been simplified, and is of under 2 GiB.
cudaError_t launch_copy(const strided_copy &copy, cudaStream_t stream);

} // namespace gstage
