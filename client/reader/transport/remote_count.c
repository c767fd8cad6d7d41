#include "client/reader/transport/remote_count.h"

#include "common/wire/bins.h"

#include <math.h>

/* A daemon that has not replied for this long is checked. */
#define QUIET_SECONDS 0.3

/* One daemon's share of the tiles. */
typedef struct share {
    peer *daemon;
    const tile_fetch *first, *next, *end; /* those before `next` have been requested */
    int unanswered;
    double heard_at;
    histogram sum;
} share;

typedef struct counting {
    transfer *transfer;
    VECTOR(share) shares;
    size_t replies;
    count_request request;
    uint64_t replied[COUNT_MOST_BINS];
} counting;

static connection **connection_of(const share *s) {
    return &s->daemon->zeromq.lanes[0].connection;
}

static bool is_open(const share *s) {
    return s->unanswered || s->next < s->end;
}

static gstage_status request_more(counting *c, share *s, gstage_error *error) {
    if (!*connection_of(s))
        TRY(network_connect(s->daemon->network, &s->daemon->contact, CONNECTION_DATA,
                            connection_of(s), error));
    count_request *request = &c->request;
    for (; s->next < s->end && s->unanswered < COUNT_MOST_REQUESTS; s->unanswered++) {
        request->tile_count = (uint32_t)min_u64(COUNT_MOST_TILES, (uint64_t)(s->end - s->next));
        for (uint32_t i = 0; i < request->tile_count; i++, s->next++) {
            const slab *of = s->next->slab;
            box tile = slab_tile_box(of, s->next->tile);
            request->tiles[i] = (counted_tile){of->part, of->first_tile + s->next->tile, of->codec,
                                               (uint32_t)box_volume((int)of->ndim, tile.count)};
        }
        buffer out = {0};
        wire message = wire_writer(&out);
        wire_kind(&message, PROTOCOL_COUNT);
        wire_count_request(&message, request);
        if (message.failed) {
            free(out.items);
            return FAIL_MEMORY(error);
        }
        connection_send(*connection_of(s), &out);
    }
    return GSTAGE_OK;
}

static gstage_status take_reply(counting *c, share *s, span bytes, gstage_error *error) {
    wire message = wire_reader(bytes);
    c->transfer->bytes += bytes.size;
    uint32_t kind = 0;
    uint32_t status = GSTAGE_OK;
    gstage_error rejection = {0};
    histogram found = {.bins = s->sum.bins, .counts = c->replied};
    wire_u32(&message, &kind, UINT32_MAX);
    if (kind == PROTOCOL_REJECT)
        wire_error(&message, &rejection);
    else
        wire_bins_reply(&message, &status, &found);
    if (rejection.status)
        return FAIL(error, rejection.status, "the daemon of %s makes no histogram: %.800s",
                    s->daemon->contact.node, rejection.text);
    if (message.failed || kind != PROTOCOL_BINS)
        return FAIL(error, GSTAGE_CORRUPT, "the daemon of %s sent what was not asked for",
                    s->daemon->contact.node);
    if (status)
        return transfer_fail_tile(c->transfer, s->first, status, error);
    histogram_merge(&s->sum, &found);
    s->unanswered--;
    s->heard_at = clock_now();
    c->replies++;
    return GSTAGE_OK;
}

static gstage_status receive(counting *c, share *s, gstage_error *error) {
    net_message reply;
    net_message_init(&reply);
    gstage_status status = GSTAGE_OK;
    while (!status && s->unanswered && connection_receive(*connection_of(s), &reply))
        status = take_reply(c, s, net_message_bytes(&reply), error);
    net_message_close(&reply);
    return status;
}

static void start_share(share *s) {
    s->next = s->first;
    s->unanswered = 0;
    s->sum.least = INFINITY;
    s->sum.most = -INFINITY;
    memset(s->sum.counts, 0, s->sum.bins * sizeof *s->sum.counts);
}

