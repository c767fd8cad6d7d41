#include "daemon/mailbox.h"

#include "daemon/base.h"

#include <pthread.h>

struct mailbox {
    uv_async_t bell;
    pthread_mutex_t lock; /* for the tasks */
    task *oldest, *newest;
};

static void deliver(mailbox *box) {
    pthread_mutex_lock(&box->lock);
    task *work = box->oldest;
    box->oldest = NULL;
    pthread_mutex_unlock(&box->lock);
    while (work) {
        task *next = work->next;
        work->run(work);
        work = next;
    }
}

static void on_bell(uv_async_t *bell) {
    deliver(bell->data);
}

mailbox *mailbox_create(uv_loop_t *loop) {
    mailbox *box = must_allocate(sizeof *box);
    pthread_mutex_init(&box->lock, NULL);
    must(!uv_async_init(loop, &box->bell, on_bell));
    box->bell.data = box;
    return box;
}

void mailbox_destroy(mailbox *box) {
    assert(!box->oldest);
    pthread_mutex_destroy(&box->lock);
    free(box);
}

void mailbox_drain(mailbox *box) {
    while (box->oldest)
        deliver(box);
}

void mailbox_post(mailbox *box, task *work, void (*run)(task *)) {
    work->run = run;
    work->next = NULL;
    pthread_mutex_lock(&box->lock);
    *(box->oldest ? &box->newest->next : &box->oldest) = work;
    box->newest = work;
    pthread_mutex_unlock(&box->lock);
    uv_async_send(&box->bell);
}
