/* What a gstage_reader holds. Only the files of this directory, which implement gstage/reader.h,
 * include it. They call the four layers, each of which calls only those after it: agreement/,
 * index/, transport/ and decode/. For a recording, recording/ takes the place of the first. shared/
 * has the plain data and the tuning that all may use. */
#ifndef READER_HANDLE_H
#define READER_HANDLE_H

#include "client/reader/agreement/step_index.h"
#include "client/reader/recording/playback.h"
#include "client/reader/worker/worker.h"
#include "common/os/process.h"

#include <unistd.h>

struct gstage_reader {
    int pid;
    deadline deadline;   /* for tiles */
    double step_timeout; /* for steps */
    session_state state;
    session *session; /* this and `index` are NULL for a recording */
    step_index *index;
    playback *playback; /* NULL for daemons */
    worker *worker;     /* NULL unless the steps are dealt to it */
    catalog *catalog;
    decoder *decoder;
    tuning tuning;
    bool in_step, by_number; /* a step is open, and gstage_seek_step has opened it */
    bool has_failed;         /* in its last read or wait */
    gstage_step step;
    uint64_t data_bytes; /* received so far */
};

static inline gstage_status reader_check(const gstage_reader *r, gstage_error *error) {
    if (!r)
        return FAIL(error, GSTAGE_BAD_STATE, "the reader is closed, or was never opened");
    if (r->pid != process_id())
        return FAIL(error, GSTAGE_BAD_STATE, "a reader cannot be used in a forked process");
    return GSTAGE_OK;
}

static inline gstage_status reader_check_step(const gstage_reader *r, gstage_error *error) {
    TRY(reader_check(r, error));
    return r->in_step
               ? GSTAGE_OK
               : FAIL(error, GSTAGE_BAD_STATE, "no step is open; call gstage_next_step first");
}

/* The reader's deadline, with another number of seconds. */
static inline deadline reader_deadline(const gstage_reader *r, double seconds) {
    return (deadline){.seconds = seconds, .interrupt = r->deadline.interrupt};
}

#endif
