#include "daemon/egress/egress.h"

#include "common/wire/bins.h"
#include "daemon/egress/counting.h"
#include "daemon/egress/dealer.h"
#include "daemon/egress/fetch.h"
#include "daemon/egress/requests.h"
#include "daemon/egress/sessions.h"
#include "daemon/egress/sharing.h"

#include <sodium.h>

enum { REQUESTS_AT_ONCE = 64, MOST_QUEUED = 16384 };

struct egress {
    egress_context context;
    void *zmq;
    port *authority; /* where ZeroMQ asks whether to admit a connection */
    port *local;
    port *network; /* or NULL */
    sessions *sessions;
    dealer *dealer;
    lender tiles;
    fetcher *fetcher;
    counter *counter;
    sharing *sharing; /* or NULL */
};

static bool frame_equals(span frame, const void *expected, size_t size) {
    return frame.size == size && !sodium_memcmp(frame.data, expected, size);
}

/* Answers a ZAP request (ZeroMQ's RFC 27). On this host, and on a trusted fabric, a reader gives
 * the contact file's secret as a PLAIN password. Otherwise it uses CURVE with the contact file's
 * keys. */
static void authenticate(egress *e, multipart *request) {
    enum { ID = 1, MECHANISM = 5, CLIENT_KEY = 6, PASSWORD = 7 };
    const contact *own = e->context.contact;
    uint8_t client_key[32];
    bool admitted;
    if (frame_equals(multipart_frame(request, MECHANISM), "CURVE", 5))
        admitted =
            zmq_z85_decode(client_key, own->client_public_key) &&
            frame_equals(multipart_frame(request, CLIENT_KEY), client_key, sizeof client_key);
    else
        admitted =
            frame_equals(multipart_frame(request, PASSWORD), own->secret, strlen(own->secret));
    if (!admitted)
        log_line(LOG_DEBUG, "turned away a reader without this daemon's secret");
    span answer[] = {
        {"1.0", 3}, multipart_frame(request, ID), {admitted ? "200" : "400", 3}, {"", 0}, {"", 0},
        {"", 0}};
    for (size_t i = 0; i < LENGTH(answer); i++)
        zmq_send(port_socket(e->authority), answer[i].data, answer[i].size,
                 i + 1 < LENGTH(answer) ? ZMQ_SNDMORE : 0);
}

static void serve(egress *e, port *on, multipart *request) {
    span id = multipart_frame(request, 0);
    peer from = {.port = on, .is_local = on == e->local, .id_size = id.size};
    if (id.size > sizeof from.id)
        return;
    memcpy(from.id, id.data, id.size);
    wire message = wire_reader(multipart_frame(request, 1));
    uint32_t kind = 0;
    wire_u32(&message, &kind, UINT32_MAX);
    gstage_error cause;
    gstage_status status;
    if (kind == PROTOCOL_FETCH)
        status = fetcher_receive(e->fetcher, &from, &message, &cause);
    else if (kind == PROTOCOL_COUNT)
        status = counter_receive(e->counter, &from, &message, &cause);
    else if (kind == PROTOCOL_WORK)
        status = dealer_receive(e->dealer, &from, &message, &cause);
    else if (kind == PROTOCOL_LIST || kind == PROTOCOL_DISCARD)
        status = request_receive(&e->context, &from, kind, &message, &cause);
    else
        status = sessions_receive(e->sessions, &from, kind, &message, &cause);
    if (status)
        peer_reject(&from, &cause);
}

void egress_receive(egress *e) {
    port *ports[] = {e->authority, e->local, e->network};
    for (size_t i = 0; i < LENGTH(ports); i++) {
        multipart request;
        for (int n = 0; ports[i] && n < REQUESTS_AT_ONCE && port_receive(ports[i], &request); n++) {
            if (ports[i] == e->authority)
                authenticate(e, &request);
            else
                serve(e, ports[i], &request);
            multipart_close(&request);
        }
    }
}

bool egress_has_requests(egress *e) {
    return port_has_input(e->authority) || port_has_input(e->local) || port_has_input(e->network);
}

void egress_answer(egress *e) {
    sessions_answer(e->sessions);
    dealer_answer(e->dealer);
}

void egress_ping(egress *e) {
    sessions_ping(e->sessions, NULL);
    dealer_ping(e->dealer);
}

bool egress_has_readers(const egress *e) {
    return sessions_count(e->sessions) || dealer_count(e->dealer);
}

uint64_t egress_sent_bytes(const egress *e) {
    return sessions_sent_bytes(e->sessions) + dealer_sent_bytes(e->dealer) +
           fetcher_sent_bytes(e->fetcher);
}

