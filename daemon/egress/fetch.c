#include "daemon/egress/fetch.h"

#include "common/codec/cut.h"
#include "daemon/disk/reading.h"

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
    const egress_context *context;
    LIST_HEAD(, account) accounts;
    uint64_t sent_bytes;
    bool has_stopped, has_warned;
};

typedef struct tile_send {
    task task;
    fetcher *owner;
    account *account;
    size_t cost;
    stored_tile tile;
    log_name log;  /* of a tile that is only on the disk */
    void *loaded;  /* from malloc, with its chunk */
    char *failure; /* why that could not be read */
    tile_reply reply;
    uint8_t *cut; /* from malloc */
    uint32_t cut_size;
    fetch_request request;
    /* `account` again. Storing it last makes the other fields visible to ZeroMQ's thread. */
    _Atomic(account *) published;
} tile_send;

fetcher *fetcher_create(const egress_context *context) {
    fetcher *f = must_allocate(sizeof *f);
    f->context = context;
    return f;
}

void fetcher_stop(fetcher *f) {
    f->has_stopped = true;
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
    if (s->tile.home)
        piece_release(s->owner->context->store, s->tile.home);
    account_release(s->account);
    free(s->cut);
    free(s->loaded);
    free(s->failure);
    free(s);
}

/* ZeroMQ calls this, on any thread, when it no longer needs the chunk. */
static void on_written(void *data, void *context) {
    (void)data;
    tile_send *s = context;
    account *payer = s->published;
    payer->unwritten -= s->cost;
    mailbox_post(s->owner->context->mail, &s->task, tile_send_free);
}

static void send_tile(task *work) {
    tile_send *s = (tile_send *)work;
    const void *data = s->cut ? s->cut : s->tile.chunk;
    size_t size = s->cut ? s->cut_size : s->tile.row.chunk_size;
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

static gstage_status make_cut(tile_send *s) {
    const fetch_request *request = &s->request;
    int ndim = (int)request->ndim;
    size_t size = s->tile.element_size;
    chunk_claim whole = {.data = s->tile.chunk,
                         .size = s->tile.row.chunk_size,
                         .checksum = s->tile.checksum,
                         .elements = box_volume(ndim, request->shape),
                         .element_size = size,
                         .is_mapped = s->tile.lacks_checksum};
    s->cut = must_allocate(gstage_chunk_bound(box_volume(ndim, request->cut.count) * size));
    TRY(cut_encode(request, whole, s->cut, &s->cut_size, NULL));
    s->reply.checksum = chunk_checksum(s->cut, s->cut_size);
    return GSTAGE_OK;
}

/* On a worker. */
static void prepare_tile(task *work) {
    tile_send *s = (tile_send *)work;
    if (s->request.ndim)
        s->reply.status = make_cut(s);
    else
        s->reply.checksum = stored_tile_checksum(&s->tile);
    mailbox_post(s->owner->context->mail, &s->task, send_tile);
}

static void send_unreadable(task *work) {
    tile_send *s = (tile_send *)work;
    if (disk_has_freed(s->owner->context->disk, s->log, s->tile.address)) {
        s->reply.status = GSTAGE_STEP_GONE;
    } else if (!s->owner->has_warned) {
        log_line(LOG_WARNING, "a tile cannot be read back, and others may not: %s", s->failure);
        s->owner->has_warned = true;
    }
    send_tile(work);
}

/* On one of the disk's threads. */
static void load_tile(task *work) {
    tile_send *s = (tile_send *)work;
    blob_ref blob = {s->tile.address, s->tile.row.chunk_size, s->tile.checksum};
    const void *chunk = NULL;
    gstage_error cause;
    s->reply.status = disk_files_read_chunk(disk_get_files(s->owner->context->disk), s->log, blob,
                                            &s->loaded, &chunk, &cause);
    s->tile.chunk = chunk;
    if (!s->reply.status) {
        prepare_tile(work);
        return;
    }
    s->failure = must_copy(cause.text);
    mailbox_post(s->owner->context->mail, &s->task, send_unreadable);
}

static void start_send(task *work) {
    tile_send *s = (tile_send *)work;
    piece *home = s->tile.home;
    if (home && piece_describe(home) == PIECE_LANDING) {
        piece_await_landing(home, work);
        return;
    }
    if (!home && s->tile.address && !s->owner->has_stopped) {
        work->run = load_tile;
        disk_submit(s->owner->context->disk, work);
        return;
    }
    if (!home || piece_describe(home) == PIECE_DAMAGED)
        s->reply.status = home ? GSTAGE_CORRUPT : GSTAGE_STEP_GONE;
    work->run = prepare_tile;
    if (s->reply.status || s->owner->has_stopped || !(s->request.ndim || s->tile.lacks_checksum))
        send_tile(work);
    else
        pool_submit(s->owner->context->workers, work);
}

static gstage_status fetch_one(fetcher *f, account *payer, const fetch_request *request,
                               gstage_error *error) {
    stored_tile tile = store_find_tile(f->context->store, request->part, request->tile);
    size_t cost = fetch_cost(request, tile.row.chunk_size, tile.element_size);
    /* ZeroMQ may let go of a tile a little after the reader has it, hence the slack. */
    if (payer->unwritten + cost > 2 * PROTOCOL_CREDIT)
        return FAIL(error, GSTAGE_TOO_LARGE, "the reader asked for more than its credit of %s",
                    text_size(PROTOCOL_CREDIT).text);
    tile_send *s = must_allocate(sizeof *s);
    *s = (tile_send){.task.run = start_send,
                     .owner = f,
                     .account = payer,
                     .cost = cost,
                     .tile = tile,
                     .reply = {request->tag, GSTAGE_OK, tile.checksum},
                     .request = *request};
    payer->unwritten += cost;
    payer->references++;
    if (tile.home)
        piece_acquire(tile.home);
    else if (tile.address)
        s->log = part_describe(store_find_part(f->context->store, request->part))->log;
    start_send(&s->task);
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
