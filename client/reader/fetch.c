/* Carries out errands. The calling thread keeps requests out on several connections to each daemon,
 * and hands the tiles to the decoders. What has been asked for and not yet decoded is bounded.
 * Of a daemon on this host it asks only where large tiles lie, and the decoders copy them out. */
#include "client/reader/plan.h"

#include <stdatomic.h>
#include <sys/eventfd.h>

enum { BYTES_PER_THREAD = 3 << 20, LEAST_BYTES = 8 << 20, BYTES_PER_LANE = 2 << 20 };

/* Waking a decoder takes longer than decoding this much. */
enum { INLINE_BYTES = 32 << 10 };

/* The errands for one daemon. */
typedef struct route {
    source *source;
    size_t first, next, end;
    size_t outstanding;
    int lanes;
    double heard_at, mended_at;
    int pid; /* see source_process */
} route;

typedef struct fetch {
    gstage_reader *reader;
    errand *errands;
    size_t count, received;
    uint64_t first_tag;
    VECTOR(route) routes;
    size_t turn;
    VECTOR(zmq_pollitem_t) polled;
    size_t most_held;
    atomic_size_t held; /* bytes asked for and not yet decoded */
    atomic_size_t decoding;
    atomic_int failures;
    gstage_error failure; /* the first */
} fetch;

typedef struct decoding {
    task task;
    fetch *owner;
    errand *errand;
    size_t cost;
    uint64_t checksum;
    int pid; /* if the chunk is at `address` there; or 0 */
    uint64_t address;
    zmq_msg_t chunk;
} decoding;

static void fail_once(fetch *f, const gstage_error *cause) {
    if (f->failures++ == 0)
        f->failure = *cause;
}

static void decode(decoding *d) {
    fetch *f = d->owner;
    gstage_error cause;
    if (!f->failures && d->pid)
        d->errand->eluded = !errand_place_from(d->errand, d->pid, d->address, d->checksum);
    else if (!f->failures && errand_place(d->errand, zmq_msg_data(&d->chunk),
                                          zmq_msg_size(&d->chunk), d->checksum, &cause))
        fail_once(f, &cause);
    zmq_msg_close(&d->chunk);
    f->held -= d->cost;
    free(d);
}

static void decode_in_pool(task *work) {
    fetch *f = ((decoding *)work)->owner;
    int bell = f->reader->bell;
    decode((decoding *)work);
    f->decoding--; /* after which `f` may be gone */
    eventfd_write(bell, 1);
}

/* Takes over the chunk. */
static gstage_status start_decoding(const decoding *plan, zmq_msg_t *chunk, gstage_error *error) {
    fetch *f = plan->owner;
    errand *e = plan->errand;
    gstage_reader *r = f->reader;
    size_t bytes = box_volume((int)e->slab->ndim, e->slab->tile) * gstage_type_size(e->slab->type);
    bool in_pool = f->count > 1 && bytes > INLINE_BYTES;
    if (in_pool && !r->decoders)
        TRY(pool_create(r->threads, "gstage-decode", &r->decoders, error));
    decoding *d = malloc(sizeof *d);
    if (!d)
        return FAIL_MEMORY(error);
    *d = *plan;
    zmq_msg_init(&d->chunk);
    zmq_msg_move(&d->chunk, chunk);
    r->traffic.data_bytes += plan->pid ? slab_row(e->slab, e->tile).chunk_size : 0;
    e->has_come = true;
    f->received++;
    f->decoding += in_pool;
    if (in_pool)
        pool_submit(r->decoders, &d->task);
    else
        decode(d);
    return GSTAGE_OK;
}

