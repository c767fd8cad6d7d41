/* Connections to daemons, and the messages on them. The layers above reach ZeroMQ only through
 * this header. */
#ifndef READER_TRANSPORT_ZEROMQ_SOCKET_H
#define READER_TRANSPORT_ZEROMQ_SOCKET_H

#include "common/os/contact.h"
#include "common/wire/wire.h"

typedef struct network network;
typedef struct connection connection;

typedef enum connection_kind {
    CONNECTION_CONTROL, /* connects again by itself after it breaks */
    CONNECTION_DATA,    /* stays broken, so that its owner can repeat the requests that were lost */
} connection_kind;

/* A received message. It is moved with net_message_move, and never by assignment. */
typedef struct net_message {
    void *opaque[8];
} net_message;

/* The directory must outlive the network. `seed` spreads readers over a daemon's ports. */
gstage_status network_open(const contact_directory *directory, int threads, uint64_t seed,
                           network **result, gstage_error *error);

/* Every connection must have been closed. Safe on NULL. */
void network_close(network *n);

int network_thread_count(const network *n);

/* Counts daemons as they come and go, so that enough descriptors are kept free for them. */
void network_count_daemons(network *n, int change);

/* The daemon's address, or NULL if it cannot be reached from this host. */
const char *network_endpoint(const network *n, const contact *daemon);

gstage_status network_connect(network *n, const contact *daemon, connection_kind kind,
                              connection **result, gstage_error *error);

/* Waits until a message is there on a connection that has been watched since the last wait. */
void network_watch(network *n, connection *c);
void network_wait(network *n, int milliseconds);

/* Never blocks. Frees the buffer's bytes. */
void connection_send(connection *c, buffer *message);

/* Never blocks. False if no message is there. */
bool connection_receive(connection *c, net_message *message);

/* These two accept a connection that is NULL, which is not broken. */
bool connection_is_broken(connection *c);
void connection_close(connection **c);

void net_message_init(net_message *message);
void net_message_move(net_message *to, net_message *from);
void net_message_close(net_message *message);
span net_message_bytes(net_message *message);

#endif
