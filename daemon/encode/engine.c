#include "daemon/encode/engine.h"

#include "common/codec/chunk.h"
#include "common/codec/chunk_header.h"
#include "common/wire/wire.h"
#include "daemon/base.h"
#include "daemon/encode/host_fallback.h"

/* Waking a worker takes longer than encoding this much. */
enum { INLINE_BYTES = 16 << 10 };

/* Several workers share the checksums of a GPU's job. */
enum { MOST_CHECKSUM_TASKS = 8, BYTES_PER_CHECKSUM_TASK = 4 << 20 };

/* Jobs that are waiting for a GPU are merged up to this size. A burst of kernels costs the
 * simulation two context switches and the daemon two sleeps, however small it is. */
enum { BURST_BYTES = 1 << 30, MOST_GPU_JOBS = 64 };

typedef STAILQ_HEAD(job_list, encode_job) job_list;

struct engine {
    engine_facts facts;
    arena_budget budget;
    const backend *backend;
    engine *host; /* itself, for the host */
    pool *threads;
    mailbox *mail;
    size_t most_jobs;
    size_t job_bytes; /* of the jobs that have not finished */
    pthread_mutex_t lock;
    job_list waiting; /* for a GPU's next burst; under the lock */
    void (*notify_failure)(engine *gpu, void *context);
    void *failure_context;
};

static engine *engine_create(engine initial) {
    engine *on = must_allocate(sizeof *on);
    *on = initial;
    pthread_mutex_init(&on->lock, NULL);
    STAILQ_INIT(&on->waiting);
    return on;
}

engine *engine_create_host(const backend *b, pool *workers, int worker_count, mailbox *mail,
                           size_t arena_limit) {
    engine *host = engine_create((engine){.facts.device = -1,
                                          .budget.limit = arena_limit,
                                          .backend = b,
                                          .threads = workers,
                                          .mail = mail,
                                          .most_jobs = 2 * (size_t)worker_count});
    return host->host = host;
}

gstage_status engine_create_gpu(const backend *b, int device, engine *host, size_t memory,
                                engine **result, gstage_error *error) {
    assert(device >= 0 && device < b->device_count && !engine_is_gpu(host));
    pool *thread = NULL;
    if (!b->devices[device].unusable[0])
        TRY(pool_create(1, "gstage-gpu", &thread, error));
    size_t scratch = memory / 3;
    *result = engine_create(
        (engine){.facts = {.device = device, .about = b->devices[device], .scratch_limit = scratch},
                 .budget.limit = memory - scratch,
                 .backend = b,
                 .host = host,
                 .threads = thread,
                 .mail = host->mail,
                 .most_jobs = MOST_GPU_JOBS});
    return GSTAGE_OK;
}

void engine_stop(engine *on) {
    if (!engine_is_gpu(on))
        return;
    pool_destroy(on->threads);
    on->threads = NULL;
}

void engine_destroy(engine *on) {
    assert(!on->facts.jobs && !on->job_bytes && STAILQ_EMPTY(&on->waiting));
    pthread_mutex_destroy(&on->lock);
    free(on);
}

const engine_facts *engine_describe(const engine *on) {
    return &on->facts;
}

arena_budget *engine_budget(engine *on) {
    return &on->budget;
}

engine *engine_host(const engine *on) {
    return on->host;
}

bool engine_is_busy(const engine *on) {
    return on->facts.jobs >= on->most_jobs ||
           (on->facts.jobs >= 2 && on->job_bytes >= (size_t)2 * BURST_BYTES);
}

gstage_status engine_create_arena(const engine *gpu, gstage_arena *arena, gstage_error *error) {
    assert(engine_is_gpu(gpu) && arena->size % GSTAGE_ARENA_GRAIN == 0);
    return gpu->backend->api->create_arena(gpu->backend->state, gpu->facts.device, arena, error);
}

void engine_destroy_arena(const engine *gpu, const gstage_arena *arena) {
    assert(engine_is_gpu(gpu));
    gpu->backend->api->destroy_arena(gpu->backend->state, gpu->facts.device, arena);
}

size_t engine_scratch_size(const engine *gpu) {
    assert(engine_is_gpu(gpu));
    return gpu->backend->api->scratch_size(gpu->backend->state, gpu->facts.device);
}