static gstage_status take_reply(fetch *f, route *way, lane *on, zmq_msg_t *head, zmq_msg_t *chunk,
                                gstage_error *error) {
    wire message = wire_reader((span){zmq_msg_data(head), zmq_msg_size(head)});
    f->reader->traffic.data_bytes += zmq_msg_size(head) + zmq_msg_size(chunk);
    uint32_t kind = 0;
    tile_reply reply = {0};
    gstage_error told = {0};
    wire_u32(&message, &kind, UINT32_MAX);
    if (kind == PROTOCOL_REJECT)
        wire_error(&message, &told);
    else
        wire_tile_reply(&message, &reply);
    uint64_t address = 0;
    bool is_place = kind == PROTOCOL_PLACE && way->pid;
    if (is_place)
        wire_u64(&message, &address);
    if (told.status)
        return FAIL(error, told.status, "%s", told.text);
    uint64_t index = reply.tag - f->first_tag;
    errand *e = index < f->count ? &f->errands[index] : NULL;
    if (message.failed || (kind != PROTOCOL_TILE && !is_place) || !e || e->has_come ||
        e->asked_on != on)
        return FAIL(error, GSTAGE_CORRUPT, "the daemon of %s sent what was not asked for",
                    way->source->contact.node);
    if (reply.status)
        return FAIL(error, reply.status == GSTAGE_STEP_GONE ? GSTAGE_STEP_GONE : GSTAGE_CORRUPT,
                    "%s, step %llu: %s", text_quote(e->slab->name).text,
                    (unsigned long long)f->reader->step.number,
                    reply.status == GSTAGE_STEP_GONE ? "the step has had to give way to newer ones"
                                                     : "a tile is damaged in the daemon's store");
    on->owed -= e->cost;
    way->outstanding--;
    way->heard_at = clock_now();
    decoding plan = {{.run = decode_in_pool}, f,       e,    e->cost, reply.checksum,
                     is_place ? way->pid : 0, address, {{0}}};
    return start_decoding(&plan, chunk, error);
}

static gstage_status receive(fetch *f, route *way, lane *on, gstage_error *error) {
    zmq_msg_t head;
    zmq_msg_t chunk;
    zmq_msg_init(&head);
    zmq_msg_init(&chunk);
    gstage_status status = GSTAGE_OK;
    while (!status && on->owed && zmq_msg_recv(&head, on->socket, ZMQ_DONTWAIT) >= 0) {
        while (zmq_msg_more(&head) && zmq_msg_recv(&chunk, on->socket, 0) < 0 && errno == EINTR)
            continue;
        status = take_reply(f, way, on, &head, &chunk, error);
    }
    zmq_msg_close(&head);
    zmq_msg_close(&chunk);
    return status;
}

/* The tiles that came along with the index, or whose addresses did. */
static gstage_status decode_carried(fetch *f, gstage_error *error) {
    for (errand *e = f->errands; e < f->errands + f->count; e++) {
        int pid = e->slab->located
                      ? source_process(f->reader, f->reader->step_sources.items[e->slab->source])
                      : 0;
        if (!e->slab->carried || (e->slab->located && (!pid || errand_request(e, &(box){0}).ndim)))
            continue;
        carried_tile tile = f->reader->catalog.carried.items[e->slab->carried - 1 + e->tile];
        zmq_msg_t chunk; /* with no function to free the bytes, it owns nothing */
        zmq_msg_init_data(&chunk, (void *)tile.chunk.data, tile.chunk.size, NULL, NULL);
        TRY(start_decoding(&(decoding){{.run = decode_in_pool},
                                       f,
                                       e,
                                       .checksum = tile.checksum,
                                       .pid = pid,
                                       .address = tile.address},
                           &chunk, error));
    }
    return GSTAGE_OK;
}

static lane *least_busy(const route *way) {
    lane *best = way->source->lanes;
    for (lane *l = best + 1; l < way->source->lanes + way->lanes; l++)
        best = l->owed < best->owed ? l : best;
    return best;
}

