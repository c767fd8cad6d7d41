#include "daemon/encode/engine.h"

#include "common/codec/chunk.h"
#include "daemon/encode/burst.h"
#include "daemon/encode/landing.h"

/* Waking a worker takes longer than encoding this much. */
enum { INLINE_BYTES = 16 << 10 };

/* While one thread wakes from its landing, which takes milliseconds if a reader has every core, the
 * others' copies keep the bus busy. A landing is small enough that memory on the GPU comes free
 * about once a millisecond. */
enum { LANDING_THREADS = 6, LANDING_BYTES = 60 << 20, SLOW_BYTES = 64 << 20 };

/* Arenas always leave this much of a GPU's budget for scratch memory, which holds two jobs. */
enum { LEAST_SCRATCH = 32 << 20, MOST_KEPT = 64 << 20 };

struct engine {
    engine_facts facts;
    arena_budget budget;
    const backend *backend;
    engine *host; /* itself, for the host */
    const heap *store;
    pool *threads;
    mailbox *mail;
    size_t most_jobs;
    /* The rest is for a GPU. */
    pool *landing_threads;
    scratch *scratch;
    size_t period_bytes; /* submitted since the scratch memory's demand was last aged */
    job_list waiting;    /* for a burst */
    size_t waiting_scratch;
    bool is_in_burst;
    landing *next_landing; /* that jobs are being added to, or NULL */
    void (*notify_recall)(engine *gpu, void *context);
    void *recall_context;
};

engine *engine_create_host(const backend *b, const heap *store, pool *workers, int worker_count,
                           mailbox *mail, size_t arena_limit) {
    engine *host = must_allocate(sizeof *host);
    *host = (engine){.facts.device = -1,
                     .budget = {.total = arena_limit,
                                .most = arena_limit,
                                .limit = arena_limit,
                                .kept = arena_limit / 8},
                     .backend = b,
                     .host = host,
                     .store = store,
                     .threads = workers,
                     .mail = mail,
                     .most_jobs = 2 * (size_t)worker_count};
    return host;
}

static size_t whole_grains(size_t bytes) {
    return bytes / GSTAGE_ARENA_GRAIN * GSTAGE_ARENA_GRAIN;
}

gstage_status engine_create_gpu(const backend *b, int device, engine *host, size_t memory,
                                engine **result, gstage_error *error) {
    assert(device >= 0 && device < b->device_count && !engine_is_gpu(host));
    size_t least = whole_grains(min_u64(LEAST_SCRATCH, memory / 4));
    engine *gpu = must_allocate(sizeof *gpu);
    *gpu = (engine){.facts = {.device = device,
                              .about = b->devices[device],
                              .finds_bounds = b->api->finds_bounds,
                              .job_size = least / 2,
                              .slow_bytes = SLOW_BYTES},
                    .budget = {.total = memory,
                               .most = memory - least,
                               .limit = memory - least,
                               .kept = min_u64(MOST_KEPT, memory / 12)},
                    .backend = b,
                    .host = host,
                    .mail = host->mail,
                    .most_jobs = SIZE_MAX, /* Its arenas hold only so much. */
                    .scratch = scratch_create(b, device, least)};
    STAILQ_INIT(&gpu->waiting);
    gstage_status status = GSTAGE_OK;
    if (!b->devices[device].unusable[0] &&
        !(status = pool_create(1, "gstage-gpu", &gpu->threads, error)))
        status = pool_create(LANDING_THREADS, "gstage-fetch", &gpu->landing_threads, error);
    if (status) {
        engine_stop(gpu);
        engine_destroy(gpu);
    } else {
        *result = gpu;
    }
    return status;
}

void engine_stop(engine *on) {
    if (!engine_is_gpu(on))
        return;
    pool_destroy(on->threads);
    pool_destroy(on->landing_threads);
    on->threads = on->landing_threads = NULL;
}

void engine_destroy(engine *on) {
    assert(!on->facts.jobs && !on->next_landing);
    scratch_destroy(on->scratch);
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
    return on->facts.jobs >= on->most_jobs;
}

gstage_status engine_create_arena(const engine *gpu, gstage_arena *arena, gstage_error *error) {
    assert(engine_is_gpu(gpu) && arena->size % GSTAGE_ARENA_GRAIN == 0);
    return gpu->backend->api->create_arena(gpu->backend->state, gpu->facts.device, arena, error);
}

void engine_destroy_arena(const engine *gpu, const gstage_arena *arena) {
    assert(engine_is_gpu(gpu));
    gpu->backend->api->destroy_arena(gpu->backend->state, gpu->facts.device, arena);
}

void engine_on_recall(engine *gpu, void (*notify)(engine *gpu, void *context), void *context) {
    gpu->notify_recall = notify;
    gpu->recall_context = context;
}

