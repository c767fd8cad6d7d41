// Marks functions that run on the CPU and in kernels alike.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif

#if defined(__CUDACC__) || defined(__HIPCC__)
#define PORTABLE __host__ __device__ __forceinline__
#else
#define PORTABLE __attribute__((always_inline)) inline
#endif

// The one symbol that a plugin exports. It is not const, or hipcc would put it on the GPU too.
#define PLUGIN_TABLE __attribute__((visibility("default")))

namespace gstage {

template <class To, class From>
PORTABLE To bits_as(From from) {
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class T>
PORTABLE constexpr T lesser(T a, T b) {
    return b < a ? b : a;
}

template <class T>
PORTABLE constexpr T greater(T a, T b) {
    return a < b ? b : a;
}

PORTABLE int count_bits(uint64_t value) {
#ifdef __CUDA_ARCH__
    return __popcll(value);
#else
    return __builtin_popcountll(value);
#endif
}

// `value` is above 0.
PORTABLE int floor_log2(uint32_t value) {
#ifdef __CUDA_ARCH__
    return 31 - __clz(static_cast<int>(value));
#else
    return 31 - __builtin_clz(value);
#endif
}

} // namespace gstage
