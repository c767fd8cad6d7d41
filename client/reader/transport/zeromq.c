#include "client/reader/transport/zeromq.h"

#include <assert.h>
#include <gstage/backend.h>
#include <sys/eventfd.h>
#include <zmq.h>

/* A daemon that has sent no tile for this long is checked, and then at this interval. */
#define QUIET_SECONDS 0.3

/* A request wakes two threads at each end, so it waits until it can ask for this much. */
enum { REQUEST_BYTES = 3 << 20 };

_Static_assert(sizeof(zmq_msg_t) <= sizeof((arrival *)0)->transport_state,
               "an arrival holds a message");

/* One daemon's share of a transfer. */
typedef struct route {
    peer *daemon;
    lane *lanes, *lanes_end; /* those of the daemon's that this transfer uses */
    tile_fetch *first, *end;
    tile_fetch *next;   /* no tile before this one is left to request */
    uint64_t first_tag; /* of the request for `first` */
    size_t outstanding; /* requests without a reply */
    double heard_at, checked_at;
} route;

typedef struct exchange {
    transfer *transfer;
    VECTOR(route) routes;
    size_t turn;
    VECTOR(zmq_pollitem_t) polled;
} exchange;

static void close_lane(lane *l) {
    connection_close(&l->connection);
    l->owed = 0;
}

static void close_lanes(peer *daemon) {
    for (size_t i = 0; i < LENGTH(daemon->zeromq.lanes); i++)
        close_lane(&daemon->zeromq.lanes[i]);
}

static void release_chunk(arrival *tile) {
    zmq_msg_close((zmq_msg_t *)tile->transport_state);
}

static gstage_status submit_chunk(decoder *d, tile_fetch *fetch, uint64_t checksum,
                                  zmq_msg_t *chunk, gstage_error *error) {
    arrival *tile = decoder_prepare(d, fetch, checksum);
    if (!tile)
        return FAIL_MEMORY(error);
    zmq_msg_t *kept = (zmq_msg_t *)tile->transport_state;
    zmq_msg_init(kept);
    zmq_msg_move(kept, chunk);
    tile->chunk = (span){zmq_msg_data(kept), zmq_msg_size(kept)};
    tile->release = release_chunk;
    return decoder_submit(d, error);
}

static gstage_status take_reply(transfer *t, route *way, lane *on, zmq_msg_t *head,
                                zmq_msg_t *chunk, gstage_error *error) {
    wire message = wire_reader((span){zmq_msg_data(head), zmq_msg_size(head)});
    t->bytes += zmq_msg_size(head) + zmq_msg_size(chunk);
    uint32_t kind = 0;
    tile_reply reply = {0};
    gstage_error rejection = {0};
    wire_u32(&message, &kind, UINT32_MAX);
    if (kind == PROTOCOL_REJECT)
        wire_error(&message, &rejection);
    else
        wire_tile_reply(&message, &reply);
    if (rejection.status)
        return FAIL(error, rejection.status, "%s", rejection.text);
    uint64_t index = reply.tag - way->first_tag;
    tile_fetch *fetch = index < (uint64_t)(way->end - way->first) ? way->first + index : NULL;
    if (message.failed || kind != PROTOCOL_TILE || !fetch || fetch->has_arrived ||
        fetch->asked_on != on)
        return FAIL(error, GSTAGE_CORRUPT, "the daemon of %s sent what was not asked for",
                    way->daemon->contact.node);
    if (reply.status)
        return transfer_fail_tile(t, fetch, reply.status, error);
    assert(on->owed >= fetch->cost && way->outstanding);
    on->owed -= fetch->cost;
    way->outstanding--;
    way->heard_at = clock_now();
    return submit_chunk(t->decoder, fetch, reply.checksum, chunk, error);
}

static gstage_status receive(transfer *t, route *way, lane *on, gstage_error *error) {
    zmq_msg_t head;
    zmq_msg_t chunk;
    zmq_msg_init(&head);
    zmq_msg_init(&chunk);
    gstage_status status = GSTAGE_OK;
    while (!status && on->owed && zmq_msg_recv(&head, on->connection, ZMQ_DONTWAIT) >= 0) {
        while (zmq_msg_more(&head) && zmq_msg_recv(&chunk, on->connection, 0) < 0 && errno == EINTR)
            continue;
        status = take_reply(t, way, on, &head, &chunk, error);
    }
    zmq_msg_close(&head);
    zmq_msg_close(&chunk);
    return status;
}

