/* Waits until the daemons' answers add up to a run, and to a step or an end of it. All members of
 * a group make the same calls. `limit` has the seconds that a call may wait. */
#ifndef READER_AGREEMENT_WAIT_H
#define READER_AGREEMENT_WAIT_H

#include "client/reader/agreement/step_index.h"

/* Waits until a daemon answers, and the others have had their chance. If `set_up` is a failure of
 * this member, all members fail with it. */
gstage_status wait_for_daemons(session *s, session_state *state, deadline limit,
                               const gstage_error *set_up, gstage_error *error);

/* Asks until the daemons agree on a step or an end, after choosing a run if the target has none.
 * With SEEK_NUMBER, only the target's step will do. `error` is not NULL. */
gstage_status wait_for_step(session *s, session_state *state, step_index *index, deadline limit,
                            position target, uint32_t aim, step_agreement *result,
                            gstage_error *error);

#endif
