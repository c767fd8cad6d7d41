/* A vector of bytes that is as wide as the compilation allows. Most operations work within each of
 * its parts of 16 bytes, because those are the ones that processors have. */
#ifndef COMMON_SIMD_VECTOR_H
#define COMMON_SIMD_VECTOR_H

#include "common/simd.h"

#include <stdint.h>
#include <string.h>

enum { PART_BYTES = 16 };

/* EACH_BYTE lists f(i, argument) for each byte i of a vector. */
#define FOUR_BYTES(f, i, n) f((i), n), f((i) + 1, n), f((i) + 2, n), f((i) + 3, n)
#define PART(f, i, n)                                                                              \
    FOUR_BYTES(f, i, n), FOUR_BYTES(f, (i) + 4, n), FOUR_BYTES(f, (i) + 8, n),                     \
        FOUR_BYTES(f, (i) + 12, n)
#if defined(__AVX512VBMI2__)
#define VECTOR_BYTES 64
#define EACH_BYTE(f, n) PART(f, 0, n), PART(f, 16, n), PART(f, 32, n), PART(f, 48, n)
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define EACH_BYTE(f, n) PART(f, 0, n), PART(f, 16, n)
#else
#define VECTOR_BYTES 16
#define EACH_BYTE(f, n) PART(f, 0, n)
#endif

typedef uint8_t byte_vector __attribute__((vector_size(VECTOR_BYTES)));

/* Byte i of the result is byte f(i, n) of `a` followed by `b`. `n` is a constant expression. */
#ifdef __clang__
#define VECTOR_PICK(a, b, f, n) __builtin_shufflevector(a, b, EACH_BYTE(f, n))
#else
#define VECTOR_PICK(a, b, f, n) __builtin_shuffle(a, b, (byte_vector){EACH_BYTE(f, n)})
#endif

ALWAYS_INLINE byte_vector vector_load(const void *from) {
    byte_vector result;
    memcpy(&result, from, sizeof result);
    return result;
}

ALWAYS_INLINE void vector_store(void *to, byte_vector value) {
    memcpy(to, &value, sizeof value);
}

#endif
