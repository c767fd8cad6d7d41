/* One rank of a simulation, as the daemon sees it: its messages, their way into the store, and its
 * going away. */
#ifndef DAEMON_INGEST_WRITER_H
#define DAEMON_INGEST_WRITER_H

#include "common/wire/control.h"

struct ingest_context;
typedef struct writer writer;

/* For the owner of the writer's link. */

/* Takes one message. After a failure, the caller is to disconnect the writer. */
gstage_status writer_receive(writer *w, uint32_t kind, wire *message, gstage_error *error);

/* The link is about to go, and the caller forgets the writer. The steps that the writer has ended
 * are still stored. */
void writer_disconnect(writer *w);

typedef struct writer_status {
    const char *stream;
    uint32_t rank;
    int pid;
    bool connected;
    uint64_t stored_steps;
    size_t open_steps;      /* that it has ended, and that are not stored yet */
    double blocked_since;   /* 0 unless it is waiting for the store */
    const char *blocked_by; /* empty unless it has been told so */
    uint64_t put_bytes;
    const char *path; /* by which most of them came */
} writer_status;

/* The texts are valid until the writer next changes. */
writer_status writer_describe(const writer *w);

/* For ingest.c. */

gstage_status writer_open(struct ingest_context *shared, channel *link, const control_open *request,
                          int pid, bool remote, writer **result, gstage_error *error);

/* No job may be running. What is still queued is discarded. */
void writer_destroy(writer *w);

/* Starts what jobs it can. Returns true if it waits for the flag of a slab. */
bool writer_dispatch(writer *w);

/* Releases and records the items whose jobs are done. Returns true if any has been recorded, or has
 * left the queue. */
bool writer_retire(writer *w);
void writer_send_progress(writer *w);

/* Whether it has gone, and its queue is empty. */
bool writer_is_finished(const writer *w);

/* The daemon is about to stop, so the steps that have not reached the store are lost. */
void writer_give_up(writer *w);

#endif
