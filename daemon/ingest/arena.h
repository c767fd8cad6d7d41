/* A writer's arena: the segments of host or GPU memory that its puts are copied into. This decides
 * by which route the data comes, and how much of each engine's budget the writer gets. */
#ifndef DAEMON_INGEST_ARENA_H
#define DAEMON_INGEST_ARENA_H

#include "daemon/ingest/context.h"
#include "daemon/ingest/slab.h"

typedef struct arena arena;

typedef struct arena_traffic {
    uint64_t bytes;   /* of all slabs so far */
    const char *path; /* the name of the way by which most of them came */
} arena_traffic;

arena *arena_create(const writer_context *writer);

/* No slab may be left in it. */
void arena_destroy(arena *a);
arena_traffic arena_measure(const arena *a);

/* These two handle CONTROL_ASK and CONTROL_RETURN. */
gstage_status arena_grant(arena *a, const control_ask *request, gstage_error *error);
gstage_status arena_return(arena *a, uint32_t number, gstage_error *error);

/* Sets where the bytes of a new slab are, and keeps their segment until arena_remove_slab. Returns
 * false if the announced place is not inside a segment. */
bool arena_add_slab(arena *a, const control_slab *announced, uint64_t sequence, slab *s);
void arena_remove_slab(arena *a, const slab *s);

/* Makes memory that a writer can map, and cannot shrink. */
gstage_status shared_memory_create(gstage_arena *memory, gstage_error *error);

#endif
