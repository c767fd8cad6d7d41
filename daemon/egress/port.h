/* A ZeroMQ socket that the loop watches, and the peers that it is connected to. */
#ifndef DAEMON_EGRESS_PORT_H
#define DAEMON_EGRESS_PORT_H

#include "common/wire/wire.h"
#include "daemon/base.h"

#include <uv.h>
#include <zmq.h>

typedef struct port port;

gstage_status port_open(void *zmq_context, int type, uv_loop_t *loop, port **result,
                        gstage_error *error);

/* For setting options, binding, and replying on a socket that is no ROUTER. */
void *port_socket(const port *p);
void port_set_option(port *p, int option, int value);

/* Closes the socket, after which sends do nothing. The memory is freed once the loop has run again.
 * `p` may be NULL. */
void port_close(port *p);

/* `p` may be NULL. */
bool port_has_input(port *p);

enum { MOST_FRAMES = 8 };

typedef struct multipart {
    zmq_msg_t frames[MOST_FRAMES];
    size_t count;
} multipart;

/* Returns false if no message is waiting. Frames past MOST_FRAMES replace the last one. */
bool port_receive(port *from, multipart *message);

/* A frame that is not there is empty. */
span multipart_frame(multipart *message, size_t index);
void multipart_close(multipart *message);

/* One connection to a ROUTER socket. */
typedef struct peer {
    port *port;
    bool is_local; /* it came through loopback */
    uint8_t id[16];
    size_t id_size;
} peer;

/* Sends a message and frees it; and likewise `chunk`, unless NULL. False if the peer is gone. */
bool peer_send(const peer *to, buffer *message, zmq_msg_t *chunk);
void peer_reject(const peer *to, gstage_error *cause);
bool peer_equals(const peer *a, const peer *b);

#endif
