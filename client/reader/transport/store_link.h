/* A reader's hold on the memory of a daemon on its host: the mapped store, the arenas that it has
 * imported, and the socket through which both come. common/wire/sharing.h has the rules. */
#ifndef READER_TRANSPORT_STORE_LINK_H
#define READER_TRANSPORT_STORE_LINK_H

#include "client/reader/decode/decoder.h"
#include "common/os/contact.h"

typedef struct store_link store_link;

/* Does not wait for the daemon. Returns NULL if it shares nothing with this process. */
store_link *store_link_open(const contact *daemon);
void store_link_close(store_link *link); /* safe on NULL */

/* Whether the store is mapped, or may yet be. */
bool store_link_has_hope(const store_link *link);

/* Returns the mapping, for use with this decoder; or NULL if the daemon has not sent it in time, or
 * has gone. It is called before a read uses this link. */
const tile_mapping *store_link_map(store_link *link, decoder *d);

/* What the table has in a ticket's slot, read after all that this thread has read so far. */
uint64_t store_link_ticket(const store_link *link, uint64_t ticket);

/* Sleeps for a moment. Returns false if the daemon has gone. */
bool store_link_pause(store_link *link);

/* Asks where these tiles are, at most SHARING_MOST_LOCATED. Returns false without an answer. */
bool store_link_locate(store_link *link, tile_fetch *const *tiles, size_t count,
                       carried_tile *places);

/* Tells the daemon, once, that the reader reads into this GPU. */
void store_link_note_gpu(store_link *link, const gpu_access *access);

/* The address of `size` bytes of an arena, or NULL unless it is on that GPU and can be imported. */
const char *store_link_reach_arena(store_link *link, const gpu_access *access,
                                   const carried_tile *place, size_t size);

/* Unmaps the arenas that the daemon has freed, and everything if it has gone. */
void store_link_tidy(store_link *link);

#endif
