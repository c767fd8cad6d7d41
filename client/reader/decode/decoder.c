#include "client/reader/decode/decoder.h"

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
    return d->wakeup_fd < 0 ? FAIL_ERRNO(error, "cannot make an eventfd") : GSTAGE_OK;
}

void decoder_destroy(decoder *d) {
    if (!d)
        return;
    pool_destroy(d->pool);
    if (d->wakeup_fd >= 0)
        close(d->wakeup_fd);
    free(d);
}

void decoder_forget_mapping(decoder *d, const tile_mapping *mapping) {
    (void)d, (void)mapping; /* only the CPU reads mappings so far */
}

void decoder_begin(decoder *d, size_t tiles) {
    assert(!d->filling && !d->running);
    d->awaited = tiles;
    d->charged = 0;
    d->failures = 0;
}

void decoder_fail(decoder *d, const gstage_error *cause) {
    if (d->failures++ == 0)
        d->failure = *cause;
}

/* Places the first tile, and those that are loaded along with it. Returns their number. */
static size_t place_next(decoder *d, arrival *tiles, size_t most) {
    if (!tiles->load) {
        gstage_error cause;
        if (place_tile(tiles, &cause))
            decoder_fail(d, &cause);
        return 1;
    }
    size_t count = tiles->load(tiles, most);
    assert(count >= 1 && count <= most);
    for (const arrival *tile = tiles; tile < tiles + count; tile++)
        tile->fetch->must_refetch = !tile->chunk.data || place_tile(tile, NULL);
    return count;
}

/* Frees the batch, and returns how much of the budget it has given back. */
static size_t run_batch(decode_batch *batch) {
    decoder *d = batch->owner;
    for (size_t i = 0; i < batch->count && !d->failures;)
        i += place_next(d, &batch->tiles[i], batch->count - i);
    size_t cost = 0;
    for (arrival *tile = batch->tiles; tile < batch->tiles + batch->count; tile++) {
        if (tile->release)
            tile->release(tile);
        cost += tile->fetch->cost;
    }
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

gstage_status decoder_submit(decoder *d, gstage_error *error) {
    decode_batch *batch = d->filling;
    tile_fetch *fetch = batch->tiles[batch->count++].fetch;
    const slab *s = fetch->slab;
    batch->bytes += box_volume((int)s->ndim, s->tile) * gstage_type_size(s->type);
    fetch->has_arrived = true;
    /* The calling thread decodes the last batch itself, since it would otherwise only wait. */
    if (--d->awaited == 0 || !tuning_batch_is_full(batch->count, batch->bytes))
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