void engine_on_failure(engine *gpu, void (*notify)(engine *gpu, void *context), void *context) {
    gpu->notify_failure = notify;
    gpu->failure_context = context;
}

gstage_status engine_enter(const engine *on, gstage_error *error) {
    const backend *b = on->backend;
    return engine_is_gpu(on) ? b->api->enter(b->state, on->facts.device, error) : GSTAGE_OK;
}

/* The beginning and the end of a job, on the loop thread. */

#define JOB_OF(pointer, member) ((encode_job *)((char *)(pointer) - offsetof(encode_job, member)))

static void job_begin(encode_job *job) {
    assert(job->finished && job->engine->threads);
    job->engine->facts.jobs++;
    job->engine->job_bytes += job->bytes;
}

static void job_report_consumed(task *consumed) {
    encode_job *job = JOB_OF(consumed, consumed_task);
    if (job->consumed)
        job->consumed(job);
}

static void gpu_give_up(engine *gpu, const gstage_error *cause) {
    if (gpu->facts.about.unusable[0])
        return;
    backend_mark_unusable(&gpu->facts.about, cause);
    log_line(LOG_WARNING, "GPU %d's arrays are staged through the host from now on: %s",
             gpu->facts.device, cause->text);
    if (gpu->notify_failure)
        gpu->notify_failure(gpu, gpu->failure_context);
}

static void job_finish(task *done) {
    encode_job *job = JOB_OF(done, task);
    engine *on = job->engine;
    assert(on->facts.jobs && on->job_bytes >= job->bytes && !job->checksum_tasks);
    if (job->gpu_failure.status == GSTAGE_GPU_ERROR)
        gpu_give_up(on, &job->gpu_failure);
    on->facts.jobs--;
    on->job_bytes -= job->bytes;
    on->facts.busy_seconds += job->work.device_seconds;
    job->finished(job);
}

/* Checksums, and jobs on the host. */

/* The checksum has just brought the chunk into the cache. Finding a range cannot fail. */
static void find_range_of_copy(const engine *host, gstage_tile *tile) {
    gstage_tile on_host = *tile;
    on_host.data = tile->chunk + sizeof(chunk_header);
    on_host.operation = GSTAGE_OP_RANGE;
    backend_encode_tile(host->backend, &on_host, NULL);
    tile->range = on_host.range;
}

/* Several threads may do this at once. */
static void job_take_checksums(encode_job *job) {
    if (!job->checksums || job->error.status)
        return;
    for (size_t i; (i = job->next_checksum++) < job->work.tile_count;) {
        gstage_tile *tile = &job->work.tiles[i];
        job->checksums[i] =
            tile->has_checksum ? tile->checksum : chunk_checksum(tile->chunk, tile->chunk_size);
        if (tile->operation == GSTAGE_OP_COPY)
            find_range_of_copy(job->engine->host, tile);
    }
}

static void host_encode(encode_job *job) {
    const backend *b = job->engine->backend;
    job->error.status = b->api->encode(b->state, &job->work, &job->error);
}

static void host_run(task *work) {
    encode_job *job = JOB_OF(work, task);
    host_encode(job);
    mailbox_post(job->engine->mail, &job->consumed_task, job_report_consumed);
    job_take_checksums(job);
    mailbox_post(job->engine->mail, &job->task, job_finish);
}

/* Jobs on a GPU. */

/* A task that frees itself, for work that has no task of its own to submit. */
typedef struct call {
    task task;
    void (*function)(void *argument);
    void *argument;
} call;

static void call_run(task *work) {
    call copy = *(call *)work;
    free(work);
    copy.function(copy.argument);
}

static void call_submit(pool *threads, void (*function)(void *argument), void *argument) {
    call *added = must_allocate(sizeof *added);
    *added = (call){{.run = call_run}, function, argument};
    pool_submit(threads, &added->task);
}

static void gpu_job_take_checksums(void *argument) {
    encode_job *job = argument;
    job_take_checksums(job);
    if (--job->checksum_tasks == 0)
        mailbox_post(job->engine->mail, &job->task, job_finish);
}

