#include "daemon/control.h"

#include "daemon/report.h"

#include <netdb.h>
#include <sodium.h>
#include <sys/queue.h>
#include <sys/syscall.h>
#include <unistd.h>

#define GREETING_SECONDS 10.0

#ifndef SYS_pidfd_open /* the kernel may be newer than the headers */
#define SYS_pidfd_open 434
#endif

typedef enum link_role { ROLE_NEW, ROLE_WRITER, ROLE_HOLDER, ROLE_DONE } link_role;

typedef struct control_link {
    TAILQ_ENTRY(control_link) entry;
    uv_poll_t watch, death_watch;
    int handles; /* how many of those two libuv still has */
    int pid_fd;
    control *owner;
    channel channel;
    link_role role;
    writer *writer;
    holder *holder;
    int pid, events;
    bool remote;
    double opened_at;
} control_link;

typedef struct listener {
    uv_poll_t watch;
    int fd;
    bool remote;
    bool paused; /* until the next tick, for want of descriptors */
    control *owner;
} listener;

struct control {
    daemon_context *daemon;
    listener *local, *network;                     /* or NULL */
    TAILQ_HEAD(control_links, control_link) links; /* the newest comes first */
    size_t link_count;
    bool terminating;
};

static void link_freed(uv_handle_t *handle) {
    control_link *link = handle->data;
    if (--link->handles == 0)
        free(link);
}

/* Ends the link's writer or holder. The link stays until its queued messages are sent. */
static void link_finish(control_link *link) {
    if (link->writer)
        writer_disconnect(link->writer);
    if (link->holder)
        holder_close(link->holder);
    link->holder = NULL;
    link->writer = NULL;
    link->role = ROLE_DONE;
}

static void link_close(control_link *link) {
    link_finish(link);
    TAILQ_REMOVE(&link->owner->links, link, entry);
    link->owner->link_count--;
    uv_close((uv_handle_t *)&link->watch, link_freed);
    channel_close(&link->channel);
    if (link->handles == 1)
        return;
    uv_close((uv_handle_t *)&link->death_watch, link_freed);
    close(link->pid_fd);
}

/* What the writer sent is still read; then the socket ends. */
static void on_death(uv_poll_t *watch, int status, int events) {
    (void)status, (void)events;
    shutdown(((control_link *)watch->data)->channel.fd, SHUT_RD);
    uv_poll_stop(watch);
}

/* A process that the writer has forked may keep the socket open, so the writer's own is watched. */
static void watch_for_death(control_link *link) {
    if (link->remote || (link->pid_fd = (int)syscall(SYS_pidfd_open, link->pid, 0)) < 0)
        return;
    must(!uv_poll_init(link->watch.loop, &link->death_watch, link->pid_fd));
    link->death_watch.data = link;
    link->handles++;
    uv_poll_start(&link->death_watch, UV_READABLE, on_death);
}

static gstage_status open_writer(control_link *link, wire *message, gstage_error *error) {
    daemon_context *d = link->owner->daemon;
    control_open request = {0};
    wire_control_open(message, &request);
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the writer's greeting is malformed");
    if (link->remote && sodium_memcmp(request.secret, d->contact.secret, sizeof request.secret))
        return FAIL(error, GSTAGE_REFUSED, "the secret is not that of this daemon's contact file");
    if (link->owner->terminating)
        return FAIL(error, GSTAGE_NOT_FOUND, "the daemon is shutting down");
    TRY(ingest_open_writer(d->ingest, &link->channel, &request, link->pid, link->remote,
                           &link->writer, error));
    link->role = ROLE_WRITER;
    holders_review_risk(d->holders, request.job);
    watch_for_death(link);
    return GSTAGE_OK;
}

