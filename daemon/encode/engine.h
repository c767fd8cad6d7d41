/* An engine runs jobs on the host's worker threads, or on one GPU. These calls are for the loop
 * thread, except for engine_enter. */
#ifndef DAEMON_ENCODE_ENGINE_H
#define DAEMON_ENCODE_ENGINE_H

#include "daemon/encode/backend.h"
#include "daemon/mailbox.h"

#include <stdatomic.h>
#include <sys/queue.h>

typedef struct engine engine;

/* An engine's memory for writers' arenas. Ingest keeps all but the limit up to date. */
typedef struct arena_budget {
    size_t limit, used, peak;
    size_t writers; /* that have asked for an arena here */
} arena_budget;

typedef struct engine_facts {
    int device;          /* -1 for the host */
    gstage_device about; /* of a GPU */
    size_t scratch_limit;
    size_t jobs; /* that have not finished */
    double busy_seconds;
} engine_facts;

typedef struct encode_job {
    /* The caller sets these, and zeroes the rest. */
    engine *engine;
    const engine *copied_from; /* the GPU whose tiles the host encodes in its place, or NULL */
    gstage_job work;           /* its tiles and their count, for engine_submit */
    uint64_t *checksums;       /* gets one for each tile; NULL if the job makes no chunks */
    gstage_transfer transfer;  /* for engine_download */
    /* Both run on the loop thread. The first, which may be NULL and is not called for a download,
     * says that the tiles' data is no longer needed. The second may free the job. */
    void (*consumed)(struct encode_job *job);
    void (*finished)(struct encode_job *job);
    gstage_error error; /* the outcome */
    /* The rest is the engine's own. */
    task task, consumed_task;
    STAILQ_ENTRY(encode_job) link;
    size_t bytes;
    atomic_size_t checksum_tasks, next_checksum;
    gstage_error gpu_failure; /* set even if the host has done the job after all */
} encode_job;

/* The backend, the workers and the mailbox outlive the engine, and a GPU's engine has those of the
 * host's. `memory` is the budget of the GPU's memory, for arenas and for the backend's scratch. */
engine *engine_create_host(const backend *b, pool *workers, int worker_count, mailbox *mail,
                           size_t arena_limit);
gstage_status engine_create_gpu(const backend *b, int device, engine *host, size_t memory,
                                engine **result, gstage_error *error);

/* Waits for a GPU's thread to do its jobs, and ends it. */
void engine_stop(engine *on);
void engine_destroy(engine *on);

const engine_facts *engine_describe(const engine *on);
arena_budget *engine_budget(engine *on);
engine *engine_host(const engine *on);

static inline bool engine_is_gpu(const engine *on) {
    return engine_describe(on)->device >= 0;
}

/* True if it has enough jobs waiting that more would only hold room in the store. */
bool engine_is_busy(const engine *on);

/* Does the tiles' operations, and takes each chunk's checksum. The host finds the range of a tile
 * that was only copied. A tiny job on the host has finished by the time this returns. */
void engine_submit(encode_job *job);

/* Copies from a GPU's arena to the host. */
void engine_download(encode_job *job);

/* These four are for GPUs only. `notify` is called if the daemon stops using the GPU. */
gstage_status engine_create_arena(const engine *gpu, gstage_arena *arena, gstage_error *error);
void engine_destroy_arena(const engine *gpu, const gstage_arena *arena);
size_t engine_scratch_size(const engine *gpu);
void engine_on_failure(engine *gpu, void (*notify)(engine *gpu, void *context), void *context);

/* Makes a GPU the calling thread's current one. For the host it does nothing. */
gstage_status engine_enter(const engine *on, gstage_error *error);

#endif
