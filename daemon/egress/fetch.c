#include "daemon/egress/fetch.h"

#include "common/codec/cut.h"

#include <stdatomic.h>
#include <sys/queue.h>

/* How much of its credit a connection is using. It exists while the connection has sends. */
typedef struct account {
    LIST_ENTRY(account) link;
    peer peer;
    atomic_size_t unwritten; /* bytes that it has asked for, and ZeroMQ has not yet written */
    size_t references;       /* its sends, and the request that is being read */
} account;

struct fetcher {
    lender *tiles;
    LIST_HEAD(, account) accounts;
    uint64_t sent_bytes;
};

typedef struct tile_send {
    tile_loan loan;
    fetcher *owner;
    account *account;
    size_t cost;
    tile_reply reply;
    uint8_t *cut; /* from malloc */
    uint32_t cut_size;
    fetch_request request;
    /* `account` again. Storing it last makes the other fields visible to ZeroMQ's thread. */
    _Atomic(account *) published;
} tile_send;

fetcher *fetcher_create(lender *tiles) {
    fetcher *f = must_allocate(sizeof *f);
    f->tiles = tiles;
    return f;
}

void fetcher_destroy(fetcher *f) {
    assert(LIST_EMPTY(&f->accounts));
    free(f);
}

uint64_t fetcher_sent_bytes(const fetcher *f) {
    return f->sent_bytes;
}

static account *account_acquire(fetcher *f, const peer *from) {
    account *a;
    LIST_FOREACH (a, &f->accounts, link)
        if (peer_equals(&a->peer, from))
            break;
    if (!a) {
        a = must_allocate(sizeof *a);
        a->peer = *from;
        LIST_INSERT_HEAD(&f->accounts, a, link);
    }
    a->references++;
    return a;
}

static void account_release(account *a) {
    if (--a->references)
        return;
    assert(!a->unwritten);
    LIST_REMOVE(a, link);
    free(a);
}

static void tile_send_free(task *work) {
    tile_send *s = (tile_send *)work;
    loan_end(&s->loan);
    account_release(s->account);
    free(s->cut);
    free(s);
}

/* ZeroMQ calls this, on any thread, when it no longer needs the chunk. */
static void on_written(void *data, void *context) {
    (void)data;
    tile_send *s = context;
    account *payer = s->published;
    payer->unwritten -= s->cost;
    mailbox_post(s->owner->tiles->context->mail, &s->loan.task, tile_send_free);
}

static void send_tile(task *work) {
    tile_send *s = (tile_send *)work;
    const void *data = s->cut ? s->cut : s->loan.tile.chunk;
    size_t size = s->cut ? s->cut_size : s->loan.tile.row.chunk_size;
    s->reply.status = s->loan.status;
    if (s->reply.status) {
        data = "";
        size = 0;
    }
    zmq_msg_t chunk;
    must(!zmq_msg_init_data(&chunk, (void *)data, size, on_written, s));
    buffer out = {0};
    wire message = wire_writer(&out);
    wire_kind(&message, PROTOCOL_TILE);
    wire_tile_reply(&message, &s->reply);
    s->owner->sent_bytes += size;
    s->published = s->account;
    peer_send(&s->account->peer, &out, &chunk);
}

static gstage_status make_cut(tile_loan *loan) {
    tile_send *s = (tile_send *)loan;
    const fetch_request *request = &s->request;
    int ndim = (int)request->ndim;
    size_t size = loan->tile.element_size;
    chunk_claim whole = loan_claim(loan, box_volume(ndim, request->shape));
    s->cut = must_allocate(gstage_chunk_bound(box_volume(ndim, request->cut.count) * size));
    TRY(cut_encode(request, whole, s->cut, &s->cut_size, NULL));
    s->reply.checksum = chunk_checksum(s->cut, s->cut_size);
    return GSTAGE_OK;
}

static gstage_status take_checksum(tile_loan *loan) {
    ((tile_send *)loan)->reply.checksum = stored_tile_checksum(&loan->tile);
    return GSTAGE_OK;
}

static gstage_status fetch_one(fetcher *f, account *payer, const fetch_request *request,
                               gstage_error *error) {
    stored_tile tile = store_find_tile(f->tiles->context->store, request->part, request->tile);
    size_t cost = fetch_cost(request, tile.row.chunk_size, tile.element_size);
    /* ZeroMQ may let go of a tile a little after the reader has it, hence the slack. */
    if (payer->unwritten + cost > 2 * PROTOCOL_CREDIT)
        return FAIL(error, GSTAGE_TOO_LARGE, "the reader asked for more than its credit of %s",
                    text_size(PROTOCOL_CREDIT).text);
    tile_send *s = must_allocate(sizeof *s);
    *s = (tile_send){.loan = {.from = f->tiles, .done = send_tile, .tile = tile},
                     .owner = f,
                     .account = payer,
                     .cost = cost,
                     .reply = {request->tag, GSTAGE_OK, tile.checksum},
                     .request = *request};
    payer->unwritten += cost;
    payer->references++;
    if (request->ndim || tile.lacks_checksum)
        s->loan.use = request->ndim ? make_cut : take_checksum;
    loan_begin(&s->loan, request->part);
    return GSTAGE_OK;
}

gstage_status fetcher_receive(fetcher *f, const peer *from, wire *message, gstage_error *error) {
    account *payer = account_acquire(f, from);
    gstage_status status = GSTAGE_OK;
    while (!status && wire_has_more(message)) {
        fetch_request request = {0};
        wire_fetch_request(message, &request);
        status = message->failed ? FAIL(error, GSTAGE_CORRUPT, "the reader's request is malformed")
                                 : fetch_one(f, payer, &request, error);
    }
    account_release(payer);
    return status;
}
