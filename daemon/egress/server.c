/* The sockets, and who is let in. On this host, and on a trusted fabric, a reader gives the contact
 * file's secret as a PLAIN password; otherwise it uses CURVE with the contact file's keys. */
#include "daemon/egress/egress.h"

#include <sodium.h>
#include <unistd.h>

enum { REQUESTS_AT_ONCE = 64, MOST_FRAMES = 8, MOST_QUEUED = 16384 };

typedef struct frames {
    zmq_msg_t at[MOST_FRAMES];
    size_t count;
} frames;

static span frame_at(frames *all, size_t index) {
    if (index >= all->count)
        return (span){"", 0};
    return (span){zmq_msg_data(&all->at[index]), zmq_msg_size(&all->at[index])};
}

/* Frames past the last that is kept replace that one. */
static bool frames_receive(port *from, frames *all) {
    all->count = 0;
    for (bool more = from->unread; more;) {
        if (all->count < MOST_FRAMES)
            zmq_msg_init(&all->at[all->count++]);
        zmq_msg_t *frame = &all->at[all->count - 1];
        if (zmq_msg_recv(frame, from->socket, ZMQ_DONTWAIT) < 0) {
            from->unread = errno == EINTR;
            all->count--;
            break;
        }
        more = zmq_msg_more(frame);
    }
    return all->count;
}

static void frames_close(frames *all) {
    for (size_t i = 0; i < all->count; i++)
        zmq_msg_close(&all->at[i]);
}

static bool frame_equals(span frame, const void *expected, size_t size) {
    return frame.size == size && !sodium_memcmp(frame.data, expected, size);
}

/* The ZAP protocol of ZeroMQ's RFC 27. */
static void authenticate(egress *e, frames *request) {
    enum { ID = 1, MECHANISM = 5, CLIENT_KEY = 6, PASSWORD = 7 };
    const contact *own = e->contact;
    uint8_t client_key[32];
    bool admitted;
    if (frame_equals(frame_at(request, MECHANISM), "CURVE", 5))
        admitted = zmq_z85_decode(client_key, own->client_public_key) &&
                   frame_equals(frame_at(request, CLIENT_KEY), client_key, sizeof client_key);
    else
        admitted = frame_equals(frame_at(request, PASSWORD), own->secret, strlen(own->secret));
    if (!admitted)
        log_line(LOG_DEBUG, "turned away a reader without this daemon's secret");
    span answer[] = {
        {"1.0", 3}, frame_at(request, ID), {admitted ? "200" : "400", 3}, {"", 0}, {"", 0},
        {"", 0}};
    for (size_t i = 0; i < LENGTH(answer); i++)
        zmq_send(e->authority.socket, answer[i].data, answer[i].size,
                 i + 1 < LENGTH(answer) ? ZMQ_SNDMORE : 0);
}

static void serve(egress *e, port *on, frames *request) {
    span id = frame_at(request, 0);
    peer from = {.port = on, .id_size = id.size};
    if (id.size > sizeof from.id)
        return;
    memcpy(from.id, id.data, id.size);
    wire message = wire_reader(frame_at(request, 1));
    uint32_t kind = 0;
    wire_u32(&message, &kind, UINT32_MAX);
    gstage_error cause;
    bool locates = kind == PROTOCOL_LOCATE && on == &e->local;
    gstage_status status;
    if (kind == PROTOCOL_FETCH || locates)
        status = fetch_receive(e, &from, locates, &message, &cause);
    else if (kind == PROTOCOL_LIST || kind == PROTOCOL_DISCARD)
        status = request_receive(e, &from, kind, &message, &cause);
    else
        status = session_receive(e, &from, kind, &message, &cause);
    if (status)
        peer_reject(&from, &cause);
}

void egress_receive(egress *e) {
    port *ports[] = {&e->authority, &e->local, &e->network};
    for (size_t i = 0; i < LENGTH(ports); i++) {
        frames request;
        for (int n = 0; n < REQUESTS_AT_ONCE && frames_receive(ports[i], &request); n++) {
            if (ports[i] == &e->authority)
                authenticate(e, &request);
            else
                serve(e, ports[i], &request);
            frames_close(&request);
        }
    }
}

static bool port_has_input(port *p) {
    int events = 0;
    if (p->unread && !zmq_getsockopt(p->socket, ZMQ_EVENTS, &events, &(size_t){sizeof events}))
        p->unread = events & ZMQ_POLLIN;
    return p->unread;
}

bool egress_has_requests(egress *e) {
    return port_has_input(&e->authority) || port_has_input(&e->local) ||
           port_has_input(&e->network);
}

bool peer_send(const peer *to, buffer *message, zmq_msg_t *chunk) {
    void *socket = to->port->socket;
    int sent;
    do
        sent = socket ? zmq_send(socket, to->id, to->id_size, ZMQ_SNDMORE | ZMQ_DONTWAIT) : -1;
    while (sent < 0 && socket && errno == EINTR);
    bool reachable = sent >= 0 || errno == EAGAIN;
    if (sent >= 0) {
        zmq_send(socket, message->items, message->count, chunk ? ZMQ_SNDMORE : 0);
        if (chunk)
            zmq_msg_send(chunk, socket, 0);
    }
    if (chunk)
        zmq_msg_close(chunk);
    to->port->unread = socket; /* sending may have used up the descriptor's notice */
    free(message->items);
    return reachable;
}

void peer_reject(const peer *to, gstage_error *cause) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_REJECT);
    wire_error(&message, cause);
    peer_send(to, &out, NULL);
}

bool peer_equals(const peer *a, const peer *b) {
    return a->port == b->port && a->id_size == b->id_size && !memcmp(a->id, b->id, a->id_size);
}

