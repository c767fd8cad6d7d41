/* The connections to a daemon. */
#include "client/reader/internal.h"

#include <fcntl.h>
#include <sys/resource.h>

/* ZeroMQ connects on threads of its own, so earlier sockets may have yet to take theirs. */
enum { SPARE_DESCRIPTORS = 8, MOST_CONNECTING = 64 };

static bool can_open(size_t count) {
    int opened[SPARE_DESCRIPTORS + MOST_CONNECTING];
    size_t done = 0;
    count = min_u64(count, LENGTH(opened));
    while (done < count && (opened[done] = open("/", O_PATH | O_CLOEXEC)) >= 0)
        done++;
    for (size_t i = 0; i < done; i++)
        close(opened[i]);
    return done == count;
}

gstage_status descriptors_ensure(size_t count, gstage_error *error) {
    struct rlimit limit = {0};
    while (!can_open(count + SPARE_DESCRIPTORS)) {
        if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= limit.rlim_max ||
            setrlimit(
                RLIMIT_NOFILE,
                &(struct rlimit){min_u64(2 * limit.rlim_cur + 64, limit.rlim_max), limit.rlim_max}))
            return FAIL(error, GSTAGE_SYSTEM_ERROR,
                        "this process is out of descriptors: a reader needs about 30, and 4 for "
                        "each daemon; raise `ulimit -n` from %llu",
                        (unsigned long long)limit.rlim_cur);
    }
    return GSTAGE_OK;
}

const char *endpoint_of(const gstage_reader *r, const contact *daemon) {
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
    TRY(descriptors_ensure(min_u64(r->connections, r->sources.count), error));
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

/* On a slow link a large answer holds up all signs of life. So a daemon that has fallen quiet is
 * asked, on another connection, for a tile that it does not have. */
void source_probe(gstage_reader *r, source *s) {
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
