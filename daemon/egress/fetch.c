/* Tiles go out straight from the store. Of one that is wanted only in part, a worker sends the cut.
 */
#include "daemon/egress/egress.h"

#include "common/array/cut.h"

typedef struct sending {
    task task;
    egress *owner;
    account *account;
    size_t cost;
    stored_tile tile;
    tile_reply reply;
    uint8_t *cut; /* from malloc */
    uint32_t cut_size;
    fetch_request request;
    _Atomic(account *) debtor; /* set last: it publishes the rest to ZeroMQ's thread */
} sending;

static account *account_for(egress *e, const peer *from) {
    VECTOR_EACH (each, &e->accounts)
        if (peer_equals(&(*each)->peer, from))
            return *each;
    account *added = must_allocate(sizeof *added);
    added->peer = *from;
    must(VECTOR_PUSH(&e->accounts, added));
    return added;
}

static void account_release(egress *e, account *a) {
    if (--a->sends)
        return;
    for (size_t i = 0; i < e->accounts.count; i++)
        if (e->accounts.items[i] == a)
            VECTOR_REMOVE(&e->accounts, i, 1);
    free(a);
}

static void sending_end(task *work) {
    sending *s = (sending *)work;
    if (s->tile.home)
        piece_release(s->owner->store, s->tile.home);
    account_release(s->owner, s->account);
    free(s->cut);
    free(s);
}

/* On any thread. */
static void written(void *data, void *context) {
    (void)data;
    sending *s = context;
    account *debtor = s->debtor;
    debtor->owing -= s->cost;
    mailbox_post(s->owner->mail, &s->task, sending_end);
}

static void send_tile(task *work) {
    sending *s = (sending *)work;
    const void *data = s->cut ? s->cut : s->tile.chunk;
    size_t size = s->cut ? s->cut_size : s->tile.row.chunk_size;
    if (s->reply.status) {
        data = "";
        size = 0;
    }
    zmq_msg_t chunk;
    must(!zmq_msg_init_data(&chunk, (void *)data, size, written, s));
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_TILE);
    wire_tile_reply(&message, &s->reply);
    s->owner->bytes_out += size;
    s->debtor = s->account;
    peer_send(&s->account->peer, &out, &chunk);
}

static gstage_status make_cut(sending *s) {
    const fetch_request *request = &s->request;
    int ndim = (int)request->ndim;
    size_t size = s->tile.element_size;
    chunk_claim whole = {s->tile.chunk,
                         s->tile.row.chunk_size,
                         s->tile.checksum,
                         box_volume(ndim, request->shape),
                         size,
                         0,
                         0};
    char *room = chunk_thread_buffer(0);
    strided_copy copy = {.to = chunk_thread_buffer(1), .element_size = size, .ndim = ndim};
    must(room && copy.to);
    TRY(cut_decode(request, whole, room, &copy, NULL));
    memcpy(copy.count, request->cut.count, sizeof copy.count);
    box_dense_strides(ndim, request->cut.count, size, copy.to_strides);
    copy_run(&copy);
    size_t bytes = box_volume(ndim, request->cut.count) * size;
    s->cut = must_allocate(gstage_chunk_bound(bytes));
    TRY(chunk_encode(copy.to, bytes, size, CHUNK_FAST, s->cut, &s->cut_size, NULL));
    s->reply.checksum = chunk_checksum(s->cut, s->cut_size);
    return GSTAGE_OK;
}

static void cut_tile(task *work) {
    sending *s = (sending *)work;
    s->reply.status = make_cut(s);
    mailbox_post(s->owner->mail, &s->task, send_tile);
}

/* The tile is not held for the reader: if it goes meanwhile, its checksum will not match. */
static void send_place(egress *e, const peer *to, uint64_t tag, const stored_tile *tile) {
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_PLACE);
    wire_tile_reply(&message, &(tile_reply){tag, GSTAGE_OK, tile->checksum});
    wire_u64(&message, &(uint64_t){(uintptr_t)tile->chunk});
    e->bytes_out += tile->row.chunk_size;
    peer_send(to, &out, NULL);
}

static gstage_status fetch_one(egress *e, account *payer, bool locates,
                               const fetch_request *request, gstage_error *error) {
    stored_tile tile = store_find_tile(e->store, request->part, request->tile);
    if (locates && fetch_can_locate(request, tile.row.chunk_size)) {
        send_place(e, &payer->peer, request->tag, &tile);
        return GSTAGE_OK;
    }
    size_t cost = fetch_cost(request, tile.row.chunk_size, tile.element_size);
    /* ZeroMQ may let go of a tile a little after the reader has it, hence the slack. */
    if (payer->owing + cost > 2 * PROTOCOL_CREDIT)
        return FAIL(error, GSTAGE_TOO_LARGE, "the reader asked for more than its credit of %s",
                    text_size(PROTOCOL_CREDIT).text);
    sending *s = must_allocate(sizeof *s);
    *s = (sending){.task.run = cut_tile,
                   .owner = e,
                   .account = payer,
                   .cost = cost,
                   .tile = tile,
                   .reply = {request->tag, tile.home ? GSTAGE_OK : GSTAGE_STEP_GONE, tile.checksum},
                   .request = *request};
    payer->owing += cost;
    payer->sends++;
    if (tile.home)
        piece_acquire(tile.home);
    if (tile.home && request->ndim)
        pool_submit(e->workers, &s->task);
    else
        send_tile(&s->task);
    return GSTAGE_OK;
}

gstage_status fetch_receive(egress *e, const peer *from, bool locates, wire *message,
                            gstage_error *error) {
    account *payer = account_for(e, from);
    payer->sends++;
    gstage_status status = GSTAGE_OK;
    while (!status && wire_has_more(message)) {
        fetch_request request = {0};
        wire_fetch_request(message, &request);
        status = message->failed ? FAIL(error, GSTAGE_CORRUPT, "the reader's request is malformed")
                                 : fetch_one(e, payer, locates, &request, error);
    }
    account_release(e, payer);
    return status;
}
