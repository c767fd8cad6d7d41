#include "client/writer/internal.h"

#include "common/os/pool.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct shipment {
    parcel label;
    const void *data;
    size_t size;
    const uint32_t *flag;
} shipment;

struct sender {
    task task;
    pool *thread;
    const transport_api *api;
    transport *worker;
    const gpu_api *gpu_api;
    int gpu, bell;
    atomic_bool stopping, failed;
    size_t under_way;
    atomic_size_t queued; /* one thread at a time adds; tickets bound what is outstanding */
    shipment queue[CONTROL_FLAGS];
};

static void finished(void *context, const parcel *label, bool whole) {
    (void)label;
    sender *s = context;
    s->under_way--;
    if (!whole)
        s->failed = true;
}

static bool is_ready(const shipment *next) {
    return !next->flag ||
           __atomic_load_n(next->flag, __ATOMIC_ACQUIRE) == (uint32_t)next->label.ticket;
}

static void ship_all(task *work) {
    sender *s = (sender *)work;
    if (s->gpu >= 0 && s->gpu_api->enter(s->gpu, NULL))
        s->failed = true;
    struct pollfd waits[] = {{s->bell, POLLIN, 0}, {s->api->fd(s->worker), POLLIN, 0}};
    long pause = 0;
    for (size_t sent = 0; !s->stopping;) {
        for (; sent < s->queued && is_ready(&s->queue[sent % CONTROL_FLAGS]); sent++, pause = 0) {
            shipment next = s->queue[sent % CONTROL_FLAGS];
            s->under_way++;
            s->api->send(s->worker, &next.label, next.data, next.size, s->gpu >= 0);
        }
        if (!s->api->progress(s->worker))
            continue;
        pause = (long)min_u64((uint64_t)(pause + pause / 8 + 5000), 1000000);
        bool idle = sent == s->queued && !s->under_way;
        ppoll(waits, LENGTH(waits), idle ? NULL : &(struct timespec){.tv_nsec = pause}, NULL);
        eventfd_t rings;
        if (waits[0].revents)
            eventfd_read(s->bell, &rings);
    }
}

static gstage_status start(sender *s, const control_grant *grant, gstage_error *error) {
    if ((s->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
        return FAIL_ERRNO(error, "cannot make a descriptor");
    transport_setup setup = {
        .network = grant->ucx_network, .gpu = s->gpu >= 0, .context = s, .finished = finished};
    TRY(s->api->open(&setup, &s->worker, error));
    TRY(s->api->connect(s->worker, grant->ucx_address.data, error));
    return pool_create(1, "gstage-ucx", &s->thread, error);
}

gstage_status sender_open(const control_grant *grant, const gpu_api *api, int gpu, sender **result,
                          gstage_error *error) {
    const transport_api *ucx;
    TRY(transport_load(&ucx, error));
    sender *s = calloc(1, sizeof *s);
    if (!s)
        return FAIL_MEMORY(error);
    s->task.run = ship_all;
    s->api = ucx;
    s->gpu_api = api;
    s->gpu = gpu;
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
    eventfd_write(s->bell, 1);
    pool_destroy(s->thread);
    s->api->close(s->worker);
    close(s->bell);
    free(s);
}

void sender_queue(sender *s, const parcel *label, const void *data, size_t size,
                  const uint32_t *flag) {
    s->queue[s->queued % CONTROL_FLAGS] = (shipment){*label, data, size, flag};
    s->queued++;
    eventfd_write(s->bell, 1);
}

bool sender_failed(const sender *s) {
    return s && s->failed;
}