/* Asks for about a tile's worth on the daemon's least busy connection. */
static gstage_status ask_some(fetch *f, route *way, bool *asked, gstage_error *error) {
    lane *on = least_busy(way);
    if (!on->socket)
        TRY(source_connect(f->reader, way->source, &on->socket, error));
    buffer out = {0};
    wire message = wire_writer(&out);
    size_t added = 0;
    while (way->next < way->end && added < GSTAGE_TILE_BYTES / 2) {
        errand *e = &f->errands[way->next];
        if (e->asked_on || e->has_come) {
            way->next++;
            continue;
        }
        fetch_request request = errand_request(e, &(box){0});
        size_t size = min_u64(slab_row(e->slab, e->tile).chunk_size, (size_t)2 * GSTAGE_TILE_BYTES);
        size_t cost = fetch_cost(&request, size, gstage_type_size(e->slab->type));
        cost = way->pid && fetch_can_locate(&request, size) ? PROTOCOL_LEAST_LOCATED : cost;
        if (on->owed + cost > PROTOCOL_CREDIT || f->held + cost > f->most_held)
            break;
        if (!added)
            wire_kind(&message, way->pid ? PROTOCOL_LOCATE : PROTOCOL_FETCH);
        request.tag = f->first_tag + way->next++;
        wire_fetch_request(&message, &request);
        if (!way->outstanding++ && !e->cost)
            way->heard_at = clock_now();
        e->asked_on = on;
        e->cost = (uint32_t)cost;
        on->owed += cost;
        f->held += cost;
        added += cost;
    }
    if (message.failed) {
        free(out.items);
        return FAIL_MEMORY(error);
    }
    if (added)
        socket_send(on->socket, &out);
    *asked |= added > 0;
    return GSTAGE_OK;
}

static gstage_status ask(fetch *f, gstage_error *error) {
    for (bool asked = true; asked;) {
        asked = false;
        for (size_t i = 0; i < f->routes.count && f->held < f->most_held; i++) {
            route *way = &f->routes.items[f->turn++ % f->routes.count];
            if (way->next < way->end)
                TRY(ask_some(f, way, &asked, error));
        }
    }
    return GSTAGE_OK;
}

/* What was asked for on a connection that has broken is asked for again on a new one. */
static void mend_lanes(fetch *f, route *way) {
    for (lane *l = way->source->lanes; l < way->source->lanes + way->lanes; l++) {
        if (!lane_is_broken(l))
            continue;
        lane_close(l);
        for (errand *e = f->errands + way->first; e < f->errands + way->end; e++) {
            if (e->asked_on != l || e->has_come)
                continue;
            e->asked_on = NULL;
            f->held -= e->cost;
            way->outstanding--;
            way->next = way->first;
        }
    }
}

/* Tiles may be slow to come; the daemon is lost only if it does not answer questions either. */
static gstage_status check_alive(fetch *f, route *way, gstage_error *error) {
    source *s = way->source;
    double quiet = clock_now() - way->heard_at;
    if (!way->outstanding || quiet < 0.3)
        return GSTAGE_OK;
    if (clock_now() > way->mended_at + 0.3) {
        way->mended_at = clock_now();
        mend_lanes(f, way);
    }
    sources_scan(f->reader, NULL);
    sources_listen(f->reader, 0);
    if (s->control ? !source_is_silent(s) : quiet < 4 * SILENT_SECONDS)
        return GSTAGE_OK;
    s->lost = true;
    return FAIL(error, GSTAGE_DAEMON_LOST, "the daemon of %s is gone, or does not answer",
                s->contact.node);
}

static gstage_status listen_once(fetch *f, int milliseconds, gstage_error *error) {
    zmq_pollitem_t *items = f->polled.items;
    int count = 1;
    items[0] = (zmq_pollitem_t){.fd = f->reader->bell, .events = ZMQ_POLLIN};
    VECTOR_EACH (way, &f->routes)
        for (lane *l = way->source->lanes; l < way->source->lanes + way->lanes; l++)
            if (l->owed)
                items[count++] = (zmq_pollitem_t){.socket = l->socket, .events = ZMQ_POLLIN};
    zmq_poll(items, count, milliseconds);
    eventfd_t rings;
    if (items[0].revents)
        eventfd_read(f->reader->bell, &rings);
    count = 1;
    VECTOR_EACH (way, &f->routes) {
        for (lane *l = way->source->lanes; l < way->source->lanes + way->lanes; l++)
            if (l->owed && items[count++].revents)
                TRY(receive(f, way, l, error));
        TRY(check_alive(f, way, error));
    }
    return GSTAGE_OK;
}

static int compare_sources(const void *left, const void *right) {
    const errand *a = left;
    const errand *b = right;
    int order = compare_u64(a->slab->source, b->slab->source);
    order = order ? order : compare_u64((uintptr_t)a->target, (uintptr_t)b->target);
    order = order ? order : compare_u64((uintptr_t)a->slab, (uintptr_t)b->slab);
    return order ? order : compare_u64(a->tile, b->tile);
}

