/* The daemon's claim on its node's files in the contact directory. It keeps a second daemon out,
 * and keeps cleaners of old files away. */
#ifndef DAEMON_CLAIM_H
#define DAEMON_CLAIM_H

#include "common/contact.h"

#include <uv.h>

typedef struct claim claim;

/* GSTAGE_BAD_STATE says that another daemon has the claim. A dead daemon's contact file is removed.
 * `directory` and `directory_fd` must outlive the claim. */
gstage_status claim_take(const contact_directory *directory, int directory_fd, claim **result,
                         gstage_error *error);

/* Renews the times of the node's files for as long as the loop runs. */
void claim_keep_fresh(claim *c, uv_loop_t *loop);

/* Comes after the loop has closed its handles. `c` may be NULL. */
void claim_release(claim *c);

/* Whether a daemon listens on this node's control socket. */
bool claim_is_taken(const contact_directory *directory, int directory_fd);

#endif
