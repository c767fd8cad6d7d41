#include "daemon/mailbox.h"

#include "daemon/base.h"

#include <pthread.h>

struct mailbox {
    uv_async_t bell;
    pthread_mutex_t lock; /* for the tasks */
    task_queue tasks;
};

void mailbox_deliver(mailbox *box) {
    task_queue taken = STAILQ_HEAD_INITIALIZER(taken);
    pthread_mutex_lock(&box->lock);
    STAILQ_CONCAT(&taken, &box->tasks);
    pthread_mutex_unlock(&box->lock);
    for (task *work; (work = STAILQ_FIRST(&taken));) {
        STAILQ_REMOVE_HEAD(&taken, link);
        work->run(work);
    }
}

static void on_bell(uv_async_t *bell) {
    mailbox_deliver(bell->data);
}

mailbox *mailbox_create(uv_loop_t *loop) {
    mailbox *box = must_allocate(sizeof *box);
    STAILQ_INIT(&box->tasks);
    pthread_mutex_init(&box->lock, NULL);
    must(!uv_async_init(loop, &box->bell, on_bell));
    box->bell.data = box;
    return box;
}

void mailbox_destroy(mailbox *box) {
    assert(STAILQ_EMPTY(&box->tasks));
    pthread_mutex_destroy(&box->lock);
    free(box);
}

void mailbox_drain(mailbox *box) {
    while (!STAILQ_EMPTY(&box->tasks))
        mailbox_deliver(box);
}

void mailbox_post(mailbox *box, task *work, void (*run)(task *)) {
    work->run = run;
    pthread_mutex_lock(&box->lock);
    STAILQ_INSERT_TAIL(&box->tasks, work, link);
    pthread_mutex_unlock(&box->lock);
    uv_async_send(&box->bell);
}