static lane *least_busy(const route *way) {
    lane *best = way->lanes;
    for (lane *l = best + 1; l < way->lanes_end; l++)
        best = l->owed < best->owed ? l : best;
    return best;
}

static bool wants_request(const route *way) {
    return way->next < way->end && least_busy(way)->owed + REQUEST_BYTES <= PROTOCOL_CREDIT;
}

/* Requests tiles on the daemon's least busy connection. */
static gstage_status request_some(transfer *t, route *way, bool *asked, gstage_error *error) {
    lane *on = least_busy(way);
    if (!on->connection)
        TRY(network_connect(way->daemon->network, &way->daemon->contact, CONNECTION_DATA,
                            &on->connection, error));
    buffer out = {0};
    wire message = wire_writer(&out);
    size_t added = 0;
    for (; way->next < way->end && added < REQUEST_BYTES; way->next++) {
        tile_fetch *fetch = way->next;
        if (fetch->asked_on || fetch->has_arrived)
            continue;
        fetch_request request = tile_fetch_request(fetch, &(box){0});
        size_t size = min_u64(tile_fetch_chunk_size(fetch), (size_t)2 * GSTAGE_TILE_BYTES);
        size_t cost = fetch_cost(&request, size, gstage_type_size(fetch->slab->type));
        if (on->owed + cost > PROTOCOL_CREDIT || cost > decoder_budget_left(t->decoder))
            break;
        if (!added)
            wire_kind(&message, PROTOCOL_FETCH);
        request.tag = way->first_tag + (uint64_t)(fetch - way->first);
        wire_fetch_request(&message, &request);
        /* A tile that has a cost is being requested again, which is no sign of life. */
        if (!way->outstanding++ && !fetch->cost)
            way->heard_at = clock_now();
        fetch->asked_on = on;
        fetch->cost = (uint32_t)cost;
        on->owed += cost;
        decoder_charge(t->decoder, (int64_t)cost);
        added += cost;
    }
    if (message.failed) {
        free(out.items);
        return FAIL_MEMORY(error);
    }
    if (added)
        connection_send(on->connection, &out);
    *asked |= added > 0;
    return GSTAGE_OK;
}

/* The daemons take turns, until their credit or the decoder's budget is used up. */
static gstage_status request_all(exchange *x, gstage_error *error) {
    for (bool asked = true; asked;) {
        asked = false;
        for (size_t i = 0;
             i < x->routes.count && decoder_budget_left(x->transfer->decoder) >= REQUEST_BYTES;
             i++) {
            route *way = &x->routes.items[x->turn++ % x->routes.count];
            if (wants_request(way))
                TRY(request_some(x->transfer, way, &asked, error));
        }
    }
    return GSTAGE_OK;
}

/* What was requested on a connection that has broken will be requested again on a new one. */
static void replace_broken_lanes(transfer *t, route *way) {
    for (lane *l = way->lanes; l < way->lanes_end; l++) {
        if (!connection_is_broken(l->connection))
            continue;
        close_lane(l);
        for (tile_fetch *fetch = way->first; fetch < way->end; fetch++) {
            if (fetch->asked_on != l || fetch->has_arrived)
                continue;
            fetch->asked_on = NULL;
            decoder_charge(t->decoder, -(int64_t)fetch->cost);
            way->outstanding--;
            way->next = way->first;
        }
    }
}

static gstage_status check_alive(transfer *t, route *way, gstage_error *error) {
    double quiet = clock_now() - way->heard_at;
    if (!way->outstanding || quiet < QUIET_SECONDS)
        return GSTAGE_OK;
    if (clock_now() > way->checked_at + QUIET_SECONDS) {
        way->checked_at = clock_now();
        replace_broken_lanes(t, way);
    }
    return transfer_check_daemon(t, way->daemon, quiet, error);
}

