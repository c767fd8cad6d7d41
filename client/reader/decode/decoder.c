#include "client/reader/decode/decoder.h"

#include "client/reader/decode/gpu_route.h"
#include "client/reader/decode/place.h"
#include "client/reader/shared/tuning.h"
#include "common/os/pool.h"

#include <assert.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct decode_batch {
    task task;
    decoder *owner;
    size_t count, bytes;
    arrival tiles[TUNING_BATCH_TILES];
} decode_batch;

struct decoder {
    int threads, wakeup_fd;
    pool *pool; /* is started for the first full batch */
    gpu_route *gpus;
    size_t budget;
    /* The rest is about the current read. */
    size_t awaited;
    decode_batch *filling;
    atomic_size_t charged;
    atomic_size_t running; /* batches that the pool has */
    atomic_int failures;
    gstage_error failure; /* the first */
};

gstage_status decoder_create(int threads, decoder **result, gstage_error *error) {
    decoder *d = *result = calloc(1, sizeof *d);
    if (!d)
        return FAIL_MEMORY(error);
    d->threads = threads;
    d->budget = tuning_decode_budget(threads);
    d->wakeup_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (d->wakeup_fd < 0)
        return FAIL_ERRNO(error, "cannot make an eventfd");
    d->gpus = gpu_route_create("decoder_cuda");
    return d->gpus ? GSTAGE_OK : FAIL_MEMORY(error);
}

void decoder_destroy(decoder *d) {
    if (!d)
        return;
    pool_destroy(d->pool);
    gpu_route_destroy(d->gpus);
    if (d->wakeup_fd >= 0)
        close(d->wakeup_fd);
    free(d);
}

void decoder_forget_mapping(decoder *d, const tile_mapping *mapping) {
    gpu_route_forget_mapping(d->gpus, mapping);
}

void decoder_begin(decoder *d, size_t tiles) {
    assert(!d->filling && !d->running);
    d->awaited = tiles;
    d->charged = 0;
    d->failures = 0;
    gpu_route_begin(d->gpus, tiles);
}

void decoder_fail(decoder *d, const gstage_error *cause) {
    if (d->failures++ == 0)
        d->failure = *cause;
}

/* Runs on any thread. */
static void place(decoder *d, const arrival *tile) {
    gstage_error cause;
    bool is_taken = false;
    if (tile->fetch->target->access.api && gpu_route_take_copy(d->gpus, tile, &is_taken, &cause)) {
        decoder_fail(d, &cause);
    } else if (!is_taken && place_tile(tile, &cause)) {
        if (tile->load)
            tile->fetch->must_refetch = true;
        else
            decoder_fail(d, &cause);
    }
}

/* Places the first tile, and those that are loaded along with it. Returns their number. */
static size_t place_next(decoder *d, arrival *tiles, size_t most) {
    size_t count = tiles->load ? tiles->load(tiles, most) : 1;
    assert(count >= 1 && count <= most);
    for (const arrival *tile = tiles; tile < tiles + count; tile++) {
        if (tile->load && !tile->chunk.data)
            tile->fetch->must_refetch = true;
        else
            place(d, tile);
    }
    return count;
}

/* Returns how much of the budget the tile has taken. */
static size_t release(arrival *tile) {
    if (tile->release)
        tile->release(tile);
    return tile->fetch->cost;
}

/* Frees the batch, and returns how much of the budget it has given back. */
static size_t run_batch(decode_batch *batch) {
    decoder *d = batch->owner;
    for (size_t i = 0; i < batch->count && !d->failures;)
        i += place_next(d, &batch->tiles[i], batch->count - i);
    place_finish();
    size_t cost = 0;
    for (arrival *tile = batch->tiles; tile < batch->tiles + batch->count; tile++)
        cost += release(tile);
    d->charged -= cost;
    free(batch);
    return cost;
}

static void run_batch_in_pool(task *work) {
    decode_batch *batch = (decode_batch *)work;
    decoder *d = batch->owner;
    bool frees_budget = run_batch(batch);
    if (--d->running == 0 || frees_budget)
        eventfd_write(d->wakeup_fd, 1);
}

void decoder_flush(decoder *d) {
    if (d->filling)
        run_batch(d->filling);
    d->filling = NULL;
}

