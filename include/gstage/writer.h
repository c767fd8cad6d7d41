/* The simulation's side: link with -lgstage_writer.
 *
 * Puts, gstage_reserve and gstage_put_attribute may be called from several threads at once.
 * No other call may overlap another on the same writer. A call that waits gives up with
 * GSTAGE_TIMEOUT at the writer's deadline and can then be made again. */
#ifndef GSTAGE_WRITER_H
#define GSTAGE_WRITER_H

#include <gstage/types.h>

typedef struct gstage_writer gstage_writer;

/* Zero is the default of every field. */
typedef struct gstage_writer_options {
    const char *directory; /* the contact directory; default: GSTAGE_DIR, else the user's own */
    double timeout;        /* seconds per call; default GSTAGE_DEFAULT_TIMEOUT */
    int rank, size;        /* this process among all that write the stream; default 0 of 1 */
    /* The same on all ranks. Without it, the k-th time that each rank opens the stream is run k. */
    uint64_t run;
    gstage_interrupt interrupt;
    /* With no daemon, a dead one or a full store, steps are skipped and counted. No call fails for
     * such a reason, none waits for a reader, and writing resumes by itself. */
    bool best_effort;
} gstage_writer_options;

/* Where an array belongs. All zero (or NULL) means that it is the whole variable. Blocks may
 * overlap only where the attribute gstage_ghosts or gstage_overlap says so; see docs/blocks.md. A
 * string has no shape or start: it is the whole variable, or joined as one of a list. */
typedef struct gstage_placement {
    const uint64_t *shape; /* of the global array; a rank's later blocks may enlarge it */
    const uint64_t *start; /* of the block in it; NULL is the origin */
    bool joined;           /* no shape: blocks follow each other along axis 0, in rank order */
    bool is_static;        /* part of this and every later step, until this rank puts it again */
    bool local;            /* joined, but each block has a shape of its own */
} gstage_placement;

typedef struct gstage_put_request {
    const char *name;
    gstage_array array;
    gstage_placement placement;
} gstage_put_request;

/* Step counts, which are also the numbers of the first step that has not come so far. */
typedef struct gstage_progress {
    uint64_t ended;     /* by gstage_end_step */
    uint64_t stored;    /* known to be in the daemon's store */
    uint64_t delivered; /* known to be owed to no reader any more */
    uint64_t skipped;   /* a plain count of those that a best-effort writer has given up */
    uint64_t on_disk;   /* known to be on the daemon's disk, or to have no more need of it */
} gstage_progress;

/* Opens a stream for writing, and waits for this node's daemon. `options` may be NULL. */
GSTAGE_API gstage_status gstage_writer_open(const char *stream,
                                            const gstage_writer_options *options,
                                            gstage_writer **writer, gstage_error *error);

/* Opens the next step. After GSTAGE_DAEMON_LOST, this waits for a new daemon and carries on with
 * the same run. Attributes carry over; gstage_lost_static names the static variables to put again.
 */
GSTAGE_API gstage_status gstage_begin_step(gstage_writer *writer, gstage_error *error);

/* Copies the array, and waits only if the daemon has no room.
 *
 * GPU memory is copied asynchronously on `array->stream`, so later work on that stream may
 * overwrite it. Host memory is free for reuse on return. Pinned and managed memory count as GPU
 * memory where `array->memory` says so; otherwise the call waits for the stream and the copy.
 * A put that fails leaves nothing in the step. `placement` may be NULL. */
GSTAGE_API gstage_status gstage_put(gstage_writer *writer, const char *name,
                                    const gstage_array *array, const gstage_placement *placement,
                                    gstage_error *error);

/* Puts in order, up to the first that fails: the fast way for many small GPU arrays, which share
 * their launches. Unless NULL, `*done` becomes the number that are in the step. */
GSTAGE_API gstage_status gstage_put_many(gstage_writer *writer, const gstage_put_request *requests,
                                         size_t count, size_t *done, gstage_error *error);

