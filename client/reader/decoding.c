#include "client/reader/decoding.h"

#include <sys/eventfd.h>

/* Waking a thread takes longer than decoding this much. */
enum { INLINE_BYTES = 32 << 10 };

typedef struct chore {
    task task;
    decoding *owner;
    arrival tile;
    zmq_msg_t chunk;
} chore;

void decoding_fail(decoding *d, const gstage_error *cause) {
    if (d->failures++ == 0)
        d->failure = *cause;
}

static void decode(chore *c) {
    decoding *d = c->owner;
    errand *e = c->tile.errand;
    gstage_error cause;
    if (!d->failures && c->tile.pid)
        e->eluded = !errand_place_from(e, c->tile.pid, c->tile.address, c->tile.checksum);
    else if (!d->failures && errand_place(e, zmq_msg_data(&c->chunk), zmq_msg_size(&c->chunk),
                                          c->tile.checksum, &cause))
        decoding_fail(d, &cause);
    zmq_msg_close(&c->chunk);
    d->held -= e->cost;
    free(c);
}

static void decode_in_pool(task *work) {
    decoding *d = ((chore *)work)->owner;
    int bell = d->reader->bell;
    bool frees_room = ((chore *)work)->tile.errand->cost;
    decode((chore *)work);
    if (--d->running == 0 || frees_room) /* after which `d` may be gone */
        eventfd_write(bell, 1);
}

gstage_status decoding_add(decoding *d, arrival tile, zmq_msg_t *chunk, gstage_error *error) {
    gstage_reader *r = d->reader;
    const slab *s = tile.errand->slab;
    /* After the last tile the calling thread would only wait. */
    bool in_pool = d->awaited > 1 &&
                   box_volume((int)s->ndim, s->tile) * gstage_type_size(s->type) > INLINE_BYTES;
    if (in_pool && !r->decoders)
        TRY(pool_create(r->threads, "gstage-decode", &r->decoders, error));
    chore *c = malloc(sizeof *c);
    if (!c)
        return FAIL_MEMORY(error);
    *c = (chore){.task.run = decode_in_pool, .owner = d, .tile = tile};
    zmq_msg_init(&c->chunk);
    zmq_msg_move(&c->chunk, chunk);
    r->traffic.data_bytes += tile.pid ? slab_row(s, tile.errand->tile).chunk_size : 0;
    tile.errand->has_come = true;
    d->awaited--;
    d->running += in_pool;
    if (in_pool)
        pool_submit(r->decoders, &c->task);
    else
        decode(c);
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
    int bell = d->reader->bell;
    patience p = patience_start(d->reader->patience);
    for (eventfd_t rings; d->running; eventfd_read(bell, &rings)) {
        zmq_poll(&(zmq_pollitem_t){.fd = bell, .events = ZMQ_POLLIN}, 1, PATIENCE_SLICE_MS);
        if (!d->failures && patience_left(&p) == GSTAGE_INTERRUPTED)
            decoding_fail(d, &(gstage_error){GSTAGE_INTERRUPTED, "interrupted while decoding"});
    }
    return d->failures ? FAIL(error, d->failure.status, "%s", d->failure.text) : GSTAGE_OK;
}
