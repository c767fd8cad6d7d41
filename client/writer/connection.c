/* A writer's connection to one daemon: opening it, listening to it, and waiting on it. */
#include "client/writer/internal.h"

#include <unistd.h>

enum { RETRY_MS = 20, SHARED_WAIT_MS = 5 };

/* Kept for cancelling puts, which cannot wait. */
enum { SPARE_TICKETS = 1024 };

/* A daemon's first arena on a GPU takes this long to make, which a best-effort writer allows. */
#define GPU_START_SECONDS 3.0

/* A best-effort writer spends no more than one part in this many on looking for a daemon. */
enum { ATTEMPT_SPACING = 100 };

static double process_start;

__attribute__((constructor)) static void note_process_start(void) {
    process_start = clock_now();
}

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

gstage_status take_refusal(gstage_writer *w, gstage_error *error) {
    gstage_status status = w->refusal.status;
    if (status && error)
        *error = w->refusal;
    w->refusal.status = GSTAGE_OK;
    return status;
}

/* A writer on the daemon's node gets the flags with it. */
static gstage_status receive_welcome(gstage_writer *w, connection *c, wire *message,
                                     gstage_error *error) {
    wire_control_welcome(message, &c->welcome);
    if (c->link.takes_fds) {
        int fd = channel_take_fd(&c->link);
        if (fd < 0)
            return FAIL(error, GSTAGE_SYSTEM_ERROR, "this process is out of descriptors");
        TRY(host_memory_map(&c->flags, fd, CONTROL_FLAG_BYTES, error));
    }
    w->identity.key = c->welcome.key;
    c->welcomed = true;
    return GSTAGE_OK;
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
        w->skipped += w->identity.best_effort;
        w->refusal.status = w->identity.best_effort ? GSTAGE_OK : w->refusal.status;
        variables_lose_step(&w->variables, w->refused_step);
    } else if (kind == CONTROL_WELCOME && !c->welcomed) {
        if (receive_welcome(w, c, message, &told))
            lose(c, told.text);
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
    if (!c->is_mourned)
        variables_lose_all(&w->variables);
    c->is_mourned = true;
    unsigned long long delivered = c->progress.delivered;
    unsigned long long begun = w->ended + (w->state == IN_STEP || w->state == ENDING_STEP);
    char steps[100] = "every step had been delivered";
    if (delivered < begun)
        snprintf(steps, sizeof steps, "steps %llu to %llu may not have been delivered", delivered,
                 begun - 1);
    return FAIL(error, GSTAGE_DAEMON_LOST, "%.500s; %s%s", c->lost.text, steps,
                variables_describe_lost(&w->variables).text);
}

/* A best-effort writer waits for its own GPU, and for a daemon while that is taking its data, but
 * never for a reader. */
static gstage_status best_effort_left(connection *c, deadline *p, uint64_t released_before) {
    if (c->blocked.status)
        return GSTAGE_TIMEOUT;
    if (c->progress.released != released_before || !connection_copies_done(c))
        p->at = clock_now() + p->seconds;
    bool awaits_gpu = c->asking - 1 > HOST_ARENA;
    return clock_now() < p->at + (awaits_gpu ? GPU_START_SECONDS : 0) ? GSTAGE_OK : GSTAGE_TIMEOUT;
}

gstage_status connection_wait(gstage_writer *w, deadline *p, const char *for_what,
                              gstage_error *error) {
    connection *c = w->c;
    if (c->lost.status)
        return connection_poll(w, error);
    bool had_backlog = channel_backlog(&c->link);
    bool sent = channel_flush(&c->link);
    int fd = c->link.fd;
    uint64_t released = c->progress.released;
    bool best_effort = w->identity.best_effort;
    pthread_mutex_unlock(&w->lock);
    gstage_status status = deadline_check(p);
    /* Another thread may take the message that this one is waiting for, so the sleep is short. */
    if ((!status || (best_effort && status == GSTAGE_TIMEOUT)) && !(had_backlog && sent))
        channel_wait(fd, !sent, status ? 1 : clock_wait_ms(p->at, SHARED_WAIT_MS));
    pthread_mutex_lock(&w->lock);
    TRY(connection_poll(w, error));
    if (best_effort && status != GSTAGE_INTERRUPTED)
        status = best_effort_left(c, p, released);
    w->gave_up = status;
    if (!status)
        return GSTAGE_OK;
    const char *cause = connection_copies_done(c) ? "the daemon is busy, or frozen"
                                                  : "the GPU has not reached an earlier put yet";
    return FAIL(error, status, "%s waiting for %s: %.900s", deadline_verb(status), for_what,
                c->blocked.status ? c->blocked.text : cause);
}