/* Puts without the copy: sets `*data` to dense memory for the caller to fill before the step ends.
 * It is on the GPU of `array->stream` if `array->memory` is GSTAGE_MEMORY_GPU, and on the host
 * otherwise. `array->data` and `array->strides` must be NULL. The step's end waits for all work on
 * that GPU; or, if the stream is neither NULL nor the per-thread one, follows just that stream's.
 * The memory never moves, and stops being the caller's at gstage_end_step. */
GSTAGE_API gstage_status gstage_reserve(gstage_writer *writer, const char *name,
                                        const gstage_array *array,
                                        const gstage_placement *placement, void **data,
                                        gstage_error *error);

/* Sets an attribute of `variable`, or of the stream if that is NULL, from the open (or else the
 * next) step on. `values` holds `count` elements in host memory, 16 MiB at most. A GSTAGE_STRING
 * is `count` bytes of UTF-8; several strings are separated by NUL bytes. */
GSTAGE_API gstage_status gstage_put_attribute(gstage_writer *writer, const char *variable,
                                              const char *name, gstage_type type,
                                              const void *values, size_t count,
                                              gstage_error *error);

/* Sets an attribute whose values have a shape, with the last axis fastest. `form` may be NULL. */
GSTAGE_API gstage_status gstage_put_shaped_attribute(gstage_writer *writer, const char *variable,
                                                     const char *name, gstage_type type,
                                                     const void *values, size_t count,
                                                     const gstage_form *form, gstage_error *error);

/* Hands the step to the daemon. It never waits for other ranks, and for the GPU only if a reserved
 * span names no stream. */
GSTAGE_API gstage_status gstage_end_step(gstage_writer *writer, gstage_error *error);

/* Ends the open step without delivering it: readers are told that they missed it. Its attributes
 * still apply to later steps, and so do the static variables that it has put whole. */
GSTAGE_API gstage_status gstage_cancel_step(gstage_writer *writer, gstage_error *error);

/* Waits until every ended step is in the daemon's store, where it outlives this process. */
GSTAGE_API gstage_status gstage_flush(gstage_writer *writer, gstage_error *error);

/* Waits until every ended step is on the daemon's disk, where it outlives the daemon and a power
 * cut, unless its readers have finished it. The other ranks on this node have to end those steps
 * too. The deadline starts again with each step. GSTAGE_BAD_STATE if the daemon has no disk. */
GSTAGE_API gstage_status gstage_flush_to_disk(gstage_writer *writer, gstage_error *error);

/* Waits until the GPU has made the copies of all puts so far, after which their arrays can be
 * freed on any stream. With `wait` false, returns GSTAGE_TIMEOUT at once if it has not. */
GSTAGE_API gstage_status gstage_await_copies(gstage_writer *writer, bool wait, gstage_error *error);

/* Returns what the daemon has confirmed. After GSTAGE_DAEMON_LOST, the steps from `delivered` up to
 * `ended` may have been lost with it. */
GSTAGE_API gstage_progress gstage_writer_progress(gstage_writer *writer);

/* Names the static variables that the daemon lacks, since it was restarted or their step was given
 * up. Readers that look one up get an error until it is put again. Returns NULL past the last. The
 * names stay valid until the writer is closed. */
GSTAGE_API const char *gstage_lost_static(gstage_writer *writer, size_t index);

/* Flushes, ends this rank's stream, and frees the writer whatever the status. A step that is
 * still open is discarded, which is reported as GSTAGE_BAD_STATE. Safe on NULL. */
GSTAGE_API gstage_status gstage_writer_close(gstage_writer *writer, gstage_error *error);

/* Closes the writer of a simulation that has failed. After the ended steps, readers get
 * GSTAGE_WRITER_LOST rather than the end of the stream. It never waits for room in the store. */
GSTAGE_API gstage_status gstage_writer_abort(gstage_writer *writer, gstage_error *error);

#endif