gstage_status engine_enter(const engine *on, gstage_error *error) {
    const backend *b = on->backend;
    return engine_is_gpu(on) ? b->api->enter(b->state, on->facts.device, error) : GSTAGE_OK;
}

/* A GPU's memory. */

/* Returns false if the scratch memory has to empty before it can take its new size. */
static bool share_memory(engine *gpu) {
    arena_budget *budget = &gpu->budget;
    size_t least = budget->total - budget->most;
    if (STAILQ_EMPTY(&gpu->waiting) && (!budget->writers || gpu->facts.about.unusable[0]))
        scratch_forget_demand(gpu->scratch);
    size_t wish = scratch_wish(gpu->scratch);
    size_t spans = min_u64(budget->most, budget->reserved + budget->kept);
    wish = min_u64(wish, whole_grains(min_u64(budget->total / 3 * 2, budget->total - spans)));
    size_t arenas = min_u64(budget->most, budget->used + budget->kept);
    size_t size = min_u64(wish, whole_grains(budget->total - arenas));
    /* It grows only for jobs that wait, and shrinks only for a smaller wish. */
    size_t held = scratch_size(gpu->scratch);
    if (held <= wish && (size < held || !gpu->waiting_scratch))
        size = held;
    bool has_size = !gpu->is_in_burst && scratch_resize(gpu->scratch, size);
    size_t before = budget->limit;
    budget->scratch = scratch_size(gpu->scratch);
    budget->limit = budget->total - max_u64(least, max_u64(wish, budget->scratch));
    if (budget->limit < before && budget->used + budget->kept > budget->limit && gpu->notify_recall)
        gpu->notify_recall(gpu, gpu->recall_context);
    return has_size;
}

void engine_share_memory(engine *gpu) {
    share_memory(gpu);
}

static size_t scratch_needed(const engine *gpu, const gstage_tile *tile) {
    bool is_compressed = gstage_tile_codec(tile) != GSTAGE_CODEC_NONE;
    return is_compressed ? gpu->backend->api->scratch_needed(tile) : 0;
}

size_t engine_tile_cost(const engine *gpu, const gstage_tile *tile) {
    return max_u64(gstage_chunk_bound(gstage_tile_bytes(tile)), scratch_needed(gpu, tile));
}

/* The end of a job, on the loop thread. */

#define JOB_OF(pointer) ((encode_job *)((char *)(pointer) - offsetof(encode_job, task)))

static void job_finish(encode_job *job) {
    assert(job->engine->facts.jobs);
    job->engine->facts.jobs--;
    job->finished(job);
}

static void gpu_note_failure(engine *gpu, const gstage_error *cause) {
    if (cause->status != GSTAGE_GPU_ERROR || gpu->facts.about.unusable[0])
        return;
    backend_mark_unusable(&gpu->facts.about, cause);
    log_line(LOG_WARNING, "GPU %d's arrays are staged through the host from now on: %s",
             gpu->facts.device, cause->text);
    if (gpu->notify_recall)
        gpu->notify_recall(gpu, gpu->recall_context);
}

/* Jobs on the host. */

/* A compressed chunk is bound for a link or a disk, and is in the cache now. So it gets its
 * checksum at once, whereas an uncompressed one may never need any. */
static void host_encode(encode_job *job) {
    const engine *host = job->engine;
    for (size_t i = 0; i < job->extent_count; i++)
        heap_populate(host->store, job->extents[i].data, job->extents[i].size);
    job->error.status = host->backend->api->encode(host->backend->state, &job->work, &job->error);
    EACH_TILE (tile, job) {
        if (job->error.status || tile->has_checksum || gstage_tile_codec(tile) == GSTAGE_CODEC_NONE)
            continue;
        tile->checksum = chunk_checksum(tile->chunk, tile->chunk_size);
        tile->has_checksum = true;
    }
}

static void host_end(task *done) {
    job_finish(JOB_OF(done));
}

static void host_run(task *work) {
    encode_job *job = JOB_OF(work);
    host_encode(job);
    mailbox_post(job->engine->mail, work, host_end);
}

/* Jobs on a GPU. */

/* Once the engine has stopped, the loop thread does the work itself. */
static void run_on(pool *threads, task *work, void (*run)(task *work)) {
    work->run = run;
    if (threads)
        pool_submit(threads, work);
    else
        run(work);
}

static encode_job *take_first(job_list *jobs) {
    encode_job *job = STAILQ_FIRST(jobs);
    if (job)
        STAILQ_REMOVE_HEAD(jobs, link);
    return job;
}

static void end_landing(task *done) {
    landing *l = (landing *)done;
    engine *gpu = l->engine;
    gpu_note_failure(gpu, &l->failure);
    for (encode_job *job; (job = take_first(&l->jobs));) {
        scratch_release(gpu->scratch, &job->hold);
        if (l->failure.status)
            job->error = l->failure;
        job_finish(job);
    }
    landing_destroy(l);
    engine_flush(gpu);
}

