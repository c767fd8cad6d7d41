/* The readers' way out of the store. Calls in this directory run one way, from top to bottom:
 *
 *   egress                       the sockets, who is let in, and which module takes a request
 *   sessions, fetch, requests    the readers' standing questions, their tiles, and the commands
 *   sharing                      the mapped store, for readers on this host
 *   tuning                       what is sent unasked, for small steps and slow links
 *   port                         one ZeroMQ socket, and its peers
 */
#ifndef DAEMON_EGRESS_EGRESS_H
#define DAEMON_EGRESS_EGRESS_H

#include "daemon/egress/context.h"

#include <uv.h>

typedef struct egress egress;

/* Listens on loopback, and on `address` unless that is NULL. Fills in the addresses and keys of the
 * context's contact. The result is to be closed whatever the status. */
gstage_status egress_open(const egress_context *context, uv_loop_t *loop, int io_threads,
                          const char *address, egress **result, gstage_error *error);

/* Stops sending and receiving. `e` may be NULL. */
void egress_stop(egress *e);

/* Comes once the workers and the mail are done. `e` may be NULL. */
void egress_close(egress *e);

/* Takes some of the requests that have come. */
void egress_receive(egress *e);

/* Sends each reader the answer to its question, if that has changed. */
void egress_answer(egress *e);

/* Lets readers know that the daemon lives, and finds those that do not. */
void egress_ping(egress *e);

/* This must be the last call before the loop sleeps, since a send can hide a socket's event. */
bool egress_has_requests(egress *e);
bool egress_has_readers(const egress *e);
uint64_t egress_sent_bytes(const egress *e);

#endif
