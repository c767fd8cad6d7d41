/* The transport for a daemon on this host: the decoding threads copy chunks out of its memory. */
#ifndef READER_TRANSPORT_DIRECT_H
#define READER_TRANSPORT_DIRECT_H

#include "client/reader/transport/transfer.h"

extern const tile_transport direct_transport;

/* Whether the daemon is on this host, and no copy from it has failed. */
static inline bool direct_can_reach(const peer *daemon) {
    return daemon->direct.pid && !daemon->direct.has_failed;
}

/* Gives the decoder a tile that lies at this address in its daemon. */
gstage_status direct_submit(transfer *t, tile_fetch *fetch, uint64_t checksum, uint64_t address,
                            gstage_error *error);

#endif
