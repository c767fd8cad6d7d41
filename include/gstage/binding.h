/* What a language binding needs beside the writer's calls, since its users cannot be told which
 * stream to use or when to let go of memory: link with -lgstage_writer. */
#ifndef GSTAGE_BINDING_H
#define GSTAGE_BINDING_H

#include <gstage/reader.h>
#include <gstage/writer.h>

/* The stream of an array whose real one is not known. A read first waits for all work on the GPU,
 * and a put waits for its own copy too. */
#define GSTAGE_EVERY_STREAM ((void *)-1)

/* Work that is queued on `later` from now on follows all that is on `earlier` so far. The caller
 * does not wait. A default stream is that of the GPU which holds `data`, or else the current one.
 */
GSTAGE_API gstage_status gstage_stream_order(const void *data, void *earlier, void *later,
                                             gstage_error *error);

/* Waits for the work that is on the stream so far. */
GSTAGE_API gstage_status gstage_stream_wait(const void *data, void *stream, gstage_error *error);

/* The number of the calling thread's current GPU. The process has loaded the GPU's driver. */
GSTAGE_API gstage_status gstage_gpu_current(int *gpu, gstage_error *error);

/* Allocates memory on a GPU, for a binding's own arrays. */
GSTAGE_API gstage_status gstage_gpu_allocate(int gpu, size_t size, void **data,
                                             gstage_error *error);

/* Waits for the work on the GPU, and frees the memory. */
GSTAGE_API void gstage_gpu_free(int gpu, void *data, size_t size);

typedef struct gstage_span_hold gstage_span_hold;

/* As gstage_reserve, but the memory is the caller's until gstage_span_release, even if the step or
 * the writer ends before that. The step gets what the memory holds as it ends. If the hold has not
 * been released by then, that costs the copy of a put. */
GSTAGE_API gstage_status gstage_reserve_held(gstage_writer *writer, const char *name,
                                             const gstage_array *array,
                                             const gstage_placement *placement, void **data,
                                             gstage_span_hold **hold, gstage_error *error);

/* On any thread, at any time. Safe on NULL, which is the hold of an array without elements. */
GSTAGE_API void gstage_span_release(gstage_span_hold *hold);

/* The first half of gstage_writer_close, which can be made again after GSTAGE_TIMEOUT. Without
 * `wait` it only tells the daemon, which stores the ended steps as it finds room. */
GSTAGE_API gstage_status gstage_writer_finish(gstage_writer *writer, bool wait,
                                              gstage_error *error);

/* In libgstage_reader: closes or aborts a reader, whatever became of its last call. */
GSTAGE_API void gstage_reader_leave(gstage_reader *reader, bool failed);

#endif
