/* The transport for a daemon on this host. Tiles are decoded where they lie in its store, or copied
 * from an arena on the target's GPU. */
#ifndef READER_TRANSPORT_MAPPED_H
#define READER_TRANSPORT_MAPPED_H

#include "client/reader/transport/transfer.h"

extern const tile_transport mapped_transport;

#endif
