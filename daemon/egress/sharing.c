#include "daemon/egress/sharing.h"

#include "common/wire/channel.h"
#include "common/wire/sharing.h"
#include "daemon/egress/sessions.h"

#include <fcntl.h>
#include <sodium.h>
#include <unistd.h>

enum { MOST_GPUS = 64 };

typedef struct client {
    uv_poll_t watch;
    LIST_ENTRY(client) entry;
    sharing *owner;
    channel link;
    bool is_admitted; /* it has sent the secret */
    uint8_t gpus[MOST_GPUS][16];
    size_t gpu_count;
} client;

struct sharing {
    uv_poll_t watch;
    const egress_context *context;
    int listener, store_fd;
    LIST_HEAD(, client) clients;
    size_t client_count;
};

static void free_owner(uv_handle_t *handle) {
    free(handle->data);
}

static void client_close(client *c) {
    for (size_t i = 0; i < c->gpu_count; i++)
        shares_count_reader(store_shares(c->owner->context->store), c->gpus[i], -1);
    LIST_REMOVE(c, entry);
    c->owner->client_count--;
    uv_close((uv_handle_t *)&c->watch, free_owner);
    channel_close(&c->link);
}

static wire begin_answer(client *c, uint32_t kind, wire *request) {
    uint64_t serial = 0;
    wire_u64(request, &serial);
    wire answer = channel_message(&c->link, kind);
    wire_u64(&answer, &serial);
    return answer;
}

static bool attach_copy(client *c, int fd) {
    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy >= 0)
        channel_attach(&c->link, copy);
    return copy >= 0;
}

static void serve_open(client *c, wire *request) {
    const egress_context *context = c->owner->context;
    char secret[sizeof context->contact->secret] = "";
    uint64_t version = 0;
    wire answer = begin_answer(c, SHARING_OPEN, request);
    wire_u64(request, &version);
    wire_text(request, secret, sizeof secret);
    c->is_admitted = !request->failed && version == SHARING_VERSION &&
                     !sodium_memcmp(secret, context->contact->secret, sizeof secret) &&
                     attach_copy(c, c->owner->store_fd);
    wire_require(request, c->is_admitted);
    wire_u64(&answer, &(uint64_t){store_heap(context->store)->file_size});
}

static void serve_locate(client *c, wire *request) {
    store *s = c->owner->context->store;
    wire answer = begin_answer(c, SHARING_LOCATE, request);
    for (size_t count = 0; wire_has_more(request); count++) {
        uint64_t id = 0;
        uint64_t number = 0;
        wire_u64(request, &id);
        wire_u64(request, &number);
        wire_require(request, count < SHARING_MOST_LOCATED);
        stored_tile tile = store_find_tile(s, id, number);
        carried_tile place = store_locate(s, &tile);
        wire_carried_tile(&answer, &place);
    }
}

static void serve_arena(client *c, wire *request) {
    uint64_t ticket = 0;
    wire answer = begin_answer(c, SHARING_ARENA, request);
    wire_u64(request, &ticket);
    const shared_arena *found = shares_arena_of(store_shares(c->owner->context->store), ticket);
    shared_arena told = found && attach_copy(c, found->memory.fd) ? *found : (shared_arena){0};
    wire_u64(&answer, &(uint64_t){told.memory.size});
    wire_fixed(&answer, told.uuid, sizeof told.uuid);
}

static void note_gpu(client *c, wire *request) {
    wire_require(request, c->gpu_count < MOST_GPUS);
    if (!request->failed)
        wire_fixed(request, c->gpus[c->gpu_count], sizeof *c->gpus);
    if (!request->failed)
        shares_count_reader(store_shares(c->owner->context->store), c->gpus[c->gpu_count++], 1);
}

/* Returns false if the client is to be dropped. Each frame has one request. */
static bool serve(client *c, wire request) {
    uint32_t kind = 0;
    wire_u32(&request, &kind, SHARING_GPU);
    if (request.failed || c->is_admitted == (kind == SHARING_OPEN))
        return false;
    if (kind == SHARING_OPEN)
        serve_open(c, &request);
    else if (kind == SHARING_LOCATE)
        serve_locate(c, &request);
    else if (kind == SHARING_ARENA)
        serve_arena(c, &request);
    else
        note_gpu(c, &request);
    /* A reader waits for each answer, so the socket always has room for it. */
    return !request.failed && channel_flush(&c->link);
}

static void on_client(uv_poll_t *watch, int status, int events) {
    (void)events;
    client *c = watch->data;
    bool stays = !status;
    for (span frame; stays && channel_receive(&c->link, &frame);)
        stays = serve(c, wire_reader(frame));
    if (!stays || c->link.closed)
        client_close(c);
}

static void on_listener(uv_poll_t *watch, int status, int events) {
    (void)status, (void)events;
    sharing *s = watch->data;
    int fd = accept4(s->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        log_line(LOG_WARNING, "out of descriptors, so new readers on this node will be slower; "
                              "raise `ulimit -n`");
        uv_poll_stop(watch);
        shutdown(s->listener, SHUT_RDWR);
    }
    if (fd < 0)
        return;
    if (channel_check_peer(fd, &(int){0}, NULL) || s->client_count == 2 * (size_t)MAX_SESSIONS) {
        close(fd);
        return;
    }
    client *c = must_allocate(sizeof *c);
    c->owner = s;
    c->link = channel_open(fd, false);
    must(!uv_poll_init(watch->loop, &c->watch, fd));
    c->watch.data = c;
    LIST_INSERT_HEAD(&s->clients, c, entry);
    s->client_count++;
    uv_poll_start(&c->watch, UV_READABLE, on_client);
}

sharing *sharing_open(const egress_context *context, uv_loop_t *loop) {
    contact *own = context->contact;
    int writable = store_heap(context->store)->fd;
    if (writable < 0)
        return NULL;
    /* Opening the file again gives a descriptor through which nobody can map it for writing. */
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", writable);
    int store_fd = open(path, O_RDONLY | O_CLOEXEC);
    snprintf(own->store, sizeof own->store, "%s", own->id);
    struct sockaddr_un address = sharing_address(own);
    int fd = store_fd < 0 ? -1 : socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) || listen(fd, SOMAXCONN)) {
        log_line(LOG_WARNING, "readers on this node will be slower: cannot share the store: %s",
                 strerror(errno));
        if (fd >= 0)
            close(fd);
        if (store_fd >= 0)
            close(store_fd);
        own->store[0] = '\0';
        return NULL;
    }
    sharing *s = must_allocate(sizeof *s);
    *s = (sharing){.context = context, .listener = fd, .store_fd = store_fd};
    must(!uv_poll_init(loop, &s->watch, fd));
    s->watch.data = s;
    uv_poll_start(&s->watch, UV_READABLE, on_listener);
    return s;
}

void sharing_close(sharing *s) {
    if (!s)
        return;
    while (!LIST_EMPTY(&s->clients))
        client_close(LIST_FIRST(&s->clients));
    uv_close((uv_handle_t *)&s->watch, free_owner);
    close(s->listener);
    close(s->store_fd);
}
