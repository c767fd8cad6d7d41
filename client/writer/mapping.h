/* Host or GPU memory that is mapped into this process. It is reference-counted, because the caller
 * of gstage_reserve_held may keep it for longer than the writer does. */
#ifndef WRITER_MAPPING_H
#define WRITER_MAPPING_H

#include "common/os/gpu.h"

typedef struct mapping mapping;

/* Maps memory on the GPU, or on the host if `gpu->api` is NULL. It takes over `fd`; with an `fd` of
 * -1, the memory is the process's own. */
gstage_status mapping_create(const gpu_access *gpu, int fd, size_t size, mapping **result,
                             gstage_error *error);

/* The same for host memory that may never be used, whose pages come only when it is. */
gstage_status mapping_create_sparse(int fd, size_t size, mapping **result, gstage_error *error);

mapping *mapping_retain(mapping *m);
bool mapping_is_shared(const mapping *m);

/* The last release unmaps the memory. Safe on NULL, and on any thread. */
void mapping_release(mapping *m);

char *mapping_data(const mapping *m);
size_t mapping_size(const mapping *m);

/* Lets the GPU write to this host memory. */
gstage_status mapping_pin(mapping *m, const gpu_access *gpu, gstage_error *error);

/* Makes the memory the application's own. A forked process inherits it, and if `gpu->api` is set,
 * any work on that GPU may be using it from now on. */
void mapping_give_to_caller(mapping *m, const gpu_access *gpu);

/* Waits for the GPU that may be using the memory, if there is one. */
gstage_status mapping_await_idle(const mapping *m, gstage_error *error);

#endif
