/* The writers' way into the store. Calls in this directory run one way, from top to bottom:
 *
 *   ingest                             all writers, which take turns
 *   writer                             one writer's messages
 *   dispatch, record, arena            what happens to each item, and where its bytes are
 *   tile_job, range_scan, host_encode  the three kinds of job
 *   early                              steps that are read in the arena
 *   admission, bounds, receiver        memory in the store, error bounds, and UCX
 *   queue, slab_job, declarations      the order of items, and the completion of jobs
 *   slab                               the states of a slab
 */
#ifndef DAEMON_INGEST_H
#define DAEMON_INGEST_H

#include "daemon/encode/encoder.h"
#include "daemon/ingest/writer.h"
#include "daemon/ledger/ledger.h"

typedef struct ingest ingest;

/* `ucx_devices` are those that writers on other nodes come through. */
ingest *ingest_create(const config *settings, store *s, ledger *l, encoder *e,
                      const char *ucx_devices);

/* No job may be running. `in` may be NULL. */
void ingest_destroy(ingest *in);

/* Welcomes the writer on its link, unless it fails. */
gstage_status ingest_open_writer(ingest *in, channel *link, const control_open *request, int pid,
                                 bool remote, writer **result, gstage_error *error);

typedef struct ingest_activity {
    bool awaits_flags; /* of slabs, which go up without any event */
    bool has_connected, has_blocked;
    bool steps_are_coming; /* that are ended, and not held up by a full store */
} ingest_activity;

/* Moves every writer's queue on as far as it can go, and says how things then stand. */
ingest_activity ingest_advance(ingest *in);

/* Whether steps are so large that `compression: auto` compresses them for any reader. */
bool ingest_is_crowded(const ingest *in);

/* The writers in the order of their opening. Returns NULL past the last. */
const writer *ingest_writer_at(const ingest *in, size_t index);

/* The daemon is about to stop, so the steps that have not reached the store are lost. */
void ingest_give_up(ingest *in);

#endif