static void on_port(uv_poll_t *watch, int status, int events) {
    (void)status, (void)events;
    ((port *)watch->data)->unread = true;
}

static void set_option(port *p, int option, int value) {
    zmq_setsockopt(p->socket, option, &value, sizeof value);
}

static gstage_status port_open(egress *e, port *p, uv_loop_t *loop, int type, gstage_error *error) {
    if (!(p->socket = zmq_socket(e->context, type)))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot make a socket: %s", zmq_strerror(errno));
    set_option(p, ZMQ_LINGER, 0);
    int fd;
    zmq_getsockopt(p->socket, ZMQ_FD, &fd, &(size_t){sizeof fd});
    must(!uv_poll_init(loop, &p->watch, fd));
    p->watch.data = p;
    p->unread = true;
    uv_poll_start(&p->watch, UV_READABLE, on_port);
    return GSTAGE_OK;
}

/* Left to itself, ZeroMQ gives a burst of connections to one thread. */
static gstage_status router_bind(egress *e, port *p, const char *address, uint64_t first,
                                 char *endpoints, gstage_error *error) {
    for (int thread = 0; thread < zmq_ctx_get(e->context, ZMQ_IO_THREADS); thread++) {
        char name[128];
        snprintf(name, sizeof name, strchr(address, ':') ? "tcp://[%s]:%d" : "tcp://%s:%d", address,
                 first ? (int)first + thread : 0);
        zmq_setsockopt(p->socket, ZMQ_AFFINITY, &(uint64_t){1U << thread}, sizeof(uint64_t));
        if (zmq_bind(p->socket, name))
            return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot listen on %s: %s", name,
                        zmq_strerror(errno));
        zmq_getsockopt(p->socket, ZMQ_LAST_ENDPOINT, name, &(size_t){sizeof name});
        size_t length = strlen(endpoints);
        snprintf(endpoints + length, sizeof e->contact->local - length, "%s%s", thread ? "," : "",
                 thread ? strrchr(name, ':') + 1 : name);
    }
    return GSTAGE_OK;
}

/* `curve_key` is the secret one, or NULL for PLAIN. */
static gstage_status router_open(egress *e, port *p, uv_loop_t *loop, const char *address,
                                 uint64_t number, const char *curve_key, char *endpoints,
                                 gstage_error *error) {
    TRY(port_open(e, p, loop, ZMQ_ROUTER, error));
    set_option(p, ZMQ_ROUTER_MANDATORY, 1);
    set_option(p, ZMQ_SNDHWM, MOST_QUEUED);
    set_option(p, ZMQ_RCVHWM, 4096); /* more than credits allow, or heartbeats would fail */
    set_option(p, ZMQ_HEARTBEAT_IVL, 1000);
    set_option(p, ZMQ_HEARTBEAT_TIMEOUT, 2500);
    set_option(p, ZMQ_BACKLOG, 4096);
    set_option(p, ZMQ_HANDSHAKE_IVL, 10000);
    set_option(p, ZMQ_IPV6, strchr(address, ':') != NULL);
    zmq_setsockopt(p->socket, ZMQ_MAXMSGSIZE, &(int64_t){PROTOCOL_MAX_REQUEST}, sizeof(int64_t));
    zmq_setsockopt(p->socket, ZMQ_ZAP_DOMAIN, "gstage", 6);
    set_option(p, curve_key ? ZMQ_CURVE_SERVER : ZMQ_PLAIN_SERVER, 1);
    if (curve_key && zmq_setsockopt(p->socket, ZMQ_CURVE_SECRETKEY, curve_key, 41))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot set up CURVE: %s", zmq_strerror(errno));
    return router_bind(e, p, address, number, endpoints, error);
}

gstage_status egress_open(egress *e, uv_loop_t *loop, int io_threads, const char *address,
                          contact *published, gstage_error *error) {
    const config *settings = e->settings;
    e->contact = published;
    snprintf(published->pid, sizeof published->pid, "%d", getpid());
    if (!(e->context = zmq_ctx_new()))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot start ZeroMQ: %s", zmq_strerror(errno));
    zmq_ctx_set(e->context, ZMQ_IO_THREADS, io_threads);
    TRY(port_open(e, &e->authority, loop, ZMQ_REP, error));
    if (zmq_bind(e->authority.socket, "inproc://zeromq.zap.01"))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot start ZAP: %s", zmq_strerror(errno));
    TRY(router_open(e, &e->local, loop, "127.0.0.1", address ? 0 : settings->port, NULL,
                    published->local, error));
    if (!address)
        return GSTAGE_OK;
    char secret_key[41];
    if (settings->encrypt &&
        (zmq_curve_keypair(published->server_key, secret_key) ||
         zmq_curve_keypair(published->client_public_key, published->client_secret_key)))
        return FAIL(
            error, GSTAGE_SYSTEM_ERROR,
            "listen.encrypt: this ZeroMQ was built without CURVE; install one with libsodium");
    return router_open(e, &e->network, loop, address, settings->port,
                       settings->encrypt ? secret_key : NULL, published->network, error);
}

void egress_stop(egress *e) {
    port *ports[] = {&e->local, &e->network, &e->authority};
    for (size_t i = 0; i < LENGTH(ports); i++) {
        if (!ports[i]->socket)
            continue;
        uv_close((uv_handle_t *)&ports[i]->watch, NULL);
        set_option(ports[i], ZMQ_LINGER, 200); /* for the last answers */
        zmq_close(ports[i]->socket);
        ports[i]->socket = NULL;
    }
    while (e->context && zmq_ctx_term(e->context) && errno == EINTR)
        continue;
}

void egress_close(egress *e) {
    sessions_close(e);
    free(e->accounts.items);
}
