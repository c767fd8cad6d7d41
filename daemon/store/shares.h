/* What readers on this host can reach without the daemon: the tickets of common/wire/sharing.h, and
 * the arenas on GPUs. Only the loop thread uses this. */
#ifndef DAEMON_STORE_SHARES_H
#define DAEMON_STORE_SHARES_H

#include "daemon/base.h"

#include <gstage/backend.h>

typedef struct share_table share_table;

/* `table` is zeroed memory that readers can map. */
share_table *shares_create(void *table, size_t size);
void shares_destroy(share_table *all);

/* Returns 0 if the table is full. */
uint64_t ticket_issue(share_table *all, bool is_landing);

/* Both do nothing for ticket 0. The first returns the ticket without its mark of landing. */
uint64_t ticket_land(share_table *all, uint64_t ticket);
void ticket_revoke(share_table *all, uint64_t ticket);

typedef struct shared_arena {
    uint64_t ticket;
    uint8_t uuid[16];
    gstage_arena memory;
} shared_arena;

/* Lets readers import an exported arena, through a copy of its descriptor. Removing one that was
 * not added does nothing. */
void shares_add_arena(share_table *all, const uint8_t uuid[16], const gstage_arena *memory);
void shares_remove_arena(share_table *all, const void *data);

/* Both return NULL if there is none. The result is valid until an arena is added or removed. */
const shared_arena *shares_arena_at(const share_table *all, const void *address);
const shared_arena *shares_arena_of(const share_table *all, uint64_t ticket);

/* Counts a reader that reads into this GPU, or with -1 one that has left. */
void shares_count_reader(share_table *all, const uint8_t uuid[16], int change);
bool shares_gpu_is_wanted(const share_table *all, const uint8_t uuid[16]);

#endif
