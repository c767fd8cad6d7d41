/* A writer's connection to one daemon: opening it, listening to it, and waiting on it. */
#include "client/writer/internal.h"

#include <unistd.h>

enum { RETRY_MS = 20, SHARED_WAIT_MS = 5 };

/* Kept for cancelling puts, which cannot wait. */
enum { SPARE_TICKETS = 1024 };

static void lose(connection *c, const char *cause) {
    if (!c->lost.status)
        error_format(&c->lost, GSTAGE_DAEMON_LOST, 0, "%.700s", cause);
}

void connection_check(connection *c, const wire *message) {
    if (!message->failed)
        return;
    /* Half a message must never be sent. */
    lose(c, "a message to or from the daemon was malformed, or memory ran out");
    channel_close(&c->link);
}

bool tickets_are_free(const connection *c) {
    return c->issued + c->unissued - c->progress.released < CONTROL_FLAGS - SPARE_TICKETS;
}

ticket *ticket_issue(connection *c) {
    ticket *next = &c->tickets[++c->issued % CONTROL_FLAGS];
    *next = (ticket){0};
    return next;
}

bool connection_copies_done(connection *c) {
    for (c->copied = max_u64(c->copied, c->progress.released); c->copied < c->issued; c->copied++) {
        const uint32_t *flag = c->tickets[(c->copied + 1) % CONTROL_FLAGS].flag;
        if (flag && __atomic_load_n(flag, __ATOMIC_ACQUIRE) != (uint32_t)(c->copied + 1))
            return false;
    }
    return true;
}

static void receive_progress(connection *c, wire *message) {
    control_progress now = {0};
    wire_control_progress(message, &now);
    wire_require(message, now.released >= c->progress.released && now.released <= c->issued);
    if (message->failed)
        return;
    for (uint64_t number = c->progress.released + 1; number <= now.released; number++) {
        const ticket *done = &c->tickets[number % CONTROL_FLAGS];
        c->attribute_bytes -= done->attribute_bytes;
        if (done->segment)
            arena_release(c, done->segment);
    }
    c->progress = now;
}

static void receive(gstage_writer *w, wire *message) {
    connection *c = w->c;
    uint32_t kind = 0;
    gstage_error told = {0};
    wire_u32(message, &kind, UINT32_MAX);
    if (kind == CONTROL_PROGRESS) {
        receive_progress(c, message);
    } else if (kind == CONTROL_GRANT || kind == CONTROL_RECALL) {
        arena_receive(c, kind, message);
    } else if (kind == CONTROL_BLOCKED) {
        wire_error(message, &c->blocked);
    } else if (kind == CONTROL_STEP_REFUSED) {
        wire_u64(message, &w->refused_step);
        wire_error(message, &w->refusal);
    } else {
        wire_require(message, kind == CONTROL_REJECT);
        wire_error(message, &told);
        if (!message->failed)
            lose(c, told.text);
    }
}

static void receive_all(gstage_writer *w, wire message) {
    while (wire_has_more(&message) && !w->c->lost.status)
        receive(w, &message);
    connection_check(w->c, &message);
}

gstage_status connection_poll(gstage_writer *w, gstage_error *error) {
    connection *c = w->c;
    span frame;
    while (!c->lost.status && channel_receive(&c->link, &frame))
        receive_all(w, wire_reader(frame));
    if (c->link.closed)
        lose(c, "the daemon is gone");
    for (size_t i = 0; i < c->segment_end; i++)
        if (c->segments[i].live && sender_failed(c->arenas[c->segments[i].arena].sender))
            lose(c, "UCX could not carry data to the daemon");
    if (!c->lost.status)
        return GSTAGE_OK;
    w->loss_reported = true;
    uint64_t delivered = c->progress.delivered;
    uint64_t begun = w->ended + (w->state != BETWEEN_STEPS);
    if (delivered >= begun)
        return FAIL(error, GSTAGE_DAEMON_LOST, "%.700s; every step had been delivered",
                    c->lost.text);
    return FAIL(error, GSTAGE_DAEMON_LOST, "%.700s; steps %llu to %llu may not have been delivered",
                c->lost.text, (unsigned long long)delivered, (unsigned long long)begun - 1);
}

