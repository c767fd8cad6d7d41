#include "client/reader/transport/zeromq_socket.h"

#include "common/error.h"
#include "common/wire/protocol.h"

#include <assert.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zmq.h>

_Static_assert(sizeof(net_message) >= sizeof(zmq_msg_t), "a net_message holds a zmq_msg_t");

enum { MOST_SOCKETS = 60000 };

/* ZeroMQ connects on threads of its own, so earlier sockets may have yet to take theirs. */
enum { SPARE_DESCRIPTORS = 8, MOST_CONNECTING = 64 };

struct network {
    const contact_directory *directory;
    void *context;
    int threads;
    uint64_t seed;
    uint64_t connections; /* made so far */
    size_t daemons;
    VECTOR(zmq_pollitem_t) watched;
};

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

/* ZeroMQ aborts or falls silent if it cannot open a descriptor, so the limit is raised first. */
static gstage_status descriptors_ensure(size_t count, gstage_error *error) {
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

gstage_status network_open(const contact_directory *directory, int threads, uint64_t seed,
                           network **result, gstage_error *error) {
    TRY(descriptors_ensure(4 + 2 * (size_t)threads, error));
    network *n = *result = calloc(1, sizeof *n);
    if (!n)
        return FAIL_MEMORY(error);
    *n = (network){
        .directory = directory, .context = zmq_ctx_new(), .threads = threads, .seed = seed};
    if (!n->context)
        return FAIL_ERRNO(error, "cannot start ZeroMQ");
    zmq_ctx_set(n->context, ZMQ_IO_THREADS, threads);
    zmq_ctx_set(n->context, ZMQ_MAX_SOCKETS, MOST_SOCKETS);
    return GSTAGE_OK;
}

void network_close(network *n) {
    if (!n)
        return;
    assert(!n->daemons);
    while (n->context && zmq_ctx_term(n->context) && errno == EINTR)
        continue;
    free(n->watched.items);
    free(n);
}

int network_thread_count(const network *n) {
    return n->threads;
}

void network_count_daemons(network *n, int change) {
    n->daemons += (size_t)change;
}

const char *network_endpoint(const network *n, const contact *daemon) {
    if (daemon->network[0] && (strcmp(daemon->node, n->directory->node) != 0 || !daemon->local[0]))
        return daemon->network;
    return !strcmp(daemon->host, n->directory->host) ? daemon->local : NULL;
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

gstage_status network_connect(network *n, const contact *daemon, connection_kind kind,
                              connection **result, gstage_error *error) {
    const char *endpoint = network_endpoint(n, daemon);
    if (!endpoint)
        return FAIL(error, GSTAGE_REFUSED,
                    "the daemon of %s listens only there; set listen.interface", daemon->node);
    TRY(descriptors_ensure(min_u64(n->connections, n->daemons), error));
    void *made = zmq_socket(n->context, ZMQ_DEALER);
    if (!made)
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot make a socket: %s", zmq_strerror(errno));
    uint64_t turn = n->connections++;
    uint64_t own_thread = (uint64_t)1 << turn % (uint64_t)n->threads;
    zmq_setsockopt(made, ZMQ_AFFINITY, &own_thread, sizeof own_thread);
    set_option(made, ZMQ_LINGER, 0);
    set_option(made, ZMQ_RCVHWM, 0); /* credits bound what can come */
    set_option(made, ZMQ_RECONNECT_IVL_MAX, 1000);
    set_option(made, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    /* The daemon drops a connection that falls silent. Its heartbeats may be queued behind tiles,
     * where they get no answer, so the reader sends its own. */
    set_option(made, ZMQ_HEARTBEAT_IVL, 1000);
    set_option(made, ZMQ_HEARTBEAT_TIMEOUT, kind == CONNECTION_CONTROL ? 30000 : 0);
    if (kind == CONNECTION_DATA)
        set_option(made, ZMQ_RECONNECT_IVL, -1);
    zmq_setsockopt(made, ZMQ_MAXMSGSIZE, &(int64_t){PROTOCOL_MAX_REPLY}, sizeof(int64_t));
    bool is_set = endpoint == daemon->network && daemon->server_key[0]
                      ? set_text(made, ZMQ_CURVE_SERVERKEY, daemon->server_key) &&
                            set_text(made, ZMQ_CURVE_PUBLICKEY, daemon->client_public_key) &&
                            set_text(made, ZMQ_CURVE_SECRETKEY, daemon->client_secret_key)
                      : set_text(made, ZMQ_PLAIN_USERNAME, "reader") &&
                            set_text(made, ZMQ_PLAIN_PASSWORD, daemon->secret);
    if (!is_set || strncmp(endpoint, "tcp://", 6) != 0 ||
        zmq_connect(made, pick_port(endpoint, turn + n->seed).text)) {
        zmq_close(made);
        return FAIL(error, GSTAGE_INVALID,
                    "the contact file of %s has an unusable address (%s) or key; tcp:// is needed",
                    daemon->node, endpoint);
    }
    *result = made;
    return GSTAGE_OK;
}

void network_watch(network *n, connection *c) {
    /* If memory runs out, the wait only lasts longer. */
    (void)VECTOR_PUSH(&n->watched, (zmq_pollitem_t){.socket = c, .events = ZMQ_POLLIN});
}

void network_wait(network *n, int milliseconds) {
    zmq_poll(n->watched.items, (int)n->watched.count, milliseconds);
    n->watched.count = 0;
}

void connection_send(connection *c, buffer *message) {
    while (zmq_send(c, message->items, message->count, ZMQ_DONTWAIT) < 0 && errno == EINTR)
        continue;
    free(message->items);
    *message = (buffer){0};
}

bool connection_receive(connection *c, net_message *message) {
    return zmq_msg_recv((zmq_msg_t *)message, c, ZMQ_DONTWAIT) >= 0;
}

bool connection_is_broken(connection *c) {
    int events = ZMQ_POLLOUT;
    if (c)
        zmq_getsockopt(c, ZMQ_EVENTS, &events, &(size_t){sizeof events});
    return !events;
}

void connection_close(connection **c) {
    if (*c)
        zmq_close(*c);
    *c = NULL;
}

void net_message_init(net_message *message) {
    zmq_msg_init((zmq_msg_t *)message);
}

void net_message_move(net_message *to, net_message *from) {
    zmq_msg_move((zmq_msg_t *)to, (zmq_msg_t *)from);
}

void net_message_close(net_message *message) {
    zmq_msg_close((zmq_msg_t *)message);
}

span net_message_bytes(net_message *message) {
    return (span){zmq_msg_data((zmq_msg_t *)message), zmq_msg_size((zmq_msg_t *)message)};
}
