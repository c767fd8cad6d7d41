/* The readers' way out: ZeroMQ sockets, the readers' standing questions, and tiles. */
#ifndef DAEMON_EGRESS_H
#define DAEMON_EGRESS_H

#include "common/os/contact.h"
#include "daemon/ledger/ledger.h"
#include "daemon/mailbox.h"

#include <stdatomic.h>
#include <zmq.h>

#define MAX_SESSIONS 4096

/* A ZeroMQ socket that the loop watches. */
typedef struct port {
    void *socket;
    uv_poll_t watch;
    bool unread; /* its descriptor reports only changes, so this is kept until it runs dry */
} port;

/* One connection to a ROUTER socket. */
typedef struct peer {
    port *port;
    uint8_t id[16];
    size_t id_size;
} peer;

typedef struct session session;

/* What a connection has asked for, and ZeroMQ has not yet written. */
typedef struct account {
    peer peer;
    atomic_size_t owing;
    size_t sends; /* not yet back on the loop thread */
} account;

typedef struct egress {
    const config *settings;
    store *store;
    ledger *ledger;
    pool *workers;
    mailbox *mail;
    const contact *contact;
    void *context;
    port local, network, authority;
    VECTOR(session *) sessions;
    VECTOR(account *) accounts;
    uint64_t bytes_out;
} egress;

/* server.c. Fills in the contact's addresses and keys. `address` may be NULL. It is to be closed
 * whatever the status. */
gstage_status egress_open(egress *e, uv_loop_t *loop, int io_threads, const char *address,
                          contact *published, gstage_error *error);

/* Stops sending and receiving; then, once the workers and the mail are done, frees everything. */
void egress_stop(egress *e);
void egress_close(egress *e);

/* Takes some of the requests that have come. */
void egress_receive(egress *e);

/* To be asked last thing before the loop sleeps. */
bool egress_has_requests(egress *e);

/* Sends a message and, unless NULL, `chunk`, which it closes. False if the peer is gone. */
bool peer_send(const peer *to, buffer *message, zmq_msg_t *chunk);
void peer_reject(const peer *to, gstage_error *cause);
bool peer_equals(const peer *a, const peer *b);

/* session.c */
gstage_status session_receive(egress *e, const peer *from, uint32_t kind, wire *message,
                              gstage_error *error);

/* Answers the questions whose answers have changed. */
void sessions_answer(egress *e);

/* Lets readers know that the daemon lives, and finds those that do not. */
void sessions_ping(egress *e);

/* The daemon is stopping. */
void sessions_close(egress *e);

/* requests.c: PROTOCOL_LIST and PROTOCOL_DISCARD. */
gstage_status request_receive(egress *e, const peer *from, uint32_t kind, wire *message,
                              gstage_error *error);

/* fetch.c */
gstage_status fetch_receive(egress *e, const peer *from, bool locates, wire *message,
                            gstage_error *error);

#endif
