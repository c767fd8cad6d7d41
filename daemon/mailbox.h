/* How other threads hand results to the loop thread, which owns all of the daemon's state. */
#ifndef DAEMON_MAILBOX_H
#define DAEMON_MAILBOX_H

#include "common/os/pool.h"

#include <uv.h>

typedef struct mailbox mailbox;

mailbox *mailbox_create(uv_loop_t *loop);

/* Comes after the loop has closed its handles. */
void mailbox_destroy(mailbox *box);

/* From any thread: has the loop thread call `run`, in the order of posting. */
void mailbox_post(mailbox *box, task *work, void (*run)(task *));

/* Runs what has been posted so far, for when the loop is not running. */
void mailbox_deliver(mailbox *box);

/* Runs what is posted until nothing is left. Every other thread that posts has stopped. */
void mailbox_drain(mailbox *box);

#endif
