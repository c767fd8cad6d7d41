/* Carries out errands. The calling thread keeps requests out on several connections to each daemon,
 * and hands the tiles to the decoders. What has been asked for and not yet decoded is bounded.
 * Of a daemon on this host it asks only where large tiles lie, and the decoders copy them out. */
#include "client/reader/decoding.h"

#include <sys/eventfd.h>

enum { BYTES_PER_THREAD = 3 << 20, LEAST_BYTES = 8 << 20, BYTES_PER_LANE = 2 << 20 };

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
    size_t count;
    uint64_t first_tag;
    VECTOR(route) routes;
    size_t turn;
    VECTOR(zmq_pollitem_t) polled;
    size_t most_held;
    decoding *decoding;
} fetch;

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
    return decoding_add(f->decoding, (arrival){e, reply.checksum, is_place ? way->pid : 0, address},
                        chunk, error);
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
        if (on->owed + cost > PROTOCOL_CREDIT || f->decoding->held + cost > f->most_held)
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
        f->decoding->held += cost;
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
        for (size_t i = 0; i < f->routes.count && f->decoding->held < f->most_held; i++) {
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
            f->decoding->held -= e->cost;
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
    s->lost = f->reader->run.loss_told = true;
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
    const decoding *d = f->decoding;
    TRY(plan_routes(f, error));
    double began = clock_now();
    uint64_t bytes_before = f->reader->traffic.data_bytes;
    deadline p = deadline_start(f->reader->deadline);
    while (d->awaited && !d->failures) {
        size_t before = d->awaited;
        decoding_flush(f->decoding);
        TRY(ask(f, error));
        TRY(listen_once(f, clock_wait_ms(p.at, DEADLINE_SLICE_MS), error));
        if (d->awaited < before)
            p.at = clock_now() + p.seconds;
        gstage_status status = d->awaited ? deadline_check(&p) : GSTAGE_OK;
        if (status)
            return FAIL(error, status, "%s reading step %llu, with %zu of %zu tiles received",
                        deadline_verb(status), (unsigned long long)f->reader->step.number,
                        f->count - d->awaited, f->count);
    }
    f->reader->fetched_bytes += (double)(f->reader->traffic.data_bytes - bytes_before);
    f->reader->fetch_seconds += clock_now() - began;
    return GSTAGE_OK;
}

static gstage_status run_once(gstage_reader *r, errand_list *errands, gstage_error *error) {
    decoding d = {.reader = r, .awaited = errands->count};
    fetch f = {.reader = r,
               .errands = errands->items,
               .count = errands->count,
               .first_tag = r->tags,
               .most_held = LEAST_BYTES + (size_t)r->threads * BYTES_PER_THREAD,
               .decoding = &d};
    r->tags += errands->count;
    gstage_error cause;
    if (decoding_add_carried(&d, errands, &cause) || (d.awaited && carry_out(&f, &cause)))
        decoding_fail(&d, &cause);
    gstage_status status = decoding_finish(&d, error);
    VECTOR_EACH (way, &f.routes)
        if (status)
            source_close_lanes(way->source); /* so that no late tile turns up in a later read */
    free(f.routes.items);
    free(f.polled.items);
    return status;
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
        if (*each)
            (*each)->opaque &= status != GSTAGE_STEP_GONE;
    return status;
}