static gstage_status greet(gstage_writer *w, connection *c, gstage_error *error) {
    const char *node = getenv("GSTAGE_DAEMON");
    bool remote = node && *node && strcmp(node, w->directory.node) != 0;
    control_open *identity = &w->identity;
    TRY(remote ? dial_remote(&w->directory, node, identity->rank, &c->link, identity->secret, error)
               : dial_local(&w->directory, &c->link, error));
    identity->first_step = w->ended;
    identity->age_ms = (uint64_t)((clock_now() - process_start) * 1e3);
    wire message = dial_greeting(&c->link, CONTROL_OPEN);
    wire_control_open(&message, identity);
    return message.failed ? FAIL_MEMORY(error) : GSTAGE_OK;
}

static connection *connection_create(const gstage_writer *w) {
    connection *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->link.fd = -1;
    c->told_steps = c->progress.stored = c->progress.delivered = w->ended;
    return c;
}

static void replace_connection(gstage_writer *w, connection *c, deadline *p) {
    if (w->c && w->identity.best_effort) /* What the old daemon never stored is given up too. */
        w->skipped += w->c->progress.dropped + w->c->told_steps -
                      min_u64(w->c->told_steps, max_u64(w->c->progress.stored, w->c->skipped_to));
    connection_close(w->c, p);
    w->c = c;
    w->loss_reported = false;
    w->step_slabs = w->spans.count = 0;
    w->attributes_unsent = w->attributes.count;
    variables_reconnect(&w->variables);
}

gstage_status connection_open(gstage_writer *w, deadline *p, gstage_error *error) {
    connection *c = connection_create(w);
    if (!c)
        return FAIL_MEMORY(error);
    gstage_error cause;
    gstage_status status;
    wire reply;
    while ((status = greet(w, c, &cause)) ||
           (status = dial_await(&c->link, CONTROL_WELCOME, p, &reply, &cause)) ||
           (status = receive_welcome(w, c, &reply, &cause))) {
        channel_close(&c->link);
        bool is_absent = status == GSTAGE_NOT_FOUND;
        if (is_absent && !(status = deadline_check(p))) {
            channel_wait(-1, false, clock_wait_ms(p->at, RETRY_MS));
            continue;
        }
        free(c);
        return FAIL(error, status, "%s%s%.900s", is_absent ? deadline_verb(status) : "",
                    is_absent ? ": " : "", cause.text);
    }
    replace_connection(w, c, p);
    receive_all(w, reply);
    return GSTAGE_OK;
}

gstage_status connection_try(gstage_writer *w, gstage_error *error) {
    double began = clock_now();
    if (w->c && began < w->next_attempt)
        return GSTAGE_OK;
    connection *c = connection_create(w);
    if (!c)
        return FAIL_MEMORY(error);
    gstage_error cause;
    gstage_status status = greet(w, c, &cause);
    if (status)
        lose(c, cause.text);
    double spent = clock_now() - began;
    deadline p = deadline_start(w->deadline);
    if (status && w->c)
        free(c);
    else
        replace_connection(w, c, &p);
    while (!status && !c->welcomed && !connection_wait(w, &p, "the daemon", NULL))
        continue;
    /* A daemon that turns the writer away is not asked again at every step. */
    w->next_attempt = clock_now() + (!status && c->lost.status ? 1 : ATTEMPT_SPACING * spent);
    return GSTAGE_OK;
}

void connection_close(connection *c, deadline *p) {
    if (!c)
        return;
    channel_close(&c->link);
    bool in_use = false;
    for (size_t i = 0; i < c->segment_end; i++)
        in_use |= c->segments[i].spans && c->gpu;
    while (!connection_copies_done(c) && !deadline_check(p))
        channel_wait(-1, false, 1);
    for (size_t i = 0; i < MAX_ARENAS; i++)
        sender_close(c->arenas[i].sender);
    /* Memory that a GPU may yet write to stays mapped: taking it away would ruin the context. */
    if (!in_use && connection_copies_done(c))
        arena_close(c);
    free(c);
}
