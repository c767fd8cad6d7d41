/* The backends, and the threads that run jobs on them. Slabs in host memory go to the host
 * backend, unless the chosen one takes its place; those on a GPU go to the one that the
 * configuration chose. */
#ifndef DAEMON_ENCODER_H
#define DAEMON_ENCODER_H

#include "daemon/config/config.h"
#include "daemon/mailbox.h"
#include "daemon/store/heap.h"

#include <pthread.h>
#include <stdatomic.h>

/* The host's processors, or one GPU. */
typedef struct engine {
    const gstage_backend_api *api;
    gstage_backend_state *state;
    int device; /* -1 for the host */
    gstage_device about;
    pool *threads;
    size_t jobs, most_jobs;
    size_t bytes;         /* of those jobs */
    pthread_mutex_t lock; /* for the next two */
    struct encode_job *first_waiting, *last_waiting;
    size_t arena_budget, arena_used, arena_peak, scratch_limit;
    size_t writers; /* that have asked for an arena here */
    double busy_seconds;
    /* Set by whoever has arenas on a GPU, to be told on the loop thread that it is given up. */
    void (*given_up)(struct engine *on, void *user);
    void *user;
} engine;

typedef struct encoder {
    const char *backend; /* the name of the active one */
    mailbox *mail;
    pool *workers;
    int worker_count;
    size_t jobs;
    engine engines[1 + GSTAGE_MAX_DEVICES]; /* the host comes first */
    int engine_count;
} encoder;

typedef struct encode_job {
    task task, notice;
    struct encode_job *next_waiting;
    size_t bytes;
    encoder *owner;
    engine *engine;
    const engine *copied_from; /* the GPU whose tiles the host encodes in its place, or NULL */
    gstage_job work;
    gstage_transfer transfer; /* instead, for encoder_download */
    uint64_t *checksums;      /* NULL if the job makes no chunks */
    atomic_size_t helpers, next_checksum;
    gstage_error error;
    gstage_error gpu_failure; /* even if the host has done the job after all */
    /* On the loop thread. The first, unless NULL, says that the tiles' data is no longer needed. */
    void (*consumed)(struct encode_job *job);
    void (*finished)(struct encode_job *job);
} encode_job;

const char *backend_for_gpus(const config *settings);

/* To be called before anything starts the GPUs' driver. */
void keep_out_of_mps(void);

/* Sets the engine's `api` and `state`. */
gstage_status backend_open(const char *name, const heap *memory, engine *result,
                           gstage_device *devices, int *count, gstage_error *error);

/* The encoder is to be closed whatever the status. */
gstage_status encoder_open(encoder *e, const config *settings, const heap *memory, pool *workers,
                           int worker_count, mailbox *mail, gstage_error *error);

/* Waits for the jobs on GPUs. The workers are the caller's to stop next. */
void encoder_stop(encoder *e);
void encoder_close(encoder *e);

engine *encoder_find_gpu(encoder *e, const uint8_t uuid[16]);

bool engine_is_busy(const engine *on);

/* Encodes the tiles, then takes each chunk's checksum, and the range of one that was only copied.
 * A tiny job is finished on return. */
void encoder_submit(encoder *e, encode_job *job);
void encoder_download(encoder *e, encode_job *job);

/* trial.c. Encodes a sample on a GPU, and checks the result. */
gstage_status gpu_try(const engine *on, gstage_error *error);
void gpu_leave(const engine *on);
void gpu_mark_unusable(gstage_device *about, const gstage_error *cause);

/* Marks the GPUs that fail their trial, and leaves them all. A context takes tenths of a second to
 * make, so one GPU stands for the rest of its model. One that is only full passes. */
void gpus_try(engine backend, gstage_device *devices, int count);

/* rescue.c. On the GPU's thread. */
gstage_status job_rescue(encode_job *job, gstage_error *error);

#endif
