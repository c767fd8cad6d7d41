#include "client/writer/sender.h"

#include "common/error.h"
#include "common/os/pool.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct queued_slab {
    parcel label;
    const void *data;
    size_t size;
    const uint32_t *flag;
} queued_slab;

struct sender {
    task task;
    pool *thread;
    const transport_api *api;
    transport *worker;
    gpu_access gpu;
    int wakeup_fd;
    atomic_bool stopping, failed;
    size_t in_flight;
    atomic_size_t queued; /* The send window keeps the queue from overflowing. */
    queued_slab queue[CONTROL_FLAGS];
};

static void finished(void *context, const parcel *label, bool whole) {
    (void)label;
    sender *s = context;
    s->in_flight--;
    if (!whole)
        s->failed = true;
}

static bool is_ready(const queued_slab *next) {
    return !next->flag ||
           __atomic_load_n(next->flag, __ATOMIC_ACQUIRE) == (uint32_t)next->label.sequence;
}

static void send_until_stopped(task *work) {
    sender *s = (sender *)work;
    if (s->gpu.api && s->gpu.api->enter(s->gpu.gpu, NULL))
        s->failed = true;
    struct pollfd waits[] = {{s->wakeup_fd, POLLIN, 0}, {s->api->fd(s->worker), POLLIN, 0}};
    long pause = 0;
    for (size_t sent = 0; !s->stopping;) {
        for (; sent < s->queued && is_ready(&s->queue[sent % CONTROL_FLAGS]); sent++, pause = 0) {
            queued_slab next = s->queue[sent % CONTROL_FLAGS];
            s->in_flight++;
            s->api->send(s->worker, &next.label, next.data, next.size, s->gpu.api != NULL);
        }
        if (!s->api->progress(s->worker))
            continue;
        /* Nothing wakes the thread when a GPU raises a flag, so it polls, ever more slowly. */
        pause = (long)min_u64((uint64_t)(pause + pause / 8 + 5000), 1000000);
        bool idle = sent == s->queued && !s->in_flight;
        ppoll(waits, LENGTH(waits), idle ? NULL : &(struct timespec){.tv_nsec = pause}, NULL);
        eventfd_t wakeups;
        if (waits[0].revents)
            eventfd_read(s->wakeup_fd, &wakeups);
    }
}

static gstage_status start(sender *s, const control_grant *grant, gstage_error *error) {
    if ((s->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return FAIL_ERRNO(error, "cannot make a descriptor");
    transport_setup setup = {.network = grant->ucx_network,
                             .gpu = s->gpu.api != NULL,
                             .context = s,
                             .finished = finished};
    TRY(s->api->open(&setup, &s->worker, error));
    TRY(s->api->connect(s->worker, grant->ucx_address.data, error));
    return pool_create(1, "gstage-ucx", &s->thread, error);
}

gstage_status sender_open(const control_grant *grant, const gpu_access *gpu, sender **result,
                          gstage_error *error) {
    const transport_api *ucx;
    TRY(transport_load(&ucx, error));
    sender *s = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(error);
    s->task.run = send_until_stopped;
    s->api = ucx;
    s->gpu = *gpu;
    gstage_status status = start(s, grant, error);
    if (status) {
        sender_close(s);
        return status;
    }
    pool_submit(s->thread, &s->task);
    *result = s;
    return GSTAGE_OK;
}

void sender_close(sender *s) {
    if (!s)
        return;
    s->stopping = true;
    eventfd_write(s->wakeup_fd, 1);
    pool_destroy(s->thread);
    s->api->close(s->worker);
    close(s->wakeup_fd);
    free(s);
}

void sender_queue(sender *s, const parcel *label, const void *data, size_t size,
                  const uint32_t *flag) {
    s->queue[s->queued % CONTROL_FLAGS] = (queued_slab){*label, data, size, flag};
    s->queued++;
    eventfd_write(s->wakeup_fd, 1);
}

bool sender_failed(const sender *s) {
    return s && s->failed;
}
