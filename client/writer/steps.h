/* Beginning and ending steps, and the stream. A best-effort writer skips a step that the daemon
 * cannot take now. Each function is the body of a public call, with the lock held. */
#ifndef WRITER_STEPS_H
#define WRITER_STEPS_H

#include "client/writer/writer.h"

typedef gstage_status steps_call(gstage_writer *w, deadline *d, gstage_error *error);

steps_call steps_begin, steps_end, steps_cancel, steps_flush, steps_flush_to_disk;

/* Each ends the stream: waiting until its steps are stored, not waiting, or as a failed one. */
steps_call steps_finish, steps_finish_at_once, steps_abort;

#endif
