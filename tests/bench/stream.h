/* The two things that the stream benchmark is built from: a way of staging, and a processor. */
#ifndef BENCH_STREAM_H
#define BENCH_STREAM_H

#include <gstage/types.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every function exits on failure. A step has `variables` arrays, which each of `ranks` writers
 * adds to along axis 0. */
typedef struct workload {
    const char *stream;
    int rank, ranks;
    size_t variables;
    gstage_array array; /* the first of them */
    size_t bytes;       /* of one */
    size_t pitch;       /* from one to the next in the writer's memory */
    size_t offset;      /* of the first element in the writer's memory */
    bool reserves;
    bool batches; /* all variables in one call */
    int readers;
    /* What a reader takes of each variable: */
    uint64_t start[3], count[3];
    double above; /* unless NaN, only the tiles that reach this, into their places */
} workload;

void staging_open_writer(const workload *w);
void staging_write(const workload *w);
void staging_close_writer(void);
void staging_open_reader(const workload *w);
bool staging_read(const workload *w, char *values); /* false at the end */
void staging_close_reader(void);

/* Without CUDA or a GPU, these are not called. */
bool gpu_is_there(void);
void *gpu_upload(const void *data, size_t size);
void gpu_compute(long kernels); /* each takes a fraction of a millisecond */
void gpu_wait(void);
void gpu_copy(void *to, const void *from, size_t size);

/* Into pinned memory that the next call reuses. */
const void *gpu_download(const void *data, size_t size);

#ifdef __cplusplus
}
#endif

#endif
