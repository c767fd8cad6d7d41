/* gstage_put_many. Launching a copy and a flag takes longer than a GPU needs to copy a few MiB, so
 * the puts of such arrays share their launches. */
#ifndef WRITER_BATCH_H
#define WRITER_BATCH_H

#include "client/writer/connection.h"

/* Puts in order, up to the first that fails. `*done` becomes the number that are in the step. */
gstage_status batch_put(connection *c, step_state *step, uint32_t rank,
                        const gstage_put_request *requests, size_t count, size_t *done,
                        gstage_error *error);

#endif