/* The workers take the checksums, so that the GPU's thread can start the next burst. */
static void gpu_job_end(const engine *gpu, encode_job *job) {
    mailbox_post(gpu->mail, &job->consumed_task, job_report_consumed);
    size_t tasks = min_u64(MOST_CHECKSUM_TASKS, job->bytes / BYTES_PER_CHECKSUM_TASK + 1);
    job->checksum_tasks = tasks;
    for (size_t i = 0; i < tasks; i++)
        call_submit(gpu->host->threads, gpu_job_take_checksums, job);
}

static void gpu_take_burst(engine *gpu, job_list *burst) {
    pthread_mutex_lock(&gpu->lock);
    size_t bytes = 0;
    for (encode_job *job; (job = STAILQ_FIRST(&gpu->waiting)); bytes += job->bytes) {
        if (bytes && bytes + job->bytes > BURST_BYTES)
            break;
        STAILQ_REMOVE_HEAD(&gpu->waiting, link);
        STAILQ_INSERT_TAIL(burst, job, link);
    }
    pthread_mutex_unlock(&gpu->lock);
}

/* This is called once for each job, so it finds nothing if an earlier burst has taken the job. */
static void gpu_run_burst(void *argument) {
    engine *gpu = argument;
    job_list burst = STAILQ_HEAD_INITIALIZER(burst);
    gpu_take_burst(gpu, &burst);
    encode_job *first = STAILQ_FIRST(&burst);
    if (!first)
        return;
    buffer tiles = {0};
    encode_job *job;
    STAILQ_FOREACH(job, &burst, link)
    must(buffer_append(&tiles, job->work.tiles, job->work.tile_count * sizeof(gstage_tile)));
    gstage_job merged = first->work;
    merged.tiles = (gstage_tile *)tiles.items;
    merged.tile_count = tiles.count / sizeof(gstage_tile);
    gstage_error outcome = {0};
    outcome.status = gpu->backend->api->encode(gpu->backend->state, &merged, &outcome);
    first->work.device_seconds = merged.device_seconds;
    for (const gstage_tile *next = merged.tiles; (job = STAILQ_FIRST(&burst));) {
        STAILQ_REMOVE_HEAD(&burst, link);
        memcpy(job->work.tiles, next, job->work.tile_count * sizeof(gstage_tile));
        next += job->work.tile_count;
        job->gpu_failure = outcome;
        if (outcome.status)
            job->error.status =
                host_fallback_encode(gpu->backend, gpu->host->backend, &job->work, &job->error);
        gpu_job_end(gpu, job);
    }
    free(tiles.items);
}

static void gpu_submit(engine *gpu, encode_job *job) {
    pthread_mutex_lock(&gpu->lock);
    STAILQ_INSERT_TAIL(&gpu->waiting, job, link);
    pthread_mutex_unlock(&gpu->lock);
    call_submit(gpu->threads, gpu_run_burst, gpu);
}

static void gpu_run_download(task *work) {
    encode_job *job = JOB_OF(work, task);
    const engine *gpu = job->engine;
    const backend *b = gpu->backend;
    job->error.status = b->api->transfer(b->state, gpu->facts.device, &job->transfer, &job->error);
    job->gpu_failure = job->error;
    mailbox_post(gpu->mail, &job->task, job_finish);
}

void engine_download(encode_job *job) {
    assert(engine_is_gpu(job->engine));
    job_begin(job);
    job->task.run = gpu_run_download;
    pool_submit(job->engine->threads, &job->task);
}

void engine_submit(encode_job *job) {
    engine *on = job->engine;
    assert(!job->copied_from || !engine_is_gpu(on));
    job->work.device = (job->copied_from ? job->copied_from : on)->facts.device;
    job->work.scratch_limit = on->facts.scratch_limit;
    for (size_t i = 0; i < job->work.tile_count; i++) {
        const gstage_tile *tile = &job->work.tiles[i];
        size_t bytes = gstage_tile_bytes(tile);
        assert(bytes && bytes <= GSTAGE_TILE_BYTES);
        assert(gstage_tile_makes_chunk(tile) ? tile->sink && job->checksums : !job->checksums);
        job->bytes += bytes;
    }
    job_begin(job);
    if (engine_is_gpu(on)) {
        gpu_submit(on, job);
    } else if (job->bytes > INLINE_BYTES) {
        job->task.run = host_run;
        pool_submit(on->threads, &job->task);
    } else {
        host_encode(job);
        job_report_consumed(&job->consumed_task);
        job_take_checksums(job);
        job_finish(&job->task);
    }
}
