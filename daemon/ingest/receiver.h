/* A thread that takes one writer's slabs from UCX into an arena, and raises their flags. Each
 * writer has a UCX worker of its own, so none can reach another's arena, and closing the worker
 * ends whatever a dead writer left half done. */
#ifndef DAEMON_INGEST_RECEIVER_H
#define DAEMON_INGEST_RECEIVER_H

#include "daemon/ingest/context.h"

typedef struct receiver receiver;

gstage_status receiver_open(const writer_context *writer, const engine *target, receiver **result,
                            gstage_error *error);

/* `r` may be NULL. */
void receiver_close(receiver *r);

/* The writer has announced a slab. */
void receiver_expect(receiver *r);
span receiver_address(const receiver *r);

/* Sets where a segment lies; NULL for nowhere. False while a slab is on its way into it. */
bool receiver_place(receiver *r, uint32_t number, const gstage_arena *memory);

#endif