arrival *decoder_prepare(decoder *d, tile_fetch *fetch, uint64_t checksum) {
    assert(d->awaited && !fetch->has_arrived);
    if (!d->filling) {
        if (!(d->filling = malloc(sizeof *d->filling)))
            return NULL;
        d->filling->task.run = run_batch_in_pool;
        d->filling->owner = d;
        d->filling->count = d->filling->bytes = 0;
    }
    assert(d->filling->count < TUNING_BATCH_TILES);
    arrival *tile = &d->filling->tiles[d->filling->count];
    *tile = (arrival){.fetch = fetch, .checksum = checksum};
    return tile;
}

/* In bytes to decode. */
static size_t work_of(const arrival *tile) {
    const slab *s = tile->fetch->slab;
    size_t bytes = box_volume((int)s->ndim, s->tile) * gstage_type_size(s->type);
    if (!tile->is_mapped || tile->chunk.size < bytes)
        return bytes;
    box wanted = {{0}, {0}};
    box place = slab_tile_box(s, tile->fetch->tile);
    read_target_select(tile->fetch->target, &place, &wanted);
    return tuning_copy_cost(bytes, box_volume((int)s->ndim, wanted.count));
}

gstage_status decoder_submit(decoder *d, gstage_error *error) {
    decode_batch *batch = d->filling;
    arrival *tile = &batch->tiles[batch->count];
    tile->fetch->has_arrived = true;
    d->awaited--;
    /* The calling thread queues these itself and in order, so that neighbours share a copy. */
    if (arrival_is_shared(tile) && tile->fetch->target->access.api && !d->failures) {
        bool is_taken;
        gstage_status status = gpu_route_take_shared(d->gpus, tile, &is_taken, error);
        if (status || is_taken) {
            d->charged -= release(tile);
            return status;
        }
    }
    batch->count++;
    batch->bytes += work_of(tile);
    /* The calling thread decodes the last batch itself, since it would otherwise only wait. */
    if (!d->awaited || !tuning_batch_is_full(batch->count, batch->bytes))
        return GSTAGE_OK;
    bool is_in_order = tile->is_mapped || tile->load;
    if (is_in_order && tuning_batch_can_grow(batch->count, d->awaited, d->threads) &&
        place_shares_lines(tile))
        return GSTAGE_OK;
    if (!d->pool)
        TRY(pool_create(d->threads, "gstage-decode", &d->pool, error));
    d->filling = NULL;
    d->running++;
    pool_submit(d->pool, &batch->task);
    return GSTAGE_OK;
}

gstage_status decoder_finish(decoder *d, deadline limit, gstage_error *error) {
    assert(!d->awaited || d->failures);
    limit = deadline_start(limit);
    decoder_flush(d);
    for (double sleep_at = clock_now() + TUNING_SPIN_SECONDS; d->running;) {
        if (pool_help(d->pool)) {
            sleep_at = clock_now() + TUNING_SPIN_SECONDS;
        } else if (clock_now() < sleep_at) {
            sched_yield();
        } else {
            poll(&(struct pollfd){.fd = d->wakeup_fd, .events = POLLIN}, 1, DEADLINE_SLICE_MS);
            eventfd_read(d->wakeup_fd, &(eventfd_t){0});
        }
        if (!d->failures && deadline_check(&limit) == GSTAGE_INTERRUPTED)
            decoder_fail(d, &(gstage_error){GSTAGE_INTERRUPTED, "interrupted while decoding"});
    }
    gstage_error cause;
    if (gpu_route_finish(d->gpus, d->failures, &cause))
        decoder_fail(d, &cause);
    return d->failures ? FAIL(error, d->failure.status, "%s", d->failure.text) : GSTAGE_OK;
}

size_t decoder_awaited(const decoder *d) {
    return d->awaited;
}

bool decoder_has_failed(const decoder *d) {
    return d->failures;
}

size_t decoder_budget_left(const decoder *d) {
    return d->budget - d->charged;
}

void decoder_charge(decoder *d, int64_t bytes) {
    d->charged += (size_t)bytes;
    assert(d->charged <= d->budget);
}

int decoder_wakeup_fd(const decoder *d) {
    return d->wakeup_fd;
}