/* Waits for replies, or for the decoder to give back some of its budget if a request needs that. */
static gstage_status receive_all(exchange *x, int milliseconds, gstage_error *error) {
    zmq_pollitem_t *items = x->polled.items;
    int count = 1;
    items[0] = (zmq_pollitem_t){.fd = decoder_wakeup_fd(x->transfer->decoder)};
    VECTOR_EACH (way, &x->routes) {
        if (wants_request(way))
            items[0].events = ZMQ_POLLIN;
        for (lane *l = way->lanes; l < way->lanes_end; l++)
            if (l->owed)
                items[count++] = (zmq_pollitem_t){.socket = l->connection, .events = ZMQ_POLLIN};
    }
    zmq_poll(items, count, milliseconds);
    if (items[0].revents)
        eventfd_read(items[0].fd, &(eventfd_t){0});
    count = 1;
    VECTOR_EACH (way, &x->routes) {
        for (lane *l = way->lanes; l < way->lanes_end; l++)
            if (l->owed && items[count++].revents)
                TRY(receive(x->transfer, way, l, error));
        TRY(check_alive(x->transfer, way, error));
    }
    return GSTAGE_OK;
}

static gstage_status plan_routes(exchange *x, gstage_error *error) {
    const transfer *t = x->transfer;
    size_t all_lanes = 0;
    for (tile_fetch *first = t->fetches, *end = first; first < t->fetches + t->count; first = end) {
        uint64_t bytes = 0;
        for (; end < t->fetches + t->count && end->slab->daemon == first->slab->daemon; end++)
            bytes += tile_fetch_chunk_size(end);
        peer *daemon = t->peers[first->slab->daemon];
        int lanes =
            tuning_choose_lanes(network_thread_count(daemon->network), t->peer_count, bytes);
        assert(lanes >= 1 && lanes <= PROTOCOL_MAX_PORTS);
        route way = {.daemon = daemon,
                     .lanes = daemon->zeromq.lanes,
                     .lanes_end = daemon->zeromq.lanes + lanes,
                     .first = first,
                     .end = end,
                     .next = first,
                     .first_tag = daemon->zeromq.next_tag,
                     .heard_at = clock_now()};
        if (!VECTOR_PUSH(&x->routes, way))
            return FAIL_MEMORY(error);
        daemon->zeromq.next_tag += (uint64_t)(end - first);
        all_lanes += (size_t)lanes;
    }
    return VECTOR_RESERVE(&x->polled, 1 + all_lanes) ? GSTAGE_OK : FAIL_MEMORY(error);
}

static gstage_status run_exchange(exchange *x, gstage_error *error) {
    transfer *t = x->transfer;
    decoder *d = t->decoder;
    TRY(plan_routes(x, error));
    double began = clock_now();
    uint64_t bytes_before = t->bytes;
    deadline limit = deadline_start(t->deadline);
    while (decoder_awaited(d) && !decoder_has_failed(d)) {
        size_t before = decoder_awaited(d);
        decoder_flush(d);
        TRY(request_all(x, error));
        TRY(receive_all(x, clock_wait_ms(limit.at, DEADLINE_SLICE_MS), error));
        size_t left = decoder_awaited(d);
        if (left < before)
            limit.at = clock_now() + limit.seconds;
        gstage_status status = left ? deadline_check(&limit) : GSTAGE_OK;
        if (status)
            return FAIL(error, status, "%s reading step %llu, with %zu of %zu tiles received",
                        deadline_verb(status), (unsigned long long)t->step, t->count - left,
                        t->count);
    }
    tuning_count_transfer(t->tuning, t->bytes - bytes_before, clock_now() - began);
    return GSTAGE_OK;
}

static gstage_status zeromq_fetch(transfer *t, gstage_error *error) {
    exchange x = {.transfer = t, .turn = t->first_turn};
    gstage_status status = run_exchange(&x, error);
    /* The replies to a read that has failed must not turn up in a later one. */
    VECTOR_EACH (way, &x.routes)
        if (status || decoder_has_failed(t->decoder))
            close_lanes(way->daemon);
    free(x.routes.items);
    free(x.polled.items);
    return status;
}

static void zeromq_attach(peer *daemon) {
    network_count_daemons(daemon->network, 1);
}

static void zeromq_detach(peer *daemon) {
    close_lanes(daemon);
    network_count_daemons(daemon->network, -1);
}

const tile_transport zeromq_transport = {zeromq_attach, zeromq_detach, zeromq_fetch, NULL};
