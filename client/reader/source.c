/* The daemons: finding them, connecting to them, asking them, and noticing their silence. */
#include "client/reader/internal.h"

/* While a reader waits it looks for new daemons, often at first, and never more than 1/20 of the
 * time: the directory may be large, and on a shared file system. */
#define SCAN_SECONDS 0.05

static const char *endpoint_of(const gstage_reader *r, const contact *daemon) {
    if (daemon->network[0] && (strcmp(daemon->node, r->directory.node) != 0 || !daemon->local[0]))
        return daemon->network;
    return !strcmp(daemon->host, r->directory.host) ? daemon->local : NULL;
}

int source_process(const gstage_reader *r, const source *s) {
    bool is_near = endpoint_of(r, &s->contact) == s->contact.local;
    return is_near && !s->opaque ? (int)strtol(s->contact.pid, NULL, 10) : 0;
}

static void set_option(void *socket, int option, int value) {
    zmq_setsockopt(socket, option, &value, sizeof value);
}

static bool set_text(void *socket, int option, const char *text) {
    return !zmq_setsockopt(socket, option, text, strlen(text));
}

/* Connections take the listed ports in turn. */
static phrase pick_port(const char *endpoints, uint64_t turn) {
    const char *first = strrchr(endpoints, ':');
    first = first ? first + 1 : endpoints;
    uint64_t count = 1;
    for (const char *c = first; *c; c++)
        count += *c == ',';
    const char *port = first;
    for (turn %= count; turn; turn--)
        port += strcspn(port, ",") + 1;
    phrase one;
    snprintf(one.text, sizeof one.text, "%.*s%.*s", (int)(first - endpoints), endpoints,
             (int)strcspn(port, ","), port);
    return one;
}

gstage_status source_connect(gstage_reader *r, const source *s, void **socket,
                             gstage_error *error) {
    const contact *daemon = &s->contact;
    const char *endpoint = endpoint_of(r, daemon);
    if (!endpoint)
        return FAIL(error, GSTAGE_REFUSED,
                    "the daemon of %s listens only there; set listen.interface", daemon->node);
    void *made = zmq_socket(r->context, ZMQ_DEALER);
    if (!made)
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot make a socket: %s", zmq_strerror(errno));
    uint64_t turn = r->connections++;
    uint64_t own_thread = (uint64_t)1 << turn % (uint64_t)reader_lanes(r);
    zmq_setsockopt(made, ZMQ_AFFINITY, &own_thread, sizeof own_thread);
    set_option(made, ZMQ_LINGER, 0);
    set_option(made, ZMQ_RCVHWM, 0); /* credits bound what can come */
    set_option(made, ZMQ_RECONNECT_IVL_MAX, 1000);
    set_option(made, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    /* The daemon drops a connection that falls silent, and its own pings may be stuck behind tiles.
     */
    set_option(made, ZMQ_HEARTBEAT_IVL, 1000);
    set_option(made, ZMQ_HEARTBEAT_TIMEOUT, socket == &s->control ? 30000 : 0);
    if (socket != &s->control)
        set_option(made, ZMQ_RECONNECT_IVL, -1); /* so that lane_is_broken can tell */
    zmq_setsockopt(made, ZMQ_MAXMSGSIZE, &(int64_t){PROTOCOL_MAX_REPLY}, sizeof(int64_t));
    bool is_set = endpoint == daemon->network && daemon->server_key[0]
                      ? set_text(made, ZMQ_CURVE_SERVERKEY, daemon->server_key) &&
                            set_text(made, ZMQ_CURVE_PUBLICKEY, daemon->client_public_key) &&
                            set_text(made, ZMQ_CURVE_SECRETKEY, daemon->client_secret_key)
                      : set_text(made, ZMQ_PLAIN_USERNAME, "reader") &&
                            set_text(made, ZMQ_PLAIN_PASSWORD, daemon->secret);
    if (!is_set || strncmp(endpoint, "tcp://", 6) != 0 ||
        zmq_connect(made, pick_port(endpoint, turn + r->question.session / 2).text)) {
        zmq_close(made);
        return FAIL(error, GSTAGE_INVALID,
                    "the contact file of %s has an unusable address (%s) or key; tcp:// is needed",
                    daemon->node, endpoint);
    }
    *socket = made;
    return GSTAGE_OK;
}

void socket_send(void *socket, buffer *message) {
    while (zmq_send(socket, message->items, message->count, ZMQ_DONTWAIT) < 0 && errno == EINTR)
        continue;
    free(message->items);
    *message = (buffer){0};
}

static void source_ask(gstage_reader *r, source *s) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_SEEK);
    if (r->question.carry > PROTOCOL_USUAL_CARRY && !s->probe.socket) /* while the link is clear */
        source_connect(r, s, &s->probe.socket, NULL);
    r->question.locate = r->question.carry && source_process(r, s);
    wire_seek_request(&message, &r->question);
    socket_send(s->control, &out);
    s->quiet_since = clock_now();
}

