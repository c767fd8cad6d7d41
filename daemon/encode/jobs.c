/* Runs jobs on the engines' threads, and takes their checksums on the workers. */
#include "daemon/encode/encoder.h"

#include "common/codec/chunk.h"
#include "common/codec/chunk_header.h"
#include "common/wire/wire.h"

/* Waking a worker takes longer than encoding this much. */
enum { INLINE_BYTES = 16 << 10 };

enum { CHECKSUM_HELPERS = 8, BYTES_PER_HELPER = 4 << 20 };

/* Jobs that are waiting for a GPU go together, up to this size, since a burst of kernels costs two
 * context switches and the daemon two sleeps, however small it is. */
enum { BURST_BYTES = 1 << 30 };

bool engine_is_busy(const engine *on) {
    return on->jobs >= on->most_jobs || (on->jobs >= 2 && on->bytes >= (size_t)2 * BURST_BYTES);
}

static void job_notify(task *notice) {
    encode_job *job = (encode_job *)((char *)notice - offsetof(encode_job, notice));
    if (job->consumed)
        job->consumed(job);
}

static void gpu_give_up(engine *on, const gstage_error *cause) {
    if (on->about.unusable[0])
        return;
    gpu_mark_unusable(&on->about, cause);
    log_line(LOG_WARNING, "GPU %d's arrays are staged through the host from now on: %s", on->device,
             cause->text);
    if (on->given_up)
        on->given_up(on, on->user);
}

static void job_deliver(task *work) {
    encode_job *job = (encode_job *)work;
    if (job->gpu_failure.status == GSTAGE_GPU_ERROR)
        gpu_give_up(job->engine, &job->gpu_failure);
    job->owner->jobs--;
    job->engine->jobs--;
    job->engine->bytes -= job->bytes;
    job->engine->busy_seconds += job->work.device_seconds;
    job->finished(job);
}

/* The checksum has just brought the chunk into the cache. Finding a range cannot fail. */
static void find_range(const engine *host, gstage_tile *tile) {
    gstage_tile on_host = *tile;
    on_host.data = tile->chunk + sizeof(chunk_header);
    on_host.operation = GSTAGE_OP_RANGE;
    host->api->encode(host->state, &(gstage_job){.device = -1, .tiles = &on_host, .tile_count = 1},
                      NULL);
    tile->range = on_host.range;
}

/* True for the last helper to finish. */
static bool take_checksums(encode_job *job) {
    for (size_t i; job->checksums && !job->error.status &&
                   (i = job->next_checksum++) < job->work.tile_count;) {
        gstage_tile *tile = &job->work.tiles[i];
        job->checksums[i] = chunk_checksum(tile->chunk, tile->chunk_size);
        if (tile->operation == GSTAGE_OP_COPY)
            find_range(&job->owner->engines[0], tile);
    }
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
        job->gpu_failure = outcome;
        if (outcome.status)
            job->error.status = job_rescue(job, &job->error);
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

static void job_count(encoder *e, encode_job *job) {
    job->owner = e;
    e->jobs++;
    job->engine->jobs++;
    job->engine->bytes += job->bytes;
}

static void download_run(task *work) {
    encode_job *job = (encode_job *)work;
    const engine *on = job->engine;
    job->error.status = on->api->transfer(on->state, on->device, &job->transfer, &job->error);
    job->gpu_failure = job->error;
    mailbox_post(job->owner->mail, &job->task, job_deliver);
}

void encoder_download(encoder *e, encode_job *job) {
    job_count(e, job);
    job->task.run = download_run;
    pool_submit(job->engine->threads, &job->task);
}

void encoder_submit(encoder *e, encode_job *job) {
    engine *on = job->engine;
    job->task.run = host_run;
    job->work.device = (job->copied_from ? job->copied_from : on)->device;
    job->work.scratch_limit = on->scratch_limit;
    for (size_t i = 0; i < job->work.tile_count; i++)
        job->bytes += gstage_tile_bytes(&job->work.tiles[i]);
    job_count(e, job);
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
