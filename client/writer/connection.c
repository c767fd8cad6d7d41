#include "client/writer/connection.h"

#include "client/writer/connect.h"

enum { RETRY_MS = 20, SHARED_WAIT_MS = 5 };

/* A daemon's first arena on a GPU takes this long to make, which a best-effort writer allows. */
#define GPU_START_SECONDS 3.0

struct connection {
    channel link;
    daemon_status daemon;
    bool are_statics_marked_lost;
    arena_set *arenas;
    send_window *window;
    step_state *step;
    control_open *identity;
};

static double process_start;

__attribute__((constructor)) static void note_process_start(void) {
    process_start = clock_now();
}

connection *connection_create(step_state *step, control_open *identity) {
    connection *c = malloc(sizeof *c);
    if (!c)
        return NULL;
    *c = (connection){.link.fd = -1,
                      .daemon.progress = {.stored = step->ended, .delivered = step->ended},
                      .arenas = arenas_create(&c->link),
                      .window = window_create(),
                      .step = step,
                      .identity = identity};
    if (c->arenas && c->window)
        return c;
    arenas_destroy(c->arenas, true);
    window_destroy(c->window, true);
    free(c);
    return NULL;
}

bool connection_close(connection *c, deadline *d) {
    if (!c)
        return true;
    channel_close(&c->link);
    while (!window_copies_done(c->window) && !deadline_check(d))
        channel_wait(-1, false, 1);
    bool is_idle = !arenas_may_be_filling(c->arenas) && window_copies_done(c->window);
    arenas_destroy(c->arenas, is_idle); /* This comes first, since the senders read the flags. */
    window_destroy(c->window, is_idle);
    free(c);
    return is_idle;
}

const daemon_status *connection_status(const connection *c) {
    return &c->daemon;
}

channel *connection_channel(connection *c) {
    return &c->link;
}

arena_set *connection_arenas(connection *c) {
    return c->arenas;
}

send_window *connection_window(connection *c) {
    return c->window;
}

static void mark_lost(connection *c, const char *cause) {
    if (!c->daemon.lost.status)
        error_format(&c->daemon.lost, GSTAGE_DAEMON_LOST, 0, "%.700s", cause);
}

void connection_check(connection *c, const wire *message) {
    if (!message->failed)
        return;
    /* Half a message must never be sent. */
    mark_lost(c, "a message to or from the daemon was malformed, or memory ran out");
    channel_close(&c->link);
}

void connection_write(connection *c, uint32_t kind) {
    wire message = channel_message(&c->link, kind);
    connection_check(c, &message);
}

static void receive_progress(connection *c, wire *message) {
    control_progress now = {0};
    wire_control_progress(message, &now);
    wire_require(message, !message->failed && window_release(c->window, now.released, c->arenas));
    if (!message->failed)
        c->daemon.progress = now;
}

static void receive_refusal(step_state *step, wire *message) {
    wire_u64(message, &step->refused_step);
    wire_error(message, &step->refusal);
    if (step->best_effort) {
        step->skipped++;
        step->refusal.status = GSTAGE_OK;
    }
    variables_lose_step(step->variables, step->refused_step);
}

/* On the daemon's own node, the descriptor of the flags comes with the welcome. */
static gstage_status receive_welcome(connection *c, wire *message, gstage_error *error) {
    wire_control_welcome(message, &c->daemon.welcome);
    if (c->link.takes_fds) {
        int fd = channel_take_fd(&c->link);
        if (fd < 0)
            return FAIL(error, GSTAGE_SYSTEM_ERROR, "this process is out of descriptors");
        TRY(window_map_flags(c->window, fd, error));
    }
    c->identity->key = c->daemon.welcome.key;
    c->daemon.has_welcomed = true;
    return GSTAGE_OK;
}