gstage_status source_add(gstage_reader *r, const contact *daemon, source **result,
                         gstage_error *error) {
    /* Contact files come in much the same order each time. */
    uint64_t id = contact_id(daemon);
    for (size_t i = 0; i < r->sources.count; i++) {
        size_t at = (r->last_found + i) % r->sources.count;
        if (r->sources.items[at]->id == id) {
            *result = r->sources.items[r->last_found = at];
            return GSTAGE_OK;
        }
    }
    source *s = calloc(1, sizeof *s);
    if (!s || !VECTOR_PUSH(&r->sources, s)) {
        free(s);
        return FAIL_MEMORY(error);
    }
    s->contact = *daemon;
    s->id = id;
    zmq_msg_init(&s->message);
    *result = s;
    return GSTAGE_OK;
}

bool lane_is_broken(const lane *l) {
    int events = ZMQ_POLLOUT;
    if (l->socket)
        zmq_getsockopt(l->socket, ZMQ_EVENTS, &events, &(size_t){sizeof events});
    return !events;
}

void lane_close(lane *l) {
    if (l->socket)
        zmq_close(l->socket);
    *l = (lane){0};
}

void source_close_lanes(source *s) {
    for (lane *l = s->lanes; l < s->lanes + MAX_LANES; l++)
        lane_close(l);
}

static void drop_early(source *s, size_t count) {
    for (size_t i = 0; i < count; i++) {
        zmq_msg_close(s->early.items[i]);
        free(s->early.items[i]);
    }
    VECTOR_REMOVE(&s->early, 0, count);
}

void source_destroy(source *s) {
    drop_early(s, s->early.count);
    free((void *)s->early.items);
    source_close_lanes(s);
    lane_close(&s->probe);
    if (s->control)
        zmq_close(s->control);
    zmq_msg_close(&s->message);
    free(s);
}

static gstage_status take_up(gstage_reader *r, const contact *daemon, gstage_error *error) {
    if (contact_id(daemon) % (uint64_t)r->group.size != (uint64_t)r->group.rank)
        return GSTAGE_OK;
    if (!endpoint_of(r, daemon)) {
        memcpy(r->unreachable, daemon->node, sizeof r->unreachable);
        return GSTAGE_OK;
    }
    source *s;
    TRY(source_add(r, daemon, &s, error));
    s->listed = true;
    if (s->control)
        return GSTAGE_OK;
    TRY(source_connect(r, s, &s->control, error));
    source_ask(r, s);
    return GSTAGE_OK;
}

gstage_status sources_scan(gstage_reader *r, gstage_error *error) {
    double began = clock_now();
    if (began < r->next_scan)
        return GSTAGE_OK;
    contact_list all = {0};
    gstage_status status = contact_read_all(&r->directory, &all, error);
    VECTOR_EACH (each, &r->sources)
        (*each)->listed &= status != GSTAGE_OK;
    for (size_t i = 0; i < all.count && !status; i++)
        status = take_up(r, &all.items[i], error);
    free(all.items);
    for (size_t i = r->sources.count; i-- > 0;) {
        source *s = r->sources.items[i];
        if (s->control && !s->listed && !r->in_step && (s->lost || !s->heard)) {
            source_destroy(s);
            VECTOR_REMOVE(&r->sources, i, 1);
        }
    }
    double now = clock_now();
    double waited = now - r->waiting_since;
    r->next_scan = now + SCAN_SECONDS + 20 * (now - began) + (waited > 10 ? 1 : waited / 10);
    return status;
}

void sources_ask(gstage_reader *r, position target, uint32_t aim) {
    r->question.serial += PROTOCOL_MAX_AHEAD + 1; /* past any that a daemon has gone on to */
    r->question.target = target;
    r->question.aim = aim;
    VECTOR_EACH (each, &r->sources) {
        (*each)->answered = false;
        drop_early(*each, (*each)->early.count);
        if ((*each)->control)
            source_ask(r, *each);
    }
}

void sources_ask_next(gstage_reader *r) {
    bool is_alone = r->sources.count == 1 && r->group.size == 1;
    if (!is_alone || !r->sources.items[0]->answer.continues || r->question.aim != SEEK_FIRST) {
        /* It grows slowly, since what is offered ahead follows the reader's habits of before. */
        r->question.ahead =
            is_alone ? (uint32_t)min_u64(2 * r->question.ahead + 1, PROTOCOL_MAX_AHEAD) : 0;
        sources_ask(r, r->next, SEEK_FIRST);
        return;
    }
    r->question.serial++;
    r->question.target = r->next;
    r->sources.items[0]->answered = false;
}

