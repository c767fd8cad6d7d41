/* An engine runs jobs on the host's worker threads, or on one GPU. These calls are for the loop
 * thread, except for engine_enter. */
#ifndef DAEMON_ENCODE_ENGINE_H
#define DAEMON_ENCODE_ENGINE_H

#include "daemon/encode/job.h"
#include "daemon/mailbox.h"
#include "daemon/store/heap.h"

/* An engine's memory for writers' arenas. On a GPU they share one budget with the scratch memory,
 * which takes up to two thirds of it while steps are being compressed, and otherwise leaves it to
 * them. */
typedef struct arena_budget {
    /* The engine keeps these. */
    size_t total;
    size_t most;  /* that arenas can ever have */
    size_t limit; /* that they are to keep to at present */
    size_t scratch;
    size_t kept; /* of the limit, for the first segments of writers that have yet to come */
    /* Ingest keeps these. */
    size_t used, peak;
    size_t reserved; /* spans have needed arenas of this size, so the limit stays above it */
    size_t writers;  /* that have asked for an arena here */
} arena_budget;

typedef struct engine_facts {
    int device;          /* -1 for the host */
    gstage_device about; /* of a GPU */
    bool finds_bounds;   /* it takes tiles that have a relative bound */
    size_t job_size;     /* of a GPU: the most that engine_tile_cost should come to in one job */
    size_t slow_bytes;   /* of a GPU: fewer have landed before a reader's copy of them could end */
    size_t jobs;         /* that have not finished */
    double busy_seconds;
} engine_facts;

/* The backend, the store, the workers and the mailbox outlive the engine, and a GPU's engine has
 * those of the host's. `memory` is the budget of the GPU's memory. */
engine *engine_create_host(const backend *b, const heap *store, pool *workers, int worker_count,
                           mailbox *mail, size_t arena_limit);
gstage_status engine_create_gpu(const backend *b, int device, engine *host, size_t memory,
                                engine **result, gstage_error *error);

/* Ends a GPU's threads. What is left of its jobs is done as the mailbox is emptied. */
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

/* The bytes that a tile takes of the store or of a GPU's scratch memory, whichever is more. */
size_t engine_tile_cost(const engine *gpu, const gstage_tile *tile);

/* Does the tiles' operations. A tiny job on the host has finished by the time this returns. A GPU's
 * jobs start with the next engine_flush, so that they share their kernels and copies. */
void engine_submit(encode_job *job);
void engine_flush(engine *gpu);

/* Copies from a GPU's arena to the host. */
void engine_download(encode_job *job);

/* These are for GPUs only. */
gstage_status engine_create_arena(const engine *gpu, gstage_arena *arena, gstage_error *error);
void engine_destroy_arena(const engine *gpu, const gstage_arena *arena);

/* Brings the budget up to date, and gives back scratch memory that is not needed. */
void engine_share_memory(engine *gpu);

/* `notify` is called when arenas exceed a new limit, or the daemon stops using the GPU. */
void engine_on_recall(engine *gpu, void (*notify)(engine *gpu, void *context), void *context);

/* Makes a GPU the calling thread's current one. For the host it does nothing. */
gstage_status engine_enter(const engine *on, gstage_error *error);

#endif