gstage_status connection_wait(gstage_writer *w, patience *p, const char *for_what,
                              gstage_error *error) {
    connection *c = w->c;
    if (c->lost.status)
        return connection_poll(w, error);
    bool had_backlog = channel_backlog(&c->link);
    bool sent = channel_flush(&c->link);
    int fd = c->link.fd;
    pthread_mutex_unlock(&w->lock);
    gstage_status status = patience_left(p);
    /* Another thread may take the message that this one is waiting for, so the sleep is short. */
    if (!status && !(had_backlog && sent))
        channel_wait(fd, !sent, clock_wait_ms(p->deadline, SHARED_WAIT_MS));
    pthread_mutex_lock(&w->lock);
    TRY(connection_poll(w, error));
    if (!status)
        return GSTAGE_OK;
    const char *cause = connection_copies_done(c) ? "the daemon is busy, or frozen"
                                                  : "the GPU has not reached an earlier put yet";
    return FAIL(error, status, "%s waiting for %s: %.700s", patience_verb(status), for_what,
                c->blocked.status ? c->blocked.text : cause);
}

static gstage_status greet(gstage_writer *w, connection *c, patience *p, wire *reply,
                           gstage_error *error) {
    const char *node = getenv("GSTAGE_DAEMON");
    bool remote = node && *node && strcmp(node, w->directory.node) != 0;
    control_open *identity = &w->identity;
    TRY(remote ? dial_remote(&w->directory, node, identity->rank, &c->link, identity->secret, error)
               : dial_local(&w->directory, &c->link, error));
    identity->first_step = w->ended;
    identity->pid = (uint64_t)getpid();
    wire message = dial_greeting(&c->link, CONTROL_OPEN);
    wire_control_open(&message, identity);
    if (message.failed)
        return FAIL_MEMORY(error);
    TRY(dial_await(&c->link, CONTROL_WELCOME, p, reply, error));
    wire_u64(reply, &identity->run);
    wire_bool(reply, &c->whole_blocks);
    if (remote)
        return GSTAGE_OK;
    int fd = channel_take_fd(&c->link);
    if (fd < 0)
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "this process is out of descriptors");
    return host_memory_map(&c->flags, fd, CONTROL_FLAG_BYTES, error);
}

gstage_status connection_open(gstage_writer *w, patience *p, gstage_error *error) {
    connection *c = calloc(1, sizeof *c);
    if (!c)
        return FAIL_MEMORY(error);
    c->link.fd = -1;
    c->progress.stored = c->progress.delivered = w->ended;
    gstage_error cause;
    gstage_status status;
    wire reply;
    while ((status = greet(w, c, p, &reply, &cause))) {
        channel_close(&c->link);
        bool is_absent = status == GSTAGE_NOT_FOUND;
        if (is_absent && !(status = patience_left(p))) {
            channel_wait(-1, false, clock_wait_ms(p->deadline, RETRY_MS));
            continue;
        }
        free(c);
        return FAIL(error, status, "%s%s%.900s", is_absent ? patience_verb(status) : "",
                    is_absent ? ": " : "", cause.text);
    }
    connection_close(w->c, p);
    w->c = c;
    w->loss_reported = false;
    w->attributes_unsent = w->attributes.count;
    receive_all(w, reply);
    return GSTAGE_OK;
}

void connection_close(connection *c, patience *p) {
    if (!c)
        return;
    channel_close(&c->link);
    bool in_use = false;
    for (size_t i = 0; i < c->segment_end; i++)
        in_use |= c->segments[i].spans && c->gpu;
    while (!connection_copies_done(c) && !patience_left(p))
        channel_wait(-1, false, 1);
    for (size_t i = 0; i < MAX_ARENAS; i++)
        sender_close(c->arenas[i].sender);
    /* Memory that a GPU may yet write to stays mapped: taking it away would ruin the context. */
    if (!in_use && connection_copies_done(c))
        arena_close(c);
    free(c);
}
