/* How the client libraries use the application's GPUs: through a plugin, which is loaded only
 * once the application itself has loaded the driver. GPUs are numbered as the application sees
 * them, and every call leaves the thread's current context as it was. */
#ifndef COMMON_OS_GPU_H
#define COMMON_OS_GPU_H

#include "common/array/copy.h"
#include "common/wire/put_ranges.h"

#include <gstage/binding.h>

#define GPU_API_VERSION 3

/* cudaStreamPerThread, which is another stream in each thread. */
#define GPU_THREAD_STREAM ((void *)2)

typedef enum residence {
    RESIDES_ON_HOST,
    RESIDES_ON_BOTH, /* pinned or managed */
    RESIDES_ON_GPU,
} residence;

enum { GPU_BATCH = 128 };

typedef struct dense_copy {
    char *to; /* aligned to 16 bytes */
    const char *from;
    size_t size;
} dense_copy;

/* Flags to raise. Each of the `count` numbers from `first` on is written to
 * ring[number % ring_size], which is pinned memory. */
typedef struct flag_run {
    uint32_t *ring;
    uint32_t ring_size, first, count;
} flag_run;

typedef struct gpu_api {
    uint32_t version;
    /* Finds where memory resides. For RESIDES_ON_GPU it also sets `*gpu`. */
    residence (*locate)(const void *data, int *gpu);
    /* Sets `*gpu` to the GPU of a stream. For a default stream it keeps `*gpu`, or takes the
     * current GPU if that is negative. It returns GSTAGE_BAD_STATE if using the stream would ruin
     * the capture of another. */
    gstage_status (*choose)(void *stream, int *gpu, gstage_error *error);
    gstage_status (*identify)(int gpu, uint8_t uuid[16], gstage_error *error);
    /* Maps the daemon's arena. With an `fd` of -1, it allocates memory of the process's own. */
    gstage_status (*map)(int gpu, int fd, size_t size, void **data, gstage_error *error);
    void (*unmap)(int gpu, bool imported, void *data, size_t size);
    /* Lets every GPU reach this host memory at the same address. It does nothing if the memory is
     * pinned already. A reset of the device undoes it. */
    gstage_status (*pin)(int gpu, void *data, size_t size, gstage_error *error);
    void (*unpin)(int gpu, void *data);
    /* These three are queued on the stream. The copy has been simplified, and counts are from 1 to
     * GPU_BATCH. Where no kernel can run they use plain copies, and `copy` may then wait. */
    gstage_status (*copy)(int gpu, void *stream, const strided_copy *copy, gstage_error *error);
    gstage_status (*copy_many)(int gpu, void *stream, const dense_copy *copies, size_t count,
                               gstage_error *error);
    gstage_status (*signal)(int gpu, void *stream, const flag_run *flags, gstage_error *error);
    /* What is queued on `later` from now on follows all that is on `earlier` so far. */
    gstage_status (*order)(int earlier_gpu, void *earlier, int later_gpu, void *later,
                           gstage_error *error);
    /* For GSTAGE_EVERY_STREAM it waits for the whole GPU. To the other calls, that is the calling
     * thread's own stream. */
    gstage_status (*wait)(int gpu, void *stream, gstage_error *error);
    /* Gives the calling thread, which is the library's own, a context on the GPU. */
    gstage_status (*enter)(int gpu, gstage_error *error);
    /* Queues a copy to dense memory that also finds its ranges. It returns false, and queues
     * nothing, if that would be slower than `copy`, or cannot be done. */
    bool (*copy_with_ranges)(int gpu, void *stream, const strided_copy *copy,
                             const put_range_request *request);
} gpu_api;

/* Fails unless the process has loaded a driver, and the plugin for that loads. */
gstage_status gpu_find_plugin(const gpu_api **api, gstage_error *error);

/* How to reach a caller's array. */
typedef struct gpu_access {
    const gpu_api *api; /* NULL: the CPU reaches the array, and its stream has been waited for */
    int gpu;
    bool must_wait; /* the CPU, or any stream, may touch the array as soon as the call returns */
} gpu_access;

/* Finds where an array with at least one element lives. It goes by the pointer rather than by the
 * declared memory space. */
gstage_status gpu_examine(const char *name, const gstage_array *array, gpu_access *access,
                          gstage_error *error);

/* Does the same for an array that is about to be overwritten, and waits for its stream. */
gstage_status gpu_examine_destination(const char *name, const gstage_array *array,
                                      gpu_access *access, gstage_error *error);

/* Finds the GPU of a stream. For a default stream, that is the GPU which holds `data`, or else the
 * current one. `data` may be NULL. */
gstage_status gpu_for_stream(const void *data, void *stream, gpu_access *access,
                             gstage_error *error);

#endif
