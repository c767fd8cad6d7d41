#include "common/simd.h"

simd_level simd_level_in_use;

#ifdef __x86_64__
__attribute__((constructor)) static void choose_level(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2"))
        return;
    /* Every processor with these two has the other parts of AVX-512 that the build asks for. */
    int has_avx512 =
        __builtin_cpu_supports("avx512vbmi2") && __builtin_cpu_supports("avx512bitalg");
    simd_level_in_use = has_avx512 ? SIMD_AVX512 : SIMD_AVX2;
}
#endif
