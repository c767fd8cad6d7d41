/* Builds the catalog of the step that has been agreed on from the daemons' answers, and knows which
 * daemons its parts came from. */
#ifndef READER_AGREEMENT_STEP_INDEX_H
#define READER_AGREEMENT_STEP_INDEX_H

#include "client/reader/agreement/session.h"
#include "client/reader/index/catalog.h"

typedef struct step_index step_index;
typedef VECTOR(peer *) peer_list;

/* The session and the catalog must outlive it. Returns NULL if memory ran out. */
step_index *step_index_create(session *s, catalog *c);
void step_index_destroy(step_index *index); /* safe on NULL */

/* Fills the catalog from the daemons that offer this step. All members of the group call it. */
gstage_status step_index_share(step_index *index, const gstage_group *group, position at,
                               gstage_error *error);
void step_index_leave_step(step_index *index);

/* Forgets the attributes and static variables, so that the daemons send them all again. */
void step_index_forget(step_index *index);

/* By a slab's `daemon`. One that no longer has a part in the step is NULL. */
const peer_list *step_index_peers(const step_index *index);

/* Adds a daemon's parts that came in a reference. The caller keeps their bytes, and seals the
 * catalog. */
gstage_status step_index_add(step_index *index, const contact *daemon, span parts,
                             gstage_error *error);

#endif
