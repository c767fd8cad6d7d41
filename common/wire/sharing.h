/* How a daemon shares its store with the readers on its host.
 *
 * The store is a file in memory, which readers map read-only. It begins with a table of tickets.
 * Each piece of the store that a reader is told of has a ticket, and so has each arena. The daemon
 * clears a ticket before it reuses the memory, so what a reader has read is good if the ticket is
 * still there afterwards. Nothing is held for a reader, and so one that hangs delays nobody. */
#ifndef COMMON_WIRE_SHARING_H
#define COMMON_WIRE_SHARING_H

#include "common/os/contact.h"
#include "common/wire/wire.h"

#include <stdio.h>
#include <sys/socket.h>

#define SHARING_VERSION 1
#define SHARING_MOST_LOCATED 1024 /* tiles in one request */

/* From its highest bit down, a ticket is a serial number, its slot in the table, and this bit. */
#define TICKET_LANDING UINT64_C(1) /* the piece's bytes are still on their way from an arena */
#define TICKET_SLOTS (UINT64_C(1) << 24)

static inline uint64_t ticket_slot(uint64_t ticket) {
    return ticket / 2 % TICKET_SLOTS;
}

/* The messages on the daemon's sharing socket, which is a channel. A request that is answered
 * begins with a serial number, and its answer has the same kind and number. */
enum sharing_kind {
    SHARING_OPEN = 1, /* version, secret. Answer: the store's size, and its descriptor */
    SHARING_LOCATE,   /* any number of (part, tile). Answer: a carried_tile for each */
    SHARING_ARENA,    /* its ticket. Answer: its size or 0, its GPU's UUID, and its descriptor */
    SHARING_GPU,      /* the UUID of a GPU that the reader reads into. There is no answer */
};

/* The sharing socket has an abstract address. */
static inline struct sockaddr_un sharing_address(const contact *daemon) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "gstage-%s", daemon->store);
    return address;
}

#endif
