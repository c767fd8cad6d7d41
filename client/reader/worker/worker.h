/* A member of a group of workers: it asks the daemons for a deal, and gets the step's index. */
#ifndef READER_WORKER_WORKER_H
#define READER_WORKER_WORKER_H

#include "client/reader/agreement/step_index.h"
#include "common/wire/work.h"

#include <gstage/worker.h>

typedef struct worker worker;

/* The session has been started, and its question has the pattern as its stream. The worker has to
 * outlive it. */
gstage_status worker_create(session *s, session_state *state, step_index *index,
                            const gstage_worker_options *options, worker **result,
                            gstage_error *error);
void worker_destroy(worker *w); /* safe on NULL */

/* Waits until the daemons know of the worker. */
gstage_status worker_join(worker *w, deadline limit, gstage_error *error);

/* Waits for a step, and fills the catalog and all of `step` but its counts of what that has. */
gstage_status worker_next(worker *w, deadline limit, gstage_step *step, gstage_error *error);
const char *worker_stream(const worker *w);

/* Gives the open step a deal_fate. Its daemon is told now, or else by the next worker_next. */
void worker_settle(worker *w, uint32_t fate, bool tells_now);

/* Returns the open step, and tells the daemons that the worker leaves. */
void worker_leave(worker *w, bool failed);

#endif
