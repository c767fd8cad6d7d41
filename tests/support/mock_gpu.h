/* What the two halves of the mock GPU share: mock_backend.c in the daemon, and mock_client.c in
 * writers and readers.
 *
 * A mock GPU's memory is host memory, and its addresses have the GPU's number in their high bits.
 * So code that touches it with the CPU crashes, as it would with a real GPU. Only the memory that
 * UCX has to reach has plain addresses. */
#ifndef TESTS_SUPPORT_MOCK_GPU_H
#define TESTS_SUPPORT_MOCK_GPU_H

#include "common/error.h"

#include <stdlib.h>
#include <sys/mman.h>

enum { MOCK_MOST_GPUS = 8, MOCK_TAG_SHIFT = 52 };

/* Unlike assert, it is there in every build. */
#define MOCK_REQUIRE(condition)                                                                    \
    ((condition) ? (void)0 : (fprintf(stderr, "mock GPU: %s is false\n", #condition), abort()))

/* It is -1 for a plain address. */
static inline int mock_gpu_of(const void *address) {
    return (int)((uintptr_t)address >> MOCK_TAG_SHIFT) - 1;
}

static inline void *mock_address_on_gpu(const void *host, int gpu) {
    return (void *)((uintptr_t)host | (uintptr_t)(gpu + 1) << MOCK_TAG_SHIFT);
}

static inline void *mock_address_on_host(const void *address) {
    return (void *)((uintptr_t)address & (((uintptr_t)1 << MOCK_TAG_SHIFT) - 1));
}

static inline void mock_identify(int gpu, uint8_t uuid[16]) {
    memset(uuid, 0, 16);
    uuid[0] = (uint8_t)(gpu + 1);
}

/* With an `fd` of -1, the memory is the process's own, and has a plain address. */
static inline gstage_status mock_map(int gpu, int fd, size_t size, void **data,
                                     gstage_error *error) {
    int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (mapped == MAP_FAILED)
        return FAIL_ERRNO(error, "the mock GPU cannot map an arena");
    *data = fd < 0 ? mapped : mock_address_on_gpu(mapped, gpu);
    return GSTAGE_OK;
}

#endif
