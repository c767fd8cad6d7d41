/* What a transport is, and the plain data that it works on. */
#ifndef READER_TRANSPORT_TRANSFER_H
#define READER_TRANSPORT_TRANSFER_H

#include "client/reader/decode/decoder.h"
#include "client/reader/shared/tuning.h"
#include "client/reader/transport/store_link.h"
#include "client/reader/transport/zeromq_socket.h"
#include "common/recording/blobs.h"

/* One of several connections on which a daemon sends tiles. */
typedef struct lane {
    connection *connection; /* or NULL */
    size_t owed;            /* the credit that its unanswered requests take */
} lane;

/* A daemon as the transports know it. Each transport keeps its own state here. */
typedef struct peer {
    contact contact;
    network *network;
    store_link *store; /* NULL for a daemon on another host */
    struct {
        lane lanes[PROTOCOL_MAX_PORTS];
        uint64_t next_tag;
    } zeromq;
} peer;

/* A tile that was read from shared memory, and the ticket that it had before. */
typedef struct ticket_use {
    tile_fetch *fetch;
    uint64_t ticket;
} ticket_use;

/* The tiles of one read, on their way from the daemons to the decoder. */
typedef struct transfer {
    tile_fetch *fetches;
    size_t count;
    peer *const *peers; /* by a slab's `daemon`; NULL for one that has no part in the step */
    size_t peer_count;
    const carried_tile *carried; /* see a slab's `carried` */
    blob_reader *recording;      /* if the tiles are in one; then there are no peers */
    bool has_read_recording;     /* so those that are left have failed once */
    decoder *decoder;
    tuning *tuning;
    deadline deadline; /* for the next tile, since a large read may take longer in all */
    uint64_t step;
    size_t first_turn; /* makes the members of a group start with different daemons */
    /* Decides whether to give up on a daemon that has sent no tile for this long. */
    bool (*is_lost)(void *context, peer *daemon, double quiet_seconds);
    void *context;
    uint64_t bytes; /* that have come so far */
    VECTOR(ticket_use) tickets;
} transfer;

/* A row of the table in transports.c. */
typedef struct tile_transport {
    /* These set up and tear down the transport's state for a daemon. Either may be NULL. */
    void (*attach)(peer *daemon);
    void (*detach)(peer *daemon);
    /* Gives the decoder each tile that has yet to arrive and that this transport can reach. The
     * tiles are sorted by daemon. */
    gstage_status (*fetch)(transfer *t, gstage_error *error);
    /* Once no thread works on the tiles, marks as `must_refetch` those that may have changed while
     * they were read. It may be NULL. */
    void (*verify)(transfer *t);
} tile_transport;

/* The chunk or the place of a tile, if one came with the index; or NULL. */
static inline const carried_tile *transfer_carried(const transfer *t, const tile_fetch *fetch) {
    return fetch->slab->carried ? &t->carried[fetch->slab->carried - 1 + fetch->tile] : NULL;
}

/* Fails if a daemon that owes replies, and has been quiet for this long, is lost. */
static inline gstage_status transfer_check_daemon(const transfer *t, peer *daemon,
                                                  double quiet_seconds, gstage_error *error) {
    if (!t->is_lost(t->context, daemon, quiet_seconds))
        return GSTAGE_OK;
    return FAIL(error, GSTAGE_DAEMON_LOST, "the daemon of %s is gone, or does not answer",
                daemon->contact.node);
}

/* The error for a status with which a daemon has answered a request for a tile. */
static inline gstage_status transfer_fail_tile(const transfer *t, const tile_fetch *fetch,
                                               uint32_t status, gstage_error *error) {
    return FAIL(error, status == GSTAGE_STEP_GONE ? GSTAGE_STEP_GONE : GSTAGE_CORRUPT,
                "%s, step %llu: %s", text_quote(fetch->slab->name).text,
                (unsigned long long)t->step,
                status == GSTAGE_STEP_GONE ? "the step has had to give way to newer ones"
                                           : "a tile is damaged in the daemon's store");
}

#endif
