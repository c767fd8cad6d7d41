#include "daemon/encode/encoder.h"

#include "common/chunk.h"
#include "common/plugin.h"
#include "common/wire.h"

/* Waking a worker takes longer than encoding this much. */
enum { INLINE_BYTES = 16 << 10 };

enum { CHECKSUM_HELPERS = 8, BYTES_PER_HELPER = 4 << 20, LEAST_DEVICE_BUDGET = 16 << 20 };

/* Jobs that are waiting for a GPU go together, up to this size, since a burst of kernels costs two
 * context switches and the daemon two sleeps, however small it is. */
enum { BURST_BYTES = 1 << 30, GPU_JOBS = 64 };

gstage_status backend_open(const char *name, const heap *memory, engine *result,
                           gstage_device *devices, int *count, gstage_error *error) {
    char plugin[64];
    snprintf(plugin, sizeof plugin, "backend_%s", name);
    const gstage_backend_api *api;
    TRY(plugin_load(plugin, "gstage_backend", GSTAGE_BACKEND_VERSION, (const void **)&api, error));
    gstage_backend_setup setup = {memory->base, memory->capacity};
    TRY(api->open(&setup, &result->state, devices, count, error));
    result->api = api;
    return GSTAGE_OK;
}

const char *backend_for_gpus(const config *settings) {
    return backend_names[settings->backend == BACKEND_AUTO ? BACKEND_CUDA : settings->backend];
}

static gstage_status open_gpus(encoder *e, const char *name, const config *settings,
                               const heap *memory, gstage_error *error) {
    gstage_device devices[GSTAGE_MAX_DEVICES];
    int count = 0;
    engine shared = {.most_jobs = GPU_JOBS};
    TRY(backend_open(name, memory, &shared, devices, &count, error));
    if (!count && !shared.api->create_arena) { /* it takes the place of the host backend */
        engine *host = &e->engines[0];
        host->api->close(host->state);
        host->api = shared.api;
        host->state = shared.state;
        e->backend = name;
        return GSTAGE_OK;
    }
    bool any_usable = false;
    for (int i = 0; i < count; i++)
        any_usable |= !devices[i].unusable[0];
    if (!any_usable) {
        shared.api->close(shared.state);
        return count ? FAIL(error, GSTAGE_GPU_ERROR, "%s: %s", devices[0].name, devices[0].unusable)
                     : FAIL(error, GSTAGE_GPU_ERROR, "there is no GPU");
    }
    for (int i = 0; i < count; i++) {
        engine *gpu = &e->engines[e->engine_count++];
        uint64_t budget =
            max_u64(amount_of(settings->device_memory, devices[i].memory), LEAST_DEVICE_BUDGET);
        *gpu = shared;
        pthread_mutex_init(&gpu->lock, NULL);
        gpu->device = i;
        gpu->about = devices[i];
        gpu->scratch_limit = budget / 3;
        gpu->arena_budget = budget - gpu->scratch_limit;
        if (devices[i].unusable[0])
            log_line(LOG_WARNING, "GPU %d's arrays will be staged through the host: %s", i,
                     devices[i].unusable);
        else
            TRY(pool_create(1, "gstage-gpu", &gpu->threads, error));
    }
    e->backend = name;
    return GSTAGE_OK;
}

gstage_status encoder_open(encoder *e, const config *settings, const heap *memory, pool *workers,
                           int worker_count, mailbox *mail, gstage_error *error) {
    *e = (encoder){.backend = "host", .mail = mail, .workers = workers, .engine_count = 1};
    engine *host = &e->engines[0];
    *host = (engine){.device = -1, .threads = workers, .most_jobs = 2 * (size_t)worker_count};
    int none;
    gstage_error cause;
    if (backend_open("host", memory, host, NULL, &none, &cause))
        return FAIL(error, cause.status, "the host backend cannot start: %.900s", cause.text);
    if (settings->backend == BACKEND_HOST) {
        log_line(LOG_INFO, "backend: host");
        return GSTAGE_OK;
    }
    bool automatic = settings->backend == BACKEND_AUTO;
    const char *name = backend_for_gpus(settings);
    if (!open_gpus(e, name, settings, memory, &cause))
        log_line(LOG_INFO, "backend: %s, on %s", name,
                 e->engine_count > 1 ? e->engines[1].about.name : "host memory");
    else if (automatic && e->engine_count == 1)
        log_line(LOG_INFO, "backend: host, since CUDA is not usable (%s)", cause.text);
    else
        return FAIL(error, cause.status, "backend %s cannot start: %.900s", name, cause.text);
    return GSTAGE_OK;
}

void encoder_stop(encoder *e) {
    for (int i = 1; i < e->engine_count; i++)
        pool_destroy(e->engines[i].threads);
}

void encoder_close(encoder *e) {
    for (int i = 0; i < e->engine_count && i < 2; i++) /* the GPUs share one state */
        if (e->engines[i].api)
            e->engines[i].api->close(e->engines[i].state);
}

engine *encoder_find_gpu(encoder *e, const uint8_t uuid[16]) {
    for (int i = 1; i < e->engine_count; i++)
        if (!memcmp(e->engines[i].about.uuid, uuid, sizeof e->engines[i].about.uuid))
            return &e->engines[i];
    return NULL;
}

