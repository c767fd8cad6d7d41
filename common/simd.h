/* The inner loops, which gain from the processor's newer instructions.
 *
 * Each file in common/simd/ is compiled for the build's own target, which has SSE2 on x86-64 and
 * NEON on AArch64. On x86-64 it is compiled twice more: for AVX2 with BMI2, and for AVX-512 with
 * VBMI2. The file defines SIMD_NAME(f), and callers choose among the results with SIMD_BEST(f). */
#ifndef COMMON_SIMD_H
#define COMMON_SIMD_H

#define ALWAYS_INLINE static inline __attribute__((always_inline))

typedef enum simd_level { SIMD_BASELINE, SIMD_AVX2, SIMD_AVX512 } simd_level;

/* The build sets this for the further compilations. */
#ifndef SIMD_SUFFIX
#define SIMD_SUFFIX baseline
#endif
#define SIMD_JOIN(name, suffix) name##_##suffix
#define SIMD_EXPAND(name, suffix) SIMD_JOIN(name, suffix)
#define SIMD_NAME(name) SIMD_EXPAND(name, SIMD_SUFFIX)

/* Declares every compilation of a function that has the type `name##_function`. */
#define SIMD_DECLARE(name) name##_function name##_baseline, name##_avx2, name##_avx512

/* The best level that the processor has. Tests lower it, while no other thread decodes. */
extern simd_level simd_level_in_use;

#ifdef __x86_64__
#define SIMD_BEST(name)                                                                            \
    (simd_level_in_use == SIMD_AVX512 ? name##_avx512                                              \
     : simd_level_in_use == SIMD_AVX2 ? name##_avx2                                                \
                                      : name##_baseline)
#else
#define SIMD_BEST(name) name##_baseline
#endif

#endif