void sources_tell(gstage_reader *r, uint32_t kind) {
    VECTOR_EACH (each, &r->sources) {
        source *s = *each;
        if (!s->control)
            continue;
        buffer out = {0};
        wire message = wire_writer(&out);
        wire_kind(&message, kind);
        wire_u64(&message, &r->question.session);
        wire_position(&message, &r->question.finished);
        socket_send(s->control, &out);
        if (kind == PROTOCOL_LEAVE && s->heard && s->listed && !s->unanswered)
            set_option(s->control, ZMQ_LINGER, 1000);
    }
}

static void keep_early(source *s, zmq_msg_t *received) {
    zmq_msg_t *kept =
        s->early.count <= 4 * (size_t)PROTOCOL_MAX_AHEAD ? malloc(sizeof *kept) : NULL;
    if (!kept || !VECTOR_PUSH(&s->early, kept)) {
        free(kept);
        return;
    }
    zmq_msg_init(kept);
    zmq_msg_move(kept, received);
}

/* True for an answer to the current question. */
static bool take_message(gstage_reader *r, source *s, zmq_msg_t *received) {
    wire message = wire_reader((span){zmq_msg_data(received), zmq_msg_size(received)});
    uint32_t kind = 0;
    seek_answer answer = {0};
    wire_u32(&message, &kind, UINT32_MAX);
    if (kind == PROTOCOL_REJECT)
        wire_error(&message, &r->rejection);
    if (kind == PROTOCOL_ANSWER)
        wire_seek_answer(&message, &answer);
    /* Whoever has taken over the port of a dead daemon does not know its id. */
    if (message.failed || answer.daemon != s->id)
        return kind == PROTOCOL_REJECT;
    s->heard = true;
    if (answer.serial > r->question.serial)
        keep_early(s, received);
    if (answer.serial != r->question.serial)
        return false;
    s->answer = answer;
    s->answered = true;
    s->in_run = answer.kind == ANSWER_ABSENT ? s->in_run : answer.at.run;
    s->parts_size = message.in.size;
    zmq_msg_move(&s->message, received);
    return true;
}

/* On a slow link a large answer holds up all signs of life. So a daemon that has fallen quiet is
 * asked, on another connection, for a tile that it does not have. */
static void probe(gstage_reader *r, source *s) {
    if (lane_is_broken(&s->probe))
        lane_close(&s->probe);
    if (!s->probe.socket && source_connect(r, s, &s->probe.socket, NULL))
        return;
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_FETCH);
    wire_fetch_request(&message, &(fetch_request){.tile = UINT64_MAX});
    socket_send(s->probe.socket, &out);
}

static bool source_receive(gstage_reader *r, source *s) {
    bool any = false;
    size_t taken = 0;
    while (taken < s->early.count && !(s->answered && s->answer.continues))
        any |= take_message(r, s, s->early.items[taken++]);
    drop_early(s, taken);
    zmq_msg_t received;
    zmq_msg_init(&received);
    while (zmq_msg_recv(&received, s->control, ZMQ_DONTWAIT) >= 0) {
        r->traffic.index_bytes += zmq_msg_size(&received);
        any |= take_message(r, s, &received);
        if (!s->heard)
            continue;
        s->quiet_since = clock_now();
        s->unanswered = 0;
        s->lost &= !s->listed;
    }
    while (s->probe.socket && zmq_msg_recv(&received, s->probe.socket, ZMQ_DONTWAIT) >= 0)
        s->unanswered = 0;
    zmq_msg_close(&received);
    /* Asking again also restores the session after a broken connection. */
    if (clock_now() > s->quiet_since + (!s->listed ? 0.3 : s->unanswered ? 0.8 : 1.3)) {
        s->unanswered++;
        source_ask(r, s);
        if (s->heard && s->listed && !s->lost)
            probe(r, s);
    }
    return any;
}

bool sources_listen(gstage_reader *r, int milliseconds) {
    zmq_pollitem_t *items = milliseconds ? calloc(r->sources.count + 1, sizeof *items) : NULL;
    int count = 0;
    VECTOR_EACH (each, &r->sources)
        if (items && (*each)->control)
            items[count++] = (zmq_pollitem_t){.socket = (*each)->control, .events = ZMQ_POLLIN};
    if (milliseconds)
        zmq_poll(items, count, milliseconds);
    free(items);
    bool any = false;
    VECTOR_EACH (each, &r->sources)
        any |= (*each)->control && source_receive(r, *each);
    return any;
}