static void run_landing(task *work) {
    landing *l = (landing *)work;
    landing_run(l, l->engine->backend, l->engine->facts.device);
    mailbox_post(l->engine->mail, work, end_landing);
}

static void start_landing(engine *gpu) {
    if (!gpu->next_landing)
        return;
    gpu->next_landing->engine = gpu;
    run_on(gpu->landing_threads, &gpu->next_landing->task, run_landing);
    gpu->next_landing = NULL;
}

static void land(engine *gpu, encode_job *job) {
    if (!gpu->next_landing)
        gpu->next_landing = landing_create();
    landing_add(gpu->next_landing, job);
    job->placed(job);
    bool needs_arena = false;
    EACH_TILE (tile, job)
        needs_arena |= gstage_tile_codec(tile) == GSTAGE_CODEC_NONE;
    if (!needs_arena)
        job->consumed(job);
    if (gpu->next_landing->bytes >= LANDING_BYTES)
        start_landing(gpu);
}

static void end_burst(task *done) {
    burst *b = (burst *)done;
    engine *gpu = b->engine;
    gpu->is_in_burst = false;
    gpu->facts.busy_seconds += b->work.device_seconds;
    gpu_note_failure(gpu, &b->failure);
    if (!b->failure.status)
        burst_keep_chunks(b, gpu->scratch);
    engine_flush(gpu); /* The next burst need not wait for what follows. */
    for (encode_job *job; (job = take_first(&b->jobs));) {
        if (b->failure.status || !gstage_tile_makes_chunk(job->work.tiles))
            job_finish(job);
        else
            land(gpu, job);
    }
    burst_destroy(b);
    engine_flush(gpu);
}

static void run_burst(task *work) {
    burst *b = (burst *)work;
    burst_run(b, b->engine->backend, b->engine->host->backend);
    mailbox_post(b->engine->mail, work, end_burst);
}

void engine_flush(engine *gpu) {
    start_landing(gpu);
    if (gpu->waiting_scratch)
        scratch_note_demand(gpu->scratch, burst_demand(gpu->waiting_scratch));
    if (!share_memory(gpu) || STAILQ_EMPTY(&gpu->waiting))
        return;
    burst *b = burst_gather(&gpu->waiting, gpu->waiting_scratch, gpu->scratch, gpu->facts.device);
    if (!b)
        return;
    const encode_job *job;
    STAILQ_FOREACH (job, &b->jobs, link)
        gpu->waiting_scratch -= job->scratch_bytes;
    b->engine = gpu;
    gpu->is_in_burst = true;
    run_on(gpu->threads, &b->task, run_burst);
}

static void gpu_submit(engine *gpu, encode_job *job) {
    assert(job->work.tile_count <= GSTAGE_JOB_TILES);
    gpu->period_bytes += job->bytes;
    if (gpu->period_bytes > gpu->budget.total / 2) {
        gpu->period_bytes = 0;
        scratch_age_demand(gpu->scratch);
    }
    bool needs_kernel = false;
    EACH_TILE (tile, job) {
        job->scratch_bytes += scratch_needed(gpu, tile);
        needs_kernel |= tile->operation != GSTAGE_OP_COPY;
    }
    if (!needs_kernel) {
        land(gpu, job);
        return;
    }
    gpu->waiting_scratch += job->scratch_bytes;
    STAILQ_INSERT_TAIL(&gpu->waiting, job, link);
}

static void end_download(task *done) {
    encode_job *job = JOB_OF(done);
    gpu_note_failure(job->engine, &job->error);
    job_finish(job);
}

static void run_download(task *work) {
    encode_job *job = JOB_OF(work);
    const engine *gpu = job->engine;
    const backend *b = gpu->backend;
    job->error.status = b->api->transfer(b->state, gpu->facts.device, &job->transfer, &job->error);
    mailbox_post(gpu->mail, work, end_download);
}

void engine_download(encode_job *job) {
    assert(engine_is_gpu(job->engine));
    job->engine->facts.jobs++;
    run_on(job->engine->threads, &job->task, run_download);
}

void engine_submit(encode_job *job) {
    engine *on = job->engine;
    assert(!job->copied_from || !engine_is_gpu(on));
    job->work.device = (job->copied_from ? job->copied_from : on)->facts.device;
    EACH_TILE (tile, job) {
        size_t bytes = gstage_tile_bytes(tile);
        assert(bytes && bytes <= GSTAGE_TILE_BYTES);
        assert(gstage_tile_makes_chunk(tile) == (job->extent_count > 0));
        assert(tile->relative_bound <= 0 || on->facts.finds_bounds);
        job->bytes += bytes;
    }
    on->facts.jobs++;
    if (engine_is_gpu(on)) {
        gpu_submit(on, job);
    } else if (job->bytes > INLINE_BYTES) {
        run_on(on->threads, &job->task, host_run);
    } else {
        host_encode(job);
        job_finish(job);
    }
}