static void receive_message(connection *c, wire *message) {
    uint32_t kind = 0;
    gstage_error cause = {0};
    wire_u32(message, &kind, UINT32_MAX);
    if (kind == CONTROL_PROGRESS) {
        receive_progress(c, message);
    } else if (kind == CONTROL_GRANT) {
        arenas_receive_grant(c->arenas, message);
    } else if (kind == CONTROL_RECALL) {
        arenas_receive_recall(c->arenas, message);
    } else if (kind == CONTROL_BLOCKED) {
        wire_error(message, &c->daemon.blocked);
    } else if (kind == CONTROL_DISK) {
        wire_error(message, &c->daemon.disk);
    } else if (kind == CONTROL_STEP_REFUSED) {
        receive_refusal(c->step, message);
    } else if (kind == CONTROL_WELCOME && !c->daemon.has_welcomed) {
        if (receive_welcome(c, message, &cause))
            mark_lost(c, cause.text);
    } else {
        wire_require(message, kind == CONTROL_REJECT);
        wire_error(message, &cause);
        if (!message->failed)
            mark_lost(c, cause.text);
    }
}

static void receive_frame(connection *c, wire frame) {
    while (wire_has_more(&frame) && !c->daemon.lost.status)
        receive_message(c, &frame);
    connection_check(c, &frame);
}

void connection_receive(connection *c) {
    span frame;
    while (!c->daemon.lost.status && channel_receive(&c->link, &frame))
        receive_frame(c, wire_reader(frame));
    if (c->link.closed)
        mark_lost(c, "the daemon is gone");
    if (arenas_sender_failed(c->arenas))
        mark_lost(c, "UCX could not carry data to the daemon");
    if (c->daemon.lost.status && !c->are_statics_marked_lost) {
        variables_lose_all(c->step->variables);
        c->are_statics_marked_lost = true;
    }
}

gstage_status connection_poll(connection *c, gstage_error *error) {
    connection_receive(c);
    if (!c->daemon.lost.status)
        return GSTAGE_OK;
    c->daemon.is_loss_reported = true;
    const step_state *step = c->step;
    unsigned long long delivered = c->daemon.progress.delivered;
    unsigned long long begun = step->ended + (step->phase == IN_STEP || step->phase == ENDING_STEP);
    char steps[100] = "every step had been delivered";
    if (delivered < begun)
        snprintf(steps, sizeof steps, "steps %llu to %llu may not have been delivered", delivered,
                 begun - 1);
    return FAIL(error, GSTAGE_DAEMON_LOST, "%.500s; %s%s", c->daemon.lost.text, steps,
                variables_describe_lost(step->variables).text);
}

/* A best-effort writer waits for its own GPU, and for a daemon while that is taking its data, but
 * never for a reader. So its deadline starts again whenever there is progress. */
static gstage_status check_best_effort_deadline(connection *c, deadline *d,
                                                uint64_t released_before) {
    if (c->daemon.blocked.status)
        return GSTAGE_TIMEOUT;
    if (c->daemon.progress.released != released_before || !window_copies_done(c->window))
        d->at = clock_now() + d->seconds;
    bool awaits_gpu = arenas_awaited(c->arenas) > HOST_ARENA;
    return clock_now() < d->at + (awaits_gpu ? GPU_START_SECONDS : 0) ? GSTAGE_OK : GSTAGE_TIMEOUT;
}

gstage_status connection_wait(connection *c, deadline *d, const char *for_what,
                              gstage_error *error) {
    if (c->daemon.lost.status)
        return connection_poll(c, error);
    step_state *step = c->step;
    bool had_backlog = channel_backlog(&c->link);
    bool sent = channel_flush(&c->link);
    int fd = c->link.fd;
    uint64_t released = c->daemon.progress.released;
    pthread_mutex_unlock(&step->lock);
    gstage_status status = deadline_check(d);
    /* Another thread may take the message that this one is waiting for, so the sleep is short. */
    if ((!status || (step->best_effort && status == GSTAGE_TIMEOUT)) && !(had_backlog && sent))
        channel_wait(fd, !sent, status ? 1 : clock_wait_ms(d->at, SHARED_WAIT_MS));
    pthread_mutex_lock(&step->lock);
    TRY(connection_poll(c, error));
    if (step->best_effort && status != GSTAGE_INTERRUPTED)
        status = check_best_effort_deadline(c, d, released);
    step->gave_up = status;
    if (!status)
        return GSTAGE_OK;
    const char *cause = window_copies_done(c->window)
                            ? "the daemon is busy, or frozen"
                            : "the GPU has not reached an earlier put yet";
    return FAIL(error, status, "%s waiting for %s: %.900s", deadline_verb(status), for_what,
                c->daemon.blocked.status ? c->daemon.blocked.text : cause);
}

