#include "daemon/ingest/receiver.h"

#include "common/os/transport.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct receiver {
    task task;
    pool *thread;
    const transport_api *api;
    transport *worker;
    const engine *target;
    _Atomic uint32_t *flags;
    span address;
    int bell;
    atomic_bool stopping;
    atomic_long expected; /* slabs that the writer has announced, less those that have come */
    pthread_mutex_t lock; /* for what follows */
    gstage_arena places[MAX_SEGMENTS];
    size_t arriving[MAX_SEGMENTS];
    size_t all_arriving;
};

/* Returns where an incoming slab is to go, or NULL if its label is outside every segment. */
static void *begin_arrival(void *context, const parcel *label, size_t size, bool *on_gpu) {
    receiver *r = context;
    if (label->segment >= MAX_SEGMENTS)
        return NULL;
    char *found = NULL;
    pthread_mutex_lock(&r->lock);
    const gstage_arena *memory = &r->places[label->segment];
    if (memory->data && size <= memory->size && label->offset <= memory->size - size) {
        found = (char *)memory->data + label->offset;
        r->arriving[label->segment]++;
        r->all_arriving++;
    }
    pthread_mutex_unlock(&r->lock);
    *on_gpu = engine_is_gpu(r->target);
    return found;
}

static void end_arrival(void *context, const parcel *label, bool whole) {
    receiver *r = context;
    pthread_mutex_lock(&r->lock);
    r->arriving[label->segment]--;
    r->all_arriving--;
    pthread_mutex_unlock(&r->lock);
    r->expected--;
    if (whole)
        r->flags[label->sequence % CONTROL_FLAGS] = (uint32_t)label->sequence;
}

static void receive(task *work) {
    receiver *r = (receiver *)work;
    engine_enter(r->target, NULL);
    struct pollfd waits[] = {{r->api->fd(r->worker), POLLIN, 0}, {r->bell, POLLIN, 0}};
    for (eventfd_t rings; !r->stopping; eventfd_read(r->bell, &rings))
        if (r->api->progress(r->worker))
            poll(waits, LENGTH(waits), r->expected > 0 || r->all_arriving ? 1 : -1);
}

gstage_status receiver_open(const writer_context *writer, const engine *target, receiver **result,
                            gstage_error *error) {
    const transport_api *api;
    TRY(transport_load(&api, error));
    TRY(engine_enter(target, error));
    receiver *r = must_allocate(sizeof *r);
    *r = (receiver){.task.run = receive, .api = api, .target = target, .flags = writer->flags};
    pthread_mutex_init(&r->lock, NULL);
    r->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    transport_setup setup = {.network = writer->remote,
                             .devices = writer->remote ? writer->shared->ucx_devices : NULL,
                             .gpu = engine_is_gpu(target),
                             .context = r,
                             .place = begin_arrival,
                             .finished = end_arrival};
    gstage_status status = r->bell < 0 ? FAIL_ERRNO(error, "cannot make a descriptor")
                                       : api->open(&setup, &r->worker, error);
    if (!status)
        status = pool_create(1, "gstage-ucx", &r->thread, error);
    if (status) {
        receiver_close(r);
        return status;
    }
    r->address.data = api->address(r->worker, &r->address.size);
    pool_submit(r->thread, &r->task);
    *result = r;
    return GSTAGE_OK;
}

void receiver_close(receiver *r) {
    if (!r)
        return;
    r->stopping = true;
    eventfd_write(r->bell, 1);
    pool_destroy(r->thread);
    engine_enter(r->target, NULL);
    r->api->close(r->worker);
    close(r->bell);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

span receiver_address(const receiver *r) {
    return r->address;
}

bool receiver_place(receiver *r, uint32_t number, const gstage_arena *memory) {
    pthread_mutex_lock(&r->lock);
    bool idle = !r->arriving[number];
    if (idle)
        r->places[number] = memory ? *memory : (gstage_arena){0};
    pthread_mutex_unlock(&r->lock);
    return idle;
}

/* UCX cannot wake a peer in another network namespace, so the thread polls while it expects slabs.
 */
void receiver_expect(receiver *r) {
    if (r->expected++ == 0)
        eventfd_write(r->bell, 1);
}
