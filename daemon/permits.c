/* Yama lets a process name one other, which may then trace it, as may that one's descendants. The
 * daemon names the nearest common ancestor of the readers that hold a permit: the reader itself if
 * there is one, their launcher if they are ranks, and nobody if there is none.
 *
 * Sharing the store as a file would need no such right. But shared memory seldom gets huge pages,
 * and without them the store fills several times more slowly. */
#include "daemon/permits.h"

#include "common/os/permit.h"
#include "common/wire/channel.h"
#include "daemon/base.h"
#include "daemon/kernel_file.h"

#include <sodium.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { MAX_ANCESTORS = 128, MAX_HOLDERS = 4096 };

typedef struct client {
    uv_poll_t watch;
    permits *owner;
    int fd, pid;
    bool admitted; /* it has sent the secret */
} client;

struct permits {
    uv_poll_t watch;
    int fd;
    const contact *own;
    VECTOR(client *) clients; /* oldest first */
};

/* A process, then its parent, and so on for as far as /proc shows them. */
typedef struct lineage {
    uint64_t pids[MAX_ANCESTORS];
    size_t count;
} lineage;

static lineage lineage_of(int pid) {
    lineage found = {.count = 0};
    for (uint64_t next = (uint64_t)pid; next && found.count < MAX_ANCESTORS;) {
        char directory[32];
        snprintf(directory, sizeof directory, "/proc/%" PRIu64, next);
        found.pids[found.count++] = next;
        if (!kernel_file_numbers(directory, "status", "PPid:", 1, &next))
            break;
    }
    return found;
}

/* Cuts `shared` down to the part that `pid` descends from too, unless that would leave nothing. */
static void lineage_share(lineage *shared, int pid) {
    lineage other = lineage_of(pid);
    for (size_t i = 0; i < shared->count; i++) {
        for (size_t j = 0; j < other.count; j++) {
            if (shared->pids[i] == other.pids[j]) {
                vector_close_gap(shared->pids, &shared->count, 0, i, sizeof *shared->pids);
                return;
            }
        }
    }
    if (!shared->count)
        *shared = other;
}

static void name_tracer(const permits *p) {
    lineage shared = {.count = 0};
    VECTOR_EACH (each, &p->clients)
        if ((*each)->admitted)
            lineage_share(&shared, (*each)->pid);
    /* The nearest may have just died. Its connection then ends, and this is done again. */
    if (!shared.count || prctl(PR_SET_PTRACER, (unsigned long)shared.pids[0], 0, 0, 0))
        prctl(PR_SET_PTRACER, 0, 0, 0, 0);
}

static void free_owner(uv_handle_t *handle) {
    free(handle->data);
}

static void client_close(client *h) {
    uv_close((uv_handle_t *)&h->watch, free_owner);
    close(h->fd);
}

static void on_client(uv_poll_t *watch, int status, int events) {
    (void)status, (void)events;
    client *h = watch->data;
    permits *p = h->owner;
    char secret[sizeof p->own->secret] = "";
    if (recv(h->fd, secret, sizeof secret - 1, 0) > 0 && !h->admitted &&
        !sodium_memcmp(secret, p->own->secret, sizeof secret)) {
        h->admitted = true;
        name_tracer(p);
        send(h->fd, "", 1, MSG_NOSIGNAL);
        return;
    }
    for (size_t i = 0; i < p->clients.count; i++)
        if (p->clients.items[i] == h)
            VECTOR_REMOVE(&p->clients, i, 1);
    if (h->admitted)
        name_tracer(p);
    client_close(h);
}

static void on_listener(uv_poll_t *watch, int status, int events) {
    (void)status, (void)events;
    permits *p = watch->data;
    int fd = accept4(p->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        log_line(LOG_WARNING, "out of descriptors, so new readers on this node will be slower; "
                              "raise `ulimit -n`");
        uv_poll_stop(watch);
        shutdown(p->fd, SHUT_RDWR);
    }
    if (fd < 0)
        return;
    int pid = 0; /* as for a process that this PID namespace does not show */
    if (channel_check_peer(fd, &pid, NULL) || !pid || p->clients.count == MAX_HOLDERS) {
        close(fd);
        return;
    }
    client *h = must_allocate(sizeof *h);
    *h = (client){.owner = p, .fd = fd, .pid = pid};
    must(!uv_poll_init(watch->loop, &h->watch, fd) && VECTOR_PUSH(&p->clients, h));
    h->watch.data = h;
    uv_poll_start(&h->watch, UV_READABLE, on_client);
}

permits *permits_open(const contact *own, uv_loop_t *loop) {
    if (prctl(PR_SET_PTRACER, 0, 0, 0, 0))
        return NULL;
    struct sockaddr_un address = permit_address(own);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof address) || listen(fd, SOMAXCONN)) {
        log_line(LOG_WARNING, "readers on this node may be slower: cannot listen for them: %s",
                 strerror(errno));
        if (fd >= 0)
            close(fd);
        return NULL;
    }
    permits *p = must_allocate(sizeof *p);
    *p = (permits){.fd = fd, .own = own};
    must(!uv_poll_init(loop, &p->watch, fd));
    p->watch.data = p;
    uv_poll_start(&p->watch, UV_READABLE, on_listener);
    return p;
}

void permits_close(permits *p) {
    if (!p)
        return;
    prctl(PR_SET_PTRACER, 0, 0, 0, 0);
    VECTOR_EACH (each, &p->clients)
        client_close(*each);
    free((void *)p->clients.items);
    uv_close((uv_handle_t *)&p->watch, free_owner);
    close(p->fd);
}