gstage_status connection_send_all(connection *c, deadline *d, gstage_error *error) {
    while (!c->daemon.lost.status && !channel_flush(&c->link))
        TRY(connection_wait(c, d, "the daemon to read its socket", error));
    return c->daemon.lost.status || c->link.hung_up ? connection_poll(c, error) : GSTAGE_OK;
}

gstage_status connection_await_window(connection *c, deadline *d, gstage_error *error) {
    while (!window_has_room(c->window, 0))
        TRY(connection_wait(c, d, "the daemon to take earlier puts", error));
    return GSTAGE_OK;
}

static gstage_status enlarge_arena(connection *c, const room_request *request,
                                   gstage_error *error) {
    if (request->is_denied)
        return arena_return_idle(c->arenas, request, error);
    control_ask ask;
    TRY(arena_ask(c->arenas, request, &ask, error));
    wire message = channel_message(&c->link, CONTROL_ASK);
    wire_control_ask(&message, &ask);
    connection_check(c, &message);
    return GSTAGE_OK;
}

gstage_status connection_await_room(connection *c, room_request *request, deadline *d,
                                    allocation *found, gstage_error *error) {
    /* A put that finds room at once makes no system call. */
    if (arena_find(c->arenas, request, false, found) && window_has_room(c->window, 0))
        return GSTAGE_OK;
    TRY(connection_poll(c, error));
    for (;;) {
        bool has_room = arena_find(c->arenas, request, true, found);
        if (has_room && window_has_room(c->window, 0))
            return GSTAGE_OK;
        if (!has_room && arenas_awaited(c->arenas) == NO_ARENA)
            TRY(enlarge_arena(c, request, error));
        TRY(connection_wait(
            c, d,
            request->is_denied && !arena_size(c->arenas, request->arena)
                ? "an arena, as other writers hold all that the daemon's budget allows"
                : "room in the arena",
            error));
        if (c->step->refusal.status && c->step->refused_step == c->step->ended)
            return step_take_refusal(c->step, error);
    }
}

static gstage_status greet(connection *c, const contact_directory *directory, gstage_error *error) {
    const char *node = getenv("GSTAGE_DAEMON");
    bool remote = node && *node && strcmp(node, directory->node) != 0;
    control_open *identity = c->identity;
    TRY(remote ? connect_remote(directory, node, identity->rank, &c->link, identity->secret, error)
               : connect_local(directory, &c->link, error));
    identity->first_step = c->step->ended;
    identity->age_ms = (uint64_t)((clock_now() - process_start) * 1e3);
    wire message = connect_greeting(&c->link, CONTROL_OPEN);
    wire_control_open(&message, identity);
    return message.failed ? FAIL_MEMORY(error) : GSTAGE_OK;
}

gstage_status connection_open(connection *c, const contact_directory *directory, deadline *d,
                              gstage_error *error) {
    gstage_error cause;
    gstage_status status;
    wire reply;
    while ((status = greet(c, directory, &cause)) ||
           (status = connect_await(&c->link, CONTROL_WELCOME, d, &reply, &cause)) ||
           (status = receive_welcome(c, &reply, &cause))) {
        channel_close(&c->link);
        bool is_absent = status == GSTAGE_NOT_FOUND;
        if (!is_absent || (status = deadline_check(d)))
            return FAIL(error, status, "%s%s%.900s", is_absent ? deadline_verb(status) : "",
                        is_absent ? ": " : "", cause.text);
        channel_wait(-1, false, clock_wait_ms(d->at, RETRY_MS));
    }
    receive_frame(c, reply);
    return GSTAGE_OK;
}

bool connection_try_open(connection *c, const contact_directory *directory) {
    gstage_error cause;
    if (greet(c, directory, &cause))
        mark_lost(c, cause.text);
    return !c->daemon.lost.status;
}