static gstage_status plan_routes(fetch *f, gstage_error *error) {
    gstage_reader *r = f->reader;
    uint64_t most_lanes = divide_up((uint64_t)reader_lanes(r), r->step_sources.count);
    for (size_t first = 0, end = 0; first < f->count; first = end) {
        size_t index = f->errands[first].slab->source;
        uint64_t bytes = 1;
        for (; end < f->count && f->errands[end].slab->source == index; end++)
            bytes += slab_row(f->errands[end].slab, f->errands[end].tile).chunk_size;
        int lanes = (int)min_u64(most_lanes, divide_up(bytes, BYTES_PER_LANE));
        source *s = r->step_sources.items[index];
        if (!VECTOR_PUSH(&f->routes, (route){s, first, first, end, 0, lanes, clock_now(), 0,
                                             source_process(r, s)}))
            return FAIL_MEMORY(error);
    }
    f->turn = (size_t)r->group.rank;
    return VECTOR_RESERVE(&f->polled, 1 + f->routes.count * most_lanes) ? GSTAGE_OK
                                                                        : FAIL_MEMORY(error);
}

/* The deadline is for headway: a large read over a slow link may take longer in all. */
static gstage_status carry_out(fetch *f, gstage_error *error) {
    TRY(decode_carried(f, error));
    if (f->received < f->count)
        TRY(plan_routes(f, error));
    patience p = patience_start(f->reader->patience);
    while (f->received < f->count && !f->failures) {
        size_t before = f->received;
        TRY(ask(f, error));
        TRY(listen_once(f, clock_wait_ms(p.deadline, PATIENCE_SLICE_MS), error));
        if (f->received > before)
            p.deadline = clock_now() + p.seconds;
        gstage_status status = f->received < f->count ? patience_left(&p) : GSTAGE_OK;
        if (status)
            return FAIL(error, status, "%s reading step %llu, with %zu of %zu tiles received",
                        patience_verb(status), (unsigned long long)f->reader->step.number,
                        f->received, f->count);
    }
    return GSTAGE_OK;
}

static gstage_status run_once(gstage_reader *r, errand_list *errands, gstage_error *error) {
    fetch f = {.reader = r,
               .errands = errands->items,
               .count = errands->count,
               .first_tag = r->tags,
               .most_held = LEAST_BYTES + (size_t)r->threads * BYTES_PER_THREAD};
    r->tags += errands->count;
    gstage_error cause;
    if (carry_out(&f, &cause))
        fail_once(&f, &cause);
    patience endless = patience_start(r->patience);
    for (eventfd_t rings; f.decoding; eventfd_read(r->bell, &rings)) {
        zmq_poll(&(zmq_pollitem_t){.fd = r->bell, .events = ZMQ_POLLIN}, 1, PATIENCE_SLICE_MS);
        if (!f.failures && patience_left(&endless) == GSTAGE_INTERRUPTED)
            fail_once(&f, &(gstage_error){GSTAGE_INTERRUPTED, "interrupted while decoding"});
    }
    VECTOR_EACH (way, &f.routes)
        if (f.failures)
            source_close_lanes(way->source); /* so that no late tile turns up in a later read */
    free(f.routes.items);
    free(f.polled.items);
    return f.failures ? FAIL(error, f.failure.status, "%s", f.failure.text) : GSTAGE_OK;
}

/* A tile eludes the reader if the system forbids the copy, or if its step has just had to go.
 * Asking for the chunk itself tells which. */
gstage_status errands_run(gstage_reader *r, errand_list *errands, gstage_error *error) {
    VECTOR_SORT(errands, compare_sources);
    TRY(run_once(r, errands, error));
    size_t left = 0;
    VECTOR_EACH (each, errands) {
        if (!each->eluded)
            continue;
        r->step_sources.items[each->slab->source]->opaque = true;
        errands->items[left++] =
            (errand){.target = each->target, .slab = each->slab, .tile = each->tile};
    }
    errands->count = left;
    gstage_status status = left ? errands_run(r, errands, error) : GSTAGE_OK;
    VECTOR_EACH (each, &r->step_sources)
        (*each)->opaque &= status != GSTAGE_STEP_GONE;
    return status;
}
