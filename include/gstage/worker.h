/* Sharing the steps of many streams among a group of workers: link with -lgstage_reader.
 *
 * A worker is a reader whose steps are dealt to it. It takes all of a reader's calls but
 * gstage_seek_step. gstage_next_step and gstage_finish_step finish the open step for the whole
 * group, whereas one that is open when the worker closes or dies goes to another worker.
 *
 * Once the expected streams have ended and all their steps are finished, gstage_next_step returns
 * GSTAGE_END_OF_STREAM, or GSTAGE_WRITER_LOST if some were cut short. `number` is then how many
 * streams have ended, and `missed` counts the steps at their ends that no worker got. A further
 * call waits for as many streams again. */
#ifndef GSTAGE_WORKER_H
#define GSTAGE_WORKER_H

#include <gstage/reader.h>

typedef gstage_reader gstage_worker;

/* Zero is the default of every field. */
typedef struct gstage_worker_options {
    const char *group; /* workers with the same name share the steps; default: the pattern */
    uint64_t expect;   /* how many streams there are going to be; default: there is no end */
    /* A worker that has started before its group's last end comes to that end too, and a later one
     * waits for new streams. It counts as started this many seconds ago; by default with its
     * process, or at the group's last end in that process. */
    double age;
    const char *directory; /* this and the rest are as for a reader */
    double timeout;
    int threads;
    gstage_interrupt interrupt;
} gstage_worker_options;

/* Joins a group that follows every stream whose name matches `pattern`, in which `*`, `?` and `[]`
 * are as in a shell. It waits for a daemon, not for a writer. `options` may be NULL. */
GSTAGE_API gstage_status gstage_worker_open(const char *pattern,
                                            const gstage_worker_options *options,
                                            gstage_worker **worker, gstage_error *error);

/* Returns the name of the stream that the worker's open step is from, or NULL if none is open. */
GSTAGE_API const char *gstage_step_stream(const gstage_worker *worker);

/* Leaves the open step unfinished, so that it is dealt again, perhaps to this worker. */
GSTAGE_API gstage_status gstage_return_step(gstage_worker *worker, gstage_error *error);

#endif
