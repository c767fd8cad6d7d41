/* The transport that reaches every tile. It keeps requests out on several connections to each
 * daemon. A daemon on this host is asked only where its large tiles lie, and those go on to the
 * direct transport. */
#ifndef READER_TRANSPORT_ZEROMQ_H
#define READER_TRANSPORT_ZEROMQ_H

#include "client/reader/transport/transfer.h"

extern const tile_transport zeromq_transport;

#endif