static gstage_status open_holder(control_link *link, wire *message, gstage_error *error) {
    daemon_context *d = link->owner->daemon;
    control_hold request = {0};
    wire_control_hold(message, &request);
    if (message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the greeting is malformed");
    if (link->owner->terminating)
        return FAIL(error, GSTAGE_NOT_FOUND, "the daemon is shutting down");
    TRY(holder_open(d->holders, &link->channel, &request, &link->holder, error));
    link->role = ROLE_HOLDER;
    return GSTAGE_OK;
}

static gstage_status greet(control_link *link, uint32_t version, wire *message,
                           gstage_error *error) {
    uint32_t kind = 0;
    if (version != CONTROL_VERSION)
        return FAIL(error, GSTAGE_REFUSED,
                    "the client library is of another version than the daemon, " GSTAGE_VERSION);
    wire_u32(message, &kind, UINT32_MAX);
    if (kind == CONTROL_OPEN)
        return open_writer(link, message, error);
    if (kind == CONTROL_HOLD && !link->remote)
        return open_holder(link, message, error);
    uint32_t format = 0;
    wire_u32(message, &format, GSTAGE_FORMAT_PROMETHEUS);
    if (kind != CONTROL_REPORT || link->remote || message->failed)
        return FAIL(error, GSTAGE_CORRUPT, "the greeting is malformed");
    char *text = report_make(link->owner->daemon, format);
    control_reply(&link->channel, NULL, (span){text, strlen(text)});
    free(text);
    link_finish(link);
    return GSTAGE_OK;
}

static gstage_status receive(control_link *link, wire *message, gstage_error *error) {
    uint32_t kind = 0;
    wire_u32(message, &kind, UINT32_MAX);
    if (link->role == ROLE_NEW)
        return greet(link, kind, message, error);
    if (link->role == ROLE_WRITER)
        return writer_receive(link->writer, kind, message, error);
    bool interrupted = false;
    wire_bool(message, &interrupted);
    if (kind != CONTROL_RELEASE || message->failed || !holder_release(link->holder, interrupted))
        return FAIL(error, GSTAGE_CORRUPT, "message %u is out of place", kind);
    return GSTAGE_OK;
}

static void reject(control_link *link, gstage_error *cause) {
    log_line(LOG_WARNING, "turned a client away: %s", cause->text);
    wire message = channel_message(&link->channel, CONTROL_REJECT);
    wire_error(&message, cause);
    link_finish(link);
}

static void on_link(uv_poll_t *watch, int status, int events) {
    (void)events;
    control_link *link = watch->data;
    span frame;
    while (link->role != ROLE_DONE && channel_receive(&link->channel, &frame)) {
        gstage_error cause;
        for (wire message = wire_reader(frame); link->role != ROLE_DONE && wire_has_more(&message);)
            if (receive(link, &message, &cause))
                reject(link, &cause);
    }
    bool overlong = link->role == ROLE_NEW &&
                    link->channel.in.count > (link->remote ? 4 * KIB : CHANNEL_MAX_FRAME);
    link->channel.closed |= status < 0 || overlong || channel_backlog(&link->channel) > 64 * MIB;
    if (link->channel.closed)
        link_finish(link);
}

/* False once the link is done with. */
static bool link_flush(control_link *link) {
    if (link->holder && holder_is_answered(link->holder))
        link_finish(link);
    bool sent = channel_flush(&link->channel);
    if (link->channel.closed || (sent && link->role == ROLE_DONE))
        return false;
    int events = (link->role == ROLE_DONE ? 0 : UV_READABLE) | (sent ? 0 : UV_WRITABLE);
    if (events != link->events)
        uv_poll_start(&link->watch, link->events = events, on_link);
    return true;
}

bool control_flush(control *c) {
    size_t before = c->link_count;
    for (control_link *link = TAILQ_FIRST(&c->links), *next; link; link = next) {
        next = TAILQ_NEXT(link, entry);
        if (!link_flush(link))
            link_close(link);
    }
    return c->link_count < before;
}

void control_stop_admitting(control *c) {
    c->terminating = true;
}

static void on_listener(uv_poll_t *watch, int status, int events) {
    (void)status, (void)events;
    listener *l = watch->data;
    control *c = l->owner;
    int fd = accept4(l->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0 && (errno == EMFILE || errno == ENFILE)) {
        log_line(LOG_WARNING, "out of descriptors, so new clients wait; raise `ulimit -n`");
        l->paused = !uv_poll_stop(watch);
    }
    if (fd < 0)
        return;
    control_link *link = must_allocate(sizeof *link);
    *link = (control_link){.handles = 1,
                           .owner = c,
                           .channel = channel_open(fd, false),
                           .remote = l->remote,
                           .opened_at = clock_now()};
    must(!uv_poll_init(watch->loop, &link->watch, fd));
    TAILQ_INSERT_HEAD(&c->links, link, entry);
    c->link_count++;
    link->watch.data = link;
    gstage_error cause;
    if (l->remote)
        channel_tune_tcp(fd);
    else if (channel_check_peer(fd, &link->pid, &cause))
        reject(link, &cause);
    if (c->link_count > MAX_LINKS) {
        error_format(&cause, GSTAGE_TOO_LARGE, 0, "the daemon is at its limit of %d connections",
                     MAX_LINKS);
        reject(link, &cause);
    }
}

static gstage_status listen_on(control *c, listener **result, const void *address, socklen_t size,
                               gstage_error *error) {
    int fd = socket(((const struct sockaddr *)address)->sa_family,
                    SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || bind(fd, address, size) || listen(fd, SOMAXCONN)) {
        gstage_status status = FAIL_ERRNO(error, "cannot listen for writers");
        if (fd >= 0)
            close(fd);
        return status;
    }
    listener *l = *result = must_allocate(sizeof *l);
    l->fd = fd;
    l->owner = c;
    l->watch.data = l;
    must(!uv_poll_init(&c->daemon->loop, &l->watch, fd));
    uv_poll_start(&l->watch, UV_READABLE, on_listener);
    return GSTAGE_OK;
}

static gstage_status listen_on_network(control *c, const char *address, gstage_error *error) {
    struct addrinfo *found;
    if (getaddrinfo(address, "0", &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found))
        return FAIL(error, GSTAGE_INVALID, "%s is not an address", text_quote(address).text);
    gstage_status status = listen_on(c, &c->network, found->ai_addr, found->ai_addrlen, error);
    freeaddrinfo(found);
    TRY(status);
    c->network->remote = true;
    struct sockaddr_in6 bound = {0}; /* both families keep the port in the same place */
    getsockname(c->network->fd, (struct sockaddr *)&bound, &(socklen_t){sizeof bound});
    contact *published = &c->daemon->contact;
    snprintf(published->writers, sizeof published->writers, "%s:%u", address,
             ntohs(bound.sin6_port));
    return GSTAGE_OK;
}

gstage_status control_listen(daemon_context *d, const char *address, control **result,
                             gstage_error *error) {
    control *c = *result = must_allocate(sizeof *c);
    c->daemon = d;
    TAILQ_INIT(&c->links);
    struct sockaddr_un path = contact_socket_address(&d->directory, d->directory_fd);
    unlink(path.sun_path);
    TRY(listen_on(c, &c->local, &path, sizeof path, error));
    return d->settings->remote_writers ? listen_on_network(c, address, error) : GSTAGE_OK;
}

static void listener_resume(listener *l) {
    if (l && l->paused)
        l->paused = uv_poll_start(&l->watch, UV_READABLE, on_listener);
}

bool control_tick(control *c) {
    listener_resume(c->local);
    listener_resume(c->network);
    bool more = false;
    control_link *link;
    TAILQ_FOREACH (link, &c->links, entry) {
        if (link->role != ROLE_NEW)
            continue;
        more = true;
        link->channel.closed |= clock_now() > link->opened_at + GREETING_SECONDS;
    }
    return more;
}

static void listener_free(uv_handle_t *watch) {
    free(watch->data);
}

static void listener_close(listener *l) {
    if (!l)
        return;
    uv_close((uv_handle_t *)&l->watch, listener_free);
    close(l->fd);
}

void control_close(control *c) {
    if (!c)
        return;
    for (control_link *link; (link = TAILQ_LAST(&c->links, control_links));) {
        channel_flush(&link->channel);
        link_close(link);
    }
    listener_close(c->local);
    listener_close(c->network);
    free(c);
}
