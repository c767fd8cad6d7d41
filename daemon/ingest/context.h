/* The plain data that the modules of ingest share: what the daemon lends them, and who a writer is.
 */
#ifndef DAEMON_INGEST_CONTEXT_H
#define DAEMON_INGEST_CONTEXT_H

#include "daemon/encode/encoder.h"
#include "daemon/ledger/ledger.h"

#include <sys/queue.h>

/* There is one of these for all writers. */
typedef struct ingest_context {
    const config *settings;
    store *store;
    size_t store_capacity;
    ledger *ledger;
    encoder *encoder;
    char ucx_devices[128];             /* for writers on other nodes */
    LIST_HEAD(, arena) arenas;         /* arena.c keeps this */
    LIST_HEAD(, admission) admissions; /* admission.c keeps this */
    uint64_t step_bytes;               /* of one step of each writer; writer.c keeps this */
    size_t host_copy_bytes;            /* host_encode.c keeps this */
} ingest_context;

/* Uncompressed steps of this size could not be written while the ones before them are read, and
 * might not fit at all. */
static inline bool steps_crowd_store(const ingest_context *shared) {
    return shared->step_bytes > shared->store_capacity / 2;
}

/* Only writer.c changes this. */
typedef struct writer_context {
    ingest_context *shared;
    channel *link; /* NULL once the writer has gone */
    ledger_writer *entry;
    const config *settings; /* those of its job */
    name_buffer stream;
    uint32_t rank;
    bool remote;
    bool foreign;            /* in another PID namespace, which UCX's shared memory cannot cross */
    _Atomic uint32_t *flags; /* see CONTROL_FLAGS */
} writer_context;

#endif