bool engine_is_busy(const engine *on) {
    return on->jobs >= on->most_jobs || (on->jobs >= 2 && on->bytes >= (size_t)2 * BURST_BYTES);
}

static void job_notify(task *notice) {
    encode_job *job = (encode_job *)((char *)notice - offsetof(encode_job, notice));
    if (job->consumed)
        job->consumed(job);
}

static void job_deliver(task *work) {
    encode_job *job = (encode_job *)work;
    job->owner->jobs--;
    job->engine->jobs--;
    job->engine->bytes -= job->bytes;
    job->engine->busy_seconds += job->work.device_seconds;
    job->finished(job);
}

/* True for the last helper to finish. */
static bool take_checksums(encode_job *job) {
    for (size_t i;
         job->checksums && !job->error.status && (i = job->next_checksum++) < job->work.tile_count;)
        job->checksums[i] = chunk_checksum(job->work.tiles[i].chunk, job->work.tiles[i].chunk_size);
    return --job->helpers == 0;
}

static void help(encode_job *job) {
    if (take_checksums(job))
        mailbox_post(job->owner->mail, &job->task, job_deliver);
}

typedef struct helper {
    task task;
    encode_job *job;
} helper;

static void helper_run(task *work) {
    encode_job *job = ((helper *)work)->job;
    free(work);
    help(job);
}

static void host_run(task *work) {
    encode_job *job = (encode_job *)work;
    engine *on = job->engine;
    job->error.status = on->api->encode(on->state, &job->work, &job->error);
    mailbox_post(job->owner->mail, &job->notice, job_notify);
    job->helpers = 1;
    help(job);
}

/* A GPU's thread has better things to do than checksums. */
static void gpu_job_end(encode_job *job) {
    mailbox_post(job->owner->mail, &job->notice, job_notify);
    size_t helpers = min_u64(CHECKSUM_HELPERS, job->bytes / BYTES_PER_HELPER + 1);
    pool *workers = job->owner->workers;
    job->helpers = helpers;
    for (size_t i = 0; i < helpers; i++) {
        helper *added = must_allocate(sizeof *added);
        *added = (helper){{.run = helper_run}, job};
        pool_submit(workers, &added->task);
    }
}

/* The jobs of the next burst, linked; or NULL. */
static encode_job *take_waiting(engine *on) {
    pthread_mutex_lock(&on->lock);
    encode_job *first = on->first_waiting;
    encode_job **link = &first;
    for (size_t bytes = 0; *link && (!bytes || bytes + (*link)->bytes <= BURST_BYTES);
         link = &(*link)->next_waiting)
        bytes += (*link)->bytes;
    on->first_waiting = *link;
    *link = NULL;
    pthread_mutex_unlock(&on->lock);
    return first;
}

typedef struct turn {
    task task;
    engine *engine;
} turn;

/* There is one turn for each job, so some find nothing left. */
static void gpu_run(task *work) {
    engine *on = ((turn *)work)->engine;
    free(work);
    encode_job *first = take_waiting(on);
    if (!first)
        return;
    buffer tiles = {0};
    for (const encode_job *job = first; job; job = job->next_waiting)
        must(buffer_append(&tiles, job->work.tiles, job->work.tile_count * sizeof(gstage_tile)));
    gstage_job burst = first->work;
    burst.tiles = (gstage_tile *)tiles.items;
    burst.tile_count = tiles.count / sizeof(gstage_tile);
    gstage_error outcome = {0};
    outcome.status = on->api->encode(on->state, &burst, &outcome);
    first->work.device_seconds = burst.device_seconds;
    for (encode_job *job = first, *next; job; job = next) {
        next = job->next_waiting;
        memcpy(job->work.tiles, burst.tiles, job->work.tile_count * sizeof(gstage_tile));
        burst.tiles += job->work.tile_count;
        job->error = outcome;
        gpu_job_end(job);
    }
    free(tiles.items);
}

static void gpu_submit(engine *on, encode_job *job) {
    pthread_mutex_lock(&on->lock);
    *(on->first_waiting ? &on->last_waiting->next_waiting : &on->first_waiting) = job;
    on->last_waiting = job;
    pthread_mutex_unlock(&on->lock);
    turn *added = must_allocate(sizeof *added);
    *added = (turn){{.run = gpu_run}, on};
    pool_submit(on->threads, &added->task);
}

void encoder_submit(encoder *e, encode_job *job) {
    engine *on = job->engine;
    job->owner = e;
    job->task.run = host_run;
    job->work.device = on->device;
    job->work.scratch_limit = on->scratch_limit;
    for (size_t i = 0; i < job->work.tile_count; i++)
        job->bytes += tile_bytes(&job->work.tiles[i]);
    e->jobs++;
    on->jobs++;
    on->bytes += job->bytes;
    if (on->device >= 0) {
        gpu_submit(on, job);
    } else if (job->bytes > INLINE_BYTES) {
        pool_submit(on->threads, &job->task);
    } else {
        job->error.status = on->api->encode(on->state, &job->work, &job->error);
        job_notify(&job->notice);
        take_checksums(job);
        job_deliver(&job->task);
    }
}
