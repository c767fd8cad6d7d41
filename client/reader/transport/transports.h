/* Brings tiles from the daemons to the decoder, each by the first transport that can reach it. */
#ifndef READER_TRANSPORT_TRANSPORTS_H
#define READER_TRANSPORT_TRANSPORTS_H

#include "client/reader/transport/transfer.h"

/* The peer starts as all zero, and stays at its address until it is detached. */
void transports_attach(peer *daemon, network *n, const contact *address);
void transports_detach(peer *daemon);

/* Whether the reader has a use for the places of tiles in the daemon's memory. */
bool transports_want_addresses(const peer *daemon);

/* Lets go of memory that the daemon has freed. It is called between reads, about once a second. */
void transports_tidy(peer *daemon);

/* Returns once every tile is in its target, or the read has failed and no thread works on it. It
 * reorders and overwrites the list of tiles. */
gstage_status transports_fetch(transfer *t, gstage_error *error);

#endif
