/* A reader's place in a recording: its run, and the step that comes next. It looks at the journals
 * once for each call, and never waits. */
#ifndef READER_RECORDING_CURSOR_H
#define READER_RECORDING_CURSOR_H

#include "client/reader/recording/run_steps.h"

#include <gstage/reader.h>

typedef struct cursor cursor;

typedef struct cursor_setup {
    const char *directory, *stream;
    uint64_t run; /* the first to be read, or 0 */
    bool latest;
    bool viewer; /* it begins with the newest run, as one in mode `latest` does */
    uint64_t every;
} cursor_setup;

/* Sets `*result` even if it fails. */
gstage_status cursor_open(const cursor_setup *setup, cursor **result, gstage_error *error);
void cursor_destroy(cursor *c); /* safe on NULL */

const survey *cursor_survey(const cursor *c);

/* Finds a step by number, or with NO_STEP the next, and describes it or the run's end. `*run` is
 * valid until the next call. GSTAGE_TIMEOUT says what there is to wait for. */
gstage_status cursor_find(cursor *c, uint64_t number, const matched_run **run, gstage_step *step,
                          gstage_error *error);

/* Moves past the next step, which cursor_find has just given. One that is damaged counts as missed.
 */
void cursor_advance(cursor *c, uint64_t number, bool is_damaged);

#endif
