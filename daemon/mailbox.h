/* How other threads hand results to the loop thread, which owns all of the daemon's state. */
#ifndef DAEMON_MAILBOX_H
#define DAEMON_MAILBOX_H

#include "common/os/pool.h"

#include <pthread.h>
#include <uv.h>

typedef struct mailbox {
    uv_async_t bell;
    pthread_mutex_t lock;
    task *oldest, *newest;
} mailbox;

void mailbox_open(mailbox *box, uv_loop_t *loop);

/* From any thread: has the loop thread call `run`, in the order of posting. */
void mailbox_post(mailbox *box, task *work, void (*run)(task *));

void mailbox_deliver(mailbox *box);

#endif
