#include "daemon/egress/port.h"

#include "common/wire/protocol.h"

enum { LAST_ANSWERS_MS = 200 };

struct port {
    uv_poll_t watch;
    void *socket; /* NULL once it is closed */
    /* ZeroMQ's descriptor only reports changes, so this stays set until the socket is empty. */
    bool unread;
};

static void on_readable(uv_poll_t *watch, int status, int events) {
    (void)status, (void)events;
    ((port *)watch->data)->unread = true;
}

gstage_status port_open(void *zmq_context, int type, uv_loop_t *loop, port **result,
                        gstage_error *error) {
    void *socket = zmq_socket(zmq_context, type);
    if (!socket)
        return FAIL(error, GSTAGE_SYSTEM_ERROR, "cannot make a socket: %s", zmq_strerror(errno));
    port *p = *result = must_allocate(sizeof *p);
    p->socket = socket;
    p->unread = true;
    port_set_option(p, ZMQ_LINGER, 0);
    int fd;
    zmq_getsockopt(socket, ZMQ_FD, &fd, &(size_t){sizeof fd});
    must(!uv_poll_init(loop, &p->watch, fd));
    p->watch.data = p;
    uv_poll_start(&p->watch, UV_READABLE, on_readable);
    return GSTAGE_OK;
}

void *port_socket(const port *p) {
    return p->socket;
}

void port_set_option(port *p, int option, int value) {
    zmq_setsockopt(p->socket, option, &value, sizeof value);
}

static void port_free(uv_handle_t *watch) {
    free(watch->data);
}

void port_close(port *p) {
    if (!p)
        return;
    uv_close((uv_handle_t *)&p->watch, port_free);
    port_set_option(p, ZMQ_LINGER, LAST_ANSWERS_MS);
    zmq_close(p->socket);
    p->socket = NULL;
}

bool port_has_input(port *p) {
    if (!p)
        return false;
    int events = 0;
    if (p->unread && !zmq_getsockopt(p->socket, ZMQ_EVENTS, &events, &(size_t){sizeof events}))
        p->unread = events & ZMQ_POLLIN;
    return p->unread;
}

span multipart_frame(multipart *message, size_t index) {
    if (index >= message->count)
        return (span){"", 0};
    return (span){zmq_msg_data(&message->frames[index]), zmq_msg_size(&message->frames[index])};
}

bool port_receive(port *from, multipart *message) {
    message->count = 0;
    for (bool more = from->unread; more;) {
        if (message->count < MOST_FRAMES)
            zmq_msg_init(&message->frames[message->count++]);
        zmq_msg_t *frame = &message->frames[message->count - 1];
        if (zmq_msg_recv(frame, from->socket, ZMQ_DONTWAIT) < 0) {
            from->unread = errno == EINTR;
            message->count--;
            break;
        }
        more = zmq_msg_more(frame);
    }
    return message->count;
}

void multipart_close(multipart *message) {
    for (size_t i = 0; i < message->count; i++)
        zmq_msg_close(&message->frames[i]);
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
    to->port->unread = socket; /* Sending may have consumed the descriptor's event. */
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
