/* The collectives of a group of readers, which a lone reader does by itself. Each member asks a
 * share of the daemons, and the members then exchange what they heard. They are processes of one
 * program on like machines, so structures are sent as they are. */
#ifndef READER_AGREEMENT_GROUP_H
#define READER_AGREEMENT_GROUP_H

#include "client/reader/agreement/session.h"

typedef VECTOR(daemon_report) report_list;

typedef enum lateness { ON_TIME, PAST_DEADLINE, PAST_GRACE } lateness;

/* Joins every member's bytes in the order of their ranks. Takes over those of `mine`. */
gstage_status group_gather(const gstage_group *group, buffer *mine, buffer *all,
                           gstage_error *error);
gstage_status group_barrier(const gstage_group *group, gstage_error *error);

/* All members get the first failure that any has in `own`, or else GSTAGE_OK. */
gstage_status group_share_failure(const gstage_group *group, const gstage_error *own,
                                  gstage_error *error);

/* Gathers every member's reports of its daemons. If any member's `status` is a failure, whose text
 * is in `error`, all members get the first such. `*late` becomes that of the latest member. */
gstage_status group_exchange_reports(const session *s, const session_state *state,
                                     gstage_status status, lateness *late, report_list *all,
                                     gstage_error *error);

#endif
