// Has a function compiled for each width of vector, and the loader choose among the results.
#pragma once

#if !defined(__x86_64__) || defined(__clang__) || defined(__SANITIZE_THREAD__)
#define FOR_EACH_VECTOR_WIDTH
#elif __GNUC__ >= 12
#define FOR_EACH_VECTOR_WIDTH                                                                      \
    __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define FOR_EACH_VECTOR_WIDTH __attribute__((target_clones("avx2", "default")))
#endif
