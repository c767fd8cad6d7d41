// CMake would give a .cu file to the CUDA compiler.
#include "plugins/cuda/gather.cu" // NOLINT(bugprone-suspicious-include)
