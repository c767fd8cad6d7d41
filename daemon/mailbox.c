#include "daemon/mailbox.h"

#include "daemon/base.h"

void mailbox_deliver(mailbox *box) {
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
    mailbox_deliver(bell->data);
}

void mailbox_open(mailbox *box, uv_loop_t *loop) {
    pthread_mutex_init(&box->lock, NULL);
    must(!uv_async_init(loop, &box->bell, on_bell));
    box->bell.data = box;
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
