#include "client/reader/decoding.h"

#include "common/codec/chunk.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <sys/uio.h>

/* Waking a thread takes longer than decoding this much, so smaller tiles go together. */
enum { CHORE_BYTES = 64 << 10, CHORE_TILES = 32 };

/* Chunks that are no further apart are copied out of a daemon in one piece. */
enum { WIDEST_GAP = 64 };

/* How long the calling thread waits for the last tiles before it goes to sleep. */
#define BRIEF_SECONDS 60e-6

typedef struct chore {
    task task;
    decoding *owner;
    size_t count, bytes;
    arrival tiles[CHORE_TILES];
    zmq_msg_t chunks[CHORE_TILES];
} chore;

void decoding_fail(decoding *d, const gstage_error *cause) {
    if (d->failures++ == 0)
        d->failure = *cause;
}

static size_t chunk_size(const arrival *tile) {
    return slab_row(tile->errand->slab, tile->errand->tile).chunk_size;
}

/* Places some tiles that lie in a daemon, and returns how many. Their checksums are taken of a
 * private copy, so nothing that the daemon does can tear them. */
static size_t place_located(const arrival *tiles, size_t most) {
    const size_t room = gstage_chunk_bound(GSTAGE_TILE_BYTES);
    struct iovec pieces[CHORE_TILES];
    size_t offsets[CHORE_TILES];
    size_t count = 0;
    size_t piece_count = 0;
    size_t size = 0;
    for (uint64_t end = 0; count < most && tiles[count].pid == tiles->pid; count++) {
        uint64_t address = tiles[count].address;
        size_t length = chunk_size(&tiles[count]);
        if (count && size + WIDEST_GAP + length > room)
            break;
        bool joins = count && address - end < WIDEST_GAP;
        if (!joins)
            pieces[piece_count++] = (struct iovec){(void *)(uintptr_t)address, 0};
        size_t gap = joins ? address - end : 0;
        pieces[piece_count - 1].iov_len += gap + length;
        offsets[count] = size + gap;
        size += gap + length;
        end = address + length;
    }
    char *copy = chunk_thread_buffer(1);
    bool copied = copy && size <= room &&
                  process_vm_readv(tiles->pid, &(struct iovec){copy, size}, 1, pieces, piece_count,
                                   0) == (ssize_t)size;
    for (size_t i = 0; i < count; i++)
        tiles[i].errand->eluded =
            !copied || errand_place(tiles[i].errand, copy + offsets[i], chunk_size(&tiles[i]),
                                    tiles[i].checksum, NULL);
    return count;
}

/* Returns the credit that this has freed. */
static size_t decode(chore *c) {
    decoding *d = c->owner;
    for (size_t i = 0; i < c->count && !d->failures;) {
        const arrival *tile = &c->tiles[i];
        gstage_error cause;
        if (!tile->pid && errand_place(tile->errand, zmq_msg_data(&c->chunks[i]),
                                       zmq_msg_size(&c->chunks[i]), tile->checksum, &cause))
            decoding_fail(d, &cause);
        i += tile->pid ? place_located(tile, c->count - i) : 1;
    }
    size_t cost = 0;
    for (size_t i = 0; i < c->count; i++) {
        zmq_msg_close(&c->chunks[i]);
        cost += c->tiles[i].errand->cost;
    }
    d->held -= cost;
    free(c);
    return cost;
}

static void decode_in_pool(task *work) {
    decoding *d = ((chore *)work)->owner;
    int bell = d->reader->bell;
    bool frees_room = decode((chore *)work);
    if (--d->running == 0 || frees_room) /* after which `d` may be gone */
        eventfd_write(bell, 1);
}

void decoding_flush(decoding *d) {
    if (d->filling)
        decode(d->filling);
    d->filling = NULL;
}

gstage_status decoding_add(decoding *d, arrival tile, zmq_msg_t *chunk, gstage_error *error) {
    gstage_reader *r = d->reader;
    if (!d->filling) {
        if (!(d->filling = malloc(sizeof *d->filling)))
            return FAIL_MEMORY(error);
        d->filling->task.run = decode_in_pool;
        d->filling->owner = d;
        d->filling->count = d->filling->bytes = 0;
    }
    chore *c = d->filling;
    const slab *s = tile.errand->slab;
    c->bytes += box_volume((int)s->ndim, s->tile) * gstage_type_size(s->type);
    c->tiles[c->count] = tile;
    zmq_msg_init(&c->chunks[c->count]);
    zmq_msg_move(&c->chunks[c->count++], chunk);
    r->traffic.data_bytes += tile.pid ? chunk_size(&tile) : 0;
    tile.errand->has_come = true;
    /* After the last tile the calling thread would only wait. */
    if (--d->awaited == 0 || (c->bytes < CHORE_BYTES && c->count < CHORE_TILES))
        return GSTAGE_OK;
    if (!r->decoders)
        TRY(pool_create(r->threads, "gstage-decode", &r->decoders, error));
    d->filling = NULL;
    d->running++;
    pool_submit(r->decoders, &c->task);
    return GSTAGE_OK;
}

gstage_status decoding_add_carried(decoding *d, errand_list *errands, gstage_error *error) {
    const gstage_reader *r = d->reader;
    VECTOR_EACH (e, errands) {
        const slab *s = e->slab;
        int pid = s->located ? source_process(r, r->step_sources.items[s->source]) : 0;
        if (!s->carried || (s->located && (!pid || errand_request(e, &(box){0}).ndim)))
            continue;
        carried_tile tile = r->catalog.carried.items[s->carried - 1 + e->tile];
        zmq_msg_t chunk; /* with no function to free the bytes, it owns nothing */
        zmq_msg_init_data(&chunk, (void *)tile.chunk.data, tile.chunk.size, NULL, NULL);
        TRY(decoding_add(d, (arrival){e, tile.checksum, pid, tile.address}, &chunk, error));
    }
    return GSTAGE_OK;
}

gstage_status decoding_finish(decoding *d, gstage_error *error) {
    const gstage_reader *r = d->reader;
    deadline p = deadline_start(r->deadline);
    decoding_flush(d);
    for (double sleep_at = clock_now() + BRIEF_SECONDS; d->running;) {
        if (pool_help(r->decoders)) {
            sleep_at = clock_now() + BRIEF_SECONDS;
        } else if (clock_now() < sleep_at) {
            sched_yield();
        } else {
            zmq_poll(&(zmq_pollitem_t){.fd = r->bell, .events = ZMQ_POLLIN}, 1, DEADLINE_SLICE_MS);
            eventfd_read(r->bell, &(eventfd_t){0});
        }
        if (!d->failures && deadline_check(&p) == GSTAGE_INTERRUPTED)
            decoding_fail(d, &(gstage_error){GSTAGE_INTERRUPTED, "interrupted while decoding"});
    }
    return d->failures ? FAIL(error, d->failure.status, "%s", d->failure.text) : GSTAGE_OK;
}
