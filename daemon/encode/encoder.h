/* The encoder opens the backends, and has the engines: one for the host, and one for each GPU.
 * Slabs on a GPU go to the backend that the configuration names. Slabs in host memory go to the
 * host backend, unless the named one works on host memory and so takes its place. */
#ifndef DAEMON_ENCODE_ENCODER_H
#define DAEMON_ENCODE_ENCODER_H

#include "daemon/encode/engine.h"
#include "daemon/store/heap.h"

typedef struct encoder encoder;

typedef struct encoder_setup {
    const config *settings;
    const heap *store;
    pool *workers;
    int worker_count;
    mailbox *mail;
    size_t host_arena_limit;
} encoder_setup;

typedef struct encoder_facts {
    const char *backend_name;
    int worker_count;
    engine *host;
    engine *gpus[GSTAGE_MAX_DEVICES]; /* by their device numbers */
    int gpu_count;
} encoder_facts;

gstage_status encoder_create(const encoder_setup *setup, encoder **result, gstage_error *error);

/* To shut down, the caller stops the encoder, which waits for the GPUs' jobs. It then stops the
 * workers, empties the mailbox, and destroys the encoder. Both calls accept NULL. */
void encoder_stop(encoder *e);
void encoder_destroy(encoder *e);

const encoder_facts *encoder_describe(const encoder *e);

/* NULL if the daemon does not see that GPU. */
engine *encoder_find_gpu(const encoder *e, const uint8_t uuid[16]);

/* Starts the jobs that the GPUs have been given. */
void encoder_flush(const encoder *e);

/* True if no engine has a job that has not finished. */
bool encoder_is_idle(const encoder *e);

#endif