/* Binds one TCP port for each I/O thread, because ZeroMQ would give a burst of connections on one
 * port to a single thread. `endpoints` gets the first address, and then the other port numbers. */
static gstage_status router_bind(egress *e, port *p, const char *address, uint64_t first,
                                 char *endpoints, gstage_error *error) {
    for (int thread = 0; thread < zmq_ctx_get(e->zmq, ZMQ_IO_THREADS); thread++) {
        char name[128];
        snprintf(name, sizeof name, strchr(address, ':') ? "tcp://[%s]:%d" : "tcp://%s:%d", address,
                 first ? (int)first + thread : 0);
        zmq_setsockopt(port_socket(p), ZMQ_AFFINITY, &(uint64_t){1U << thread}, sizeof(uint64_t));
        if (zmq_bind(port_socket(p), name))
            return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot listen on %s: %s", name,
                        zmq_strerror(errno));
        zmq_getsockopt(port_socket(p), ZMQ_LAST_ENDPOINT, name, &(size_t){sizeof name});
        size_t length = strlen(endpoints);
        snprintf(endpoints + length, sizeof e->context.contact->local - length, "%s%s",
                 thread ? "," : "", thread ? strrchr(name, ':') + 1 : name);
    }
    return GSTAGE_OK;
}

/* `curve_key` is the secret one, or NULL for PLAIN. */
static gstage_status router_open(egress *e, port **result, uv_loop_t *loop, const char *address,
                                 uint64_t number, const char *curve_key, char *endpoints,
                                 gstage_error *error) {
    TRY(port_open(e->zmq, ZMQ_ROUTER, loop, result, error));
    port *p = *result;
    port_set_option(p, ZMQ_ROUTER_MANDATORY, 1);
    port_set_option(p, ZMQ_SNDHWM, MOST_QUEUED);
    port_set_option(p, ZMQ_RCVHWM, 4096); /* A full queue would stop the heartbeats. */
    port_set_option(p, ZMQ_HEARTBEAT_IVL, 1000);
    port_set_option(p, ZMQ_HEARTBEAT_TIMEOUT, 2500);
    port_set_option(p, ZMQ_BACKLOG, 4096);
    port_set_option(p, ZMQ_HANDSHAKE_IVL, 10000);
    port_set_option(p, ZMQ_IPV6, strchr(address, ':') != NULL);
    zmq_setsockopt(port_socket(p), ZMQ_MAXMSGSIZE, &(int64_t){PROTOCOL_MAX_REQUEST},
                   sizeof(int64_t));
    zmq_setsockopt(port_socket(p), ZMQ_ZAP_DOMAIN, "gstage", 6);
    port_set_option(p, curve_key ? ZMQ_CURVE_SERVER : ZMQ_PLAIN_SERVER, 1);
    if (curve_key && zmq_setsockopt(port_socket(p), ZMQ_CURVE_SECRETKEY, curve_key, 41))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot set up CURVE: %s", zmq_strerror(errno));
    return router_bind(e, p, address, number, endpoints, error);
}

gstage_status egress_open(const egress_context *context, uv_loop_t *loop, int io_threads,
                          const char *address, egress **result, gstage_error *error) {
    const config *settings = context->settings;
    egress *e = *result = must_allocate(sizeof *e);
    e->context = *context;
    e->sessions = sessions_create(&e->context);
    e->dealer = dealer_create(&e->context);
    e->tiles.context = &e->context;
    e->fetcher = fetcher_create(&e->tiles);
    e->counter = counter_create(&e->tiles);
    contact *published = context->contact;
    e->sharing = sharing_open(&e->context, loop);
    if (!(e->zmq = zmq_ctx_new()))
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot start ZeroMQ: %s", zmq_strerror(errno));
    zmq_ctx_set(e->zmq, ZMQ_IO_THREADS, io_threads);
    TRY(port_open(e->zmq, ZMQ_REP, loop, &e->authority, error));
    if (zmq_bind(port_socket(e->authority), "inproc://zeromq.zap.01"))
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
    if (!e)
        return;
    dealer_say_farewell(e->dealer);
    sharing_close(e->sharing);
    e->tiles.has_stopped = true;
    port_close(e->local);
    port_close(e->network);
    port_close(e->authority);
    while (e->zmq && zmq_ctx_term(e->zmq) && errno == EINTR)
        continue;
}

void egress_close(egress *e) {
    if (!e)
        return;
    sessions_destroy(e->sessions);
    dealer_destroy(e->dealer);
    fetcher_destroy(e->fetcher);
    counter_destroy(e->counter);
    free(e);
}