/* Replies do not say which tiles they cover. So a share whose connection breaks starts over. */
static gstage_status check_alive(const transfer *t, share *s, gstage_error *error) {
    double quiet = clock_now() - s->heard_at;
    if (!s->unanswered || quiet < QUIET_SECONDS)
        return GSTAGE_OK;
    if (connection_is_broken(*connection_of(s))) {
        connection_close(connection_of(s));
        start_share(s);
    }
    return transfer_check_daemon(t, s->daemon, quiet, error);
}

/* Sends what can be sent, waits a little, and takes the replies. */
static gstage_status take_turn(counting *c, int milliseconds, bool *is_done, gstage_error *error) {
    network *n = c->transfer->peers[c->transfer->fetches->slab->daemon]->network;
    VECTOR_EACH (s, &c->shares)
        TRY(request_more(c, s, error));
    VECTOR_EACH (s, &c->shares)
        if (s->unanswered)
            network_watch(n, *connection_of(s));
    network_wait(n, milliseconds);
    *is_done = true;
    VECTOR_EACH (s, &c->shares) {
        TRY(receive(c, s, error));
        TRY(check_alive(c->transfer, s, error));
        *is_done &= !is_open(s);
    }
    return GSTAGE_OK;
}

static int compare_daemons(const void *left, const void *right) {
    const tile_fetch *a = left;
    const tile_fetch *b = right;
    int order = compare_u64(a->slab->daemon, b->slab->daemon);
    order = order ? order : compare_u64((uintptr_t)a->slab, (uintptr_t)b->slab);
    return order ? order : compare_u64(a->tile, b->tile);
}

static gstage_status divide(counting *c, gstage_error *error) {
    transfer *t = c->transfer;
    qsort(t->fetches, t->count, sizeof *t->fetches, compare_daemons);
    for (tile_fetch *first = t->fetches, *end = first; first < t->fetches + t->count; first = end) {
        while (end < t->fetches + t->count && end->slab->daemon == first->slab->daemon)
            end++;
        share s = {t->peers[first->slab->daemon], first, .end = end, .heard_at = clock_now(),
                   .sum.bins = c->request.bins};
        s.sum.counts = malloc((s.sum.bins + 1) * sizeof *s.sum.counts);
        if (!s.sum.counts || !VECTOR_PUSH(&c->shares, s)) {
            free(s.sum.counts);
            return FAIL_MEMORY(error);
        }
        start_share(&c->shares.items[c->shares.count - 1]);
    }
    return GSTAGE_OK;
}

static gstage_status run(counting *c, gstage_error *error) {
    TRY(divide(c, error));
    deadline limit = deadline_start(c->transfer->deadline);
    for (bool is_done = false; !is_done;) {
        size_t before = c->replies;
        TRY(take_turn(c, clock_wait_ms(limit.at, DEADLINE_SLICE_MS), &is_done, error));
        if (c->replies > before)
            limit.at = clock_now() + limit.seconds;
        gstage_status status = is_done ? GSTAGE_OK : deadline_check(&limit);
        if (status)
            return FAIL(error, status, "%s waiting for the histogram of %s in step %llu",
                        deadline_verb(status), text_quote(c->transfer->fetches->slab->name).text,
                        (unsigned long long)c->transfer->step);
    }
    return GSTAGE_OK;
}

gstage_status remote_count(transfer *t, const missing_set *missing, histogram *total,
                           gstage_error *error) {
    counting *c = calloc(1, sizeof *c);
    if (!c)
        return FAIL_MEMORY(error);
    c->transfer = t;
    c->request.type = t->fetches->slab->type;
    c->request.missing = *missing;
    c->request.bins = total->bins;
    c->request.top = total->top;
    memcpy(c->request.edges, total->edges, total->bins * sizeof *total->edges);
    gstage_status status = run(c, error);
    VECTOR_EACH (s, &c->shares) {
        if (s->unanswered) /* those replies must not turn up in a later read */
            connection_close(connection_of(s));
        histogram_merge(total, &s->sum);
        free(s->sum.counts);
    }
    free(c->shares.items);
    free(c);
    return status;
}
