/* The daemon's lock on its node's files in the contact directory. It keeps a second daemon out,
 * and keeps cleaners of old files away. */
#ifndef DAEMON_LOCK_H
#define DAEMON_LOCK_H

#include "common/os/contact.h"

#include <uv.h>

typedef struct node_lock node_lock;

/* GSTAGE_BAD_STATE says that another daemon has the lock. A dead daemon's contact file is removed.
 * `directory` and `directory_fd` must outlive the lock. */
gstage_status node_lock_take(const contact_directory *directory, int directory_fd,
                             node_lock **result, gstage_error *error);

/* Renews the times of the node's files for as long as the loop runs. */
void node_lock_keep_fresh(node_lock *c, uv_loop_t *loop);

/* Comes after the loop has closed its handles. `c` may be NULL. */
void node_lock_release(node_lock *c);

/* Whether a daemon listens on this node's control socket. */
bool node_lock_is_taken(const contact_directory *directory, int directory_fd);

#endif
