/* Where a writer's or a reader's arrays live, and what works on them: the CPU or the GPU. */
#ifndef BENCH_PROCESSOR_H
#define BENCH_PROCESSOR_H

#ifdef __cplusplus
extern "C" {
#endif

#include "tests/bench/stream/window.h"

/* Every function ends the program if it fails. Memory is never freed. */
typedef struct processor {
    gstage_memory memory;

    /* The memory has been touched, and is full of WINDOW_POISON. */
    char *(*allocate)(size_t size);

    /* Returns host memory that copies to and from this processor are fastest with. */
    char *(*allocate_staging)(size_t size);

    /* Returns the same values in this processor's memory. */
    const char *(*share)(const char *values, size_t size);

    /* Queues a copy. Either side may be on the host. */
    void (*copy)(void *to, const void *from, size_t size);

    void (*fill)(const window *w);

    /* Returns the index of the first window with a wrong value, or else `count`. It leaves the
     * arrays poisoned again. */
    size_t (*check)(const window *windows, size_t count);

    /* Each queues one of a simulation's kernels, which takes a fraction of a millisecond. The first
     * is bound by arithmetic, and the second by the memory's bandwidth. */
    void (*compute)(void);
    void (*sweep)(void);

    void (*wait)(void);
} processor;

extern const processor processor_cpu;

/* Only a build with CUDA has this. Returns NULL if there is no GPU. */
const processor *processor_find_gpu(void);

#ifdef __cplusplus
}
#endif

#endif
