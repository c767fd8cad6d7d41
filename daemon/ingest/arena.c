/* Arenas: which way a writer's data comes in, and how much of each budget it gets. */
#include "daemon/ingest/ingest.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

gstage_status shared_memory_create(gstage_arena *arena, gstage_error *error) {
    int fd = memfd_create("gstage-arena", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *data = MAP_FAILED;
    if (fd >= 0 && !ftruncate(fd, (off_t)arena->size) &&
        !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        data = mmap(NULL, arena->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    gstage_status status = GSTAGE_OK;
    if (data == MAP_FAILED)
        status = FAIL_ERRNO(error, "the daemon cannot make %s of shared memory",
                            text_size(arena->size).text);
    else
        madvise(data, arena->size, MADV_HUGEPAGE);
    if (fd >= 0 && (status || !arena->exported)) {
        close(fd);
        fd = -1;
    }
    arena->data = status ? NULL : data;
    arena->fd = fd;
    return status;
}

static size_t index_of(const writer *w, const engine *on) {
    return (size_t)(on - w->owner->encoder->engines);
}

static void segment_free(writer *w, segment *s) {
    engine *on = s->engine;
    if (on->device < 0)
        munmap(s->arena.data, s->arena.size);
    else
        on->api->destroy_arena(on->state, on->device, &s->arena);
    on->arena_used -= s->arena.size;
    w->held[index_of(w, on)] -= s->arena.size;
    *s = (segment){0};
}

gstage_status arena_return(writer *w, uint32_t number, gstage_error *error) {
    segment *s = &w->segments[number];
    if (!s->engine || s->slabs ||
        (!s->arena.exported && !receiver_place(w->receivers[index_of(w, s->engine)], number, NULL)))
        return FAIL(error, GSTAGE_CORRUPT, "it returned a segment that is not idle");
    segment_free(w, s);
    return GSTAGE_OK;
}

void arena_close(writer *w) {
    for (size_t i = 0; i < LENGTH(w->receivers); i++) {
        receiver_close(w->receivers[i]);
        w->owner->encoder->engines[i].writers -= w->uses[i];
    }
    for (segment *s = w->segments; s < w->segments + MAX_SEGMENTS; s++)
        if (s->engine)
            segment_free(w, s);
}

/* An eighth of the budget is kept for the first segments of writers yet to come. */
static uint64_t shareable(const engine *on) {
    return on->arena_budget - on->arena_budget / 8;
}

static uint64_t grain_of(const engine *on) {
    return on->device < 0 ? HOST_ARENA_GRAIN : GSTAGE_ARENA_GRAIN;
}

static uint64_t fair_share(const engine *on) {
    return max_u64(shareable(on) / on->writers / grain_of(on), 1) * grain_of(on);
}

/* Asks each writer for the segments on an engine that it has beyond `allowed` bytes. */
static void recall(ingest *in, const engine *on, uint64_t allowed) {
    VECTOR_EACH (each, &in->writers) {
        writer *w = *each;
        uint64_t kept = 0;
        for (uint32_t number = 0; w->link && number < MAX_SEGMENTS; number++) {
            segment *s = &w->segments[number];
            if (s->engine != on || s->recalled)
                continue;
            if (kept + s->arena.size <= allowed) {
                kept += s->arena.size;
                continue;
            }
            s->recalled = true;
            wire message = channel_message(w->link, CONTROL_RECALL);
            wire_u32(&message, &number, MAX_SEGMENTS);
        }
    }
}

/* When the writers ask again, they are told to stage. */
static void recall_all(engine *on, void *in) {
    recall(in, on, 0);
}

static uint64_t size_to_grant(writer *w, engine *on, const control_ask *request) {
    uint64_t held = w->held[index_of(w, on)];
    uint64_t room = shareable(on) - min_u64(on->arena_used, shareable(on));
    room = min_u64(room, fair_share(on) - min_u64(held, fair_share(on)));
    if (!held) {
        uint64_t spare = on->arena_budget - on->arena_used;
        room = max_u64(room, min_u64(spare, max_u64(spare / 16, grain_of(on))));
    }
    /* With two segments or more, the writer fills one while the daemon empties another. */
    uint64_t wish = min_u64(request->wish, max_u64(request->least, fair_share(on) / 2));
    uint64_t size = min_u64(round_up(wish, grain_of(on)), room / grain_of(on) * grain_of(on));
    if (size < wish)
        recall(w->owner, on, fair_share(on));
    return size < request->least ? 0 : size;
}

static uint32_t stage(writer *w, const char *reason) {
    if (!w->warned_staged)
        log_line(LOG_INFO, "stream %s, rank %u: GPU arrays are staged through the host: %s",
                 text_quote(w->stream).text, w->rank, reason);
    w->warned_staged = true;
    return ROUTE_STAGED;
}

static gstage_status choose_route(writer *w, const control_ask *request, engine **target,
                                  uint32_t *route, gstage_error *error) {
    encoder *e = w->owner->encoder;
    int way = w->owner->settings->ingest;
    engine *gpu = request->on_gpu && !w->remote ? encoder_find_gpu(e, request->uuid) : NULL;
    bool needs_ucx = w->remote || way == INGEST_UCX;
    bool may_ucx = request->can_ucx && way != INGEST_IPC && !w->foreign;
    *target = gpu ? gpu : &e->engines[0];
    *route = needs_ucx || !request->can_map ? ROUTE_UCX : ROUTE_MAPPED;
    if (!request->on_gpu) {
        if (*route == ROUTE_UCX && !may_ucx)
            return FAIL(error, GSTAGE_REFUSED,
                        "this writer's data can only come through UCX, which %s",
                        w->foreign ? "cannot reach another PID namespace; use `ingest: auto`"
                        : request->can_ucx ? "`ingest: ipc` forbids"
                                           : "it cannot use");
    } else if (gpu && gpu->about.unusable[0]) {
        *route = stage(w, gpu->about.unusable);
    } else if (!gpu) {
        *route = stage(w, e->engine_count == 1 ? "the backend is host"
                                               : "the daemon does not see the writer's GPU");
    } else if (*route == ROUTE_UCX && !may_ucx) {
        *route = stage(w, "the GPU's arena cannot be mapped, and UCX cannot be used");
    }
    return GSTAGE_OK;
}

static gstage_status segment_create(writer *w, engine *on, control_grant *grant,
                                    gstage_error *error) {
    size_t index = index_of(w, on);
    gstage_arena arena = {.size = grant->size, .exported = grant->route == ROUTE_MAPPED};
    if (!arena.exported && !w->receivers[index])
        TRY(receiver_open(w, on, &w->receivers[index], error));
    TRY(on->device < 0 ? shared_memory_create(&arena, error)
                       : on->api->create_arena(on->state, on->device, &arena, error));
    if (arena.exported) {
        channel_attach(w->link, arena.fd);
    } else {
        receiver_place(w->receivers[index], grant->segment, &arena);
        grant->ucx_address = receiver_address(w->receivers[index]);
        grant->ucx_network = w->remote;
    }
    w->segments[grant->segment] = (segment){.engine = on, .arena = arena};
    w->held[index] += arena.size;
    on->given_up = recall_all;
    on->user = w->owner;
    on->arena_used += arena.size;
    on->arena_peak = max_u64(on->arena_peak, on->arena_used);
    return GSTAGE_OK;
}

gstage_status arena_grant(writer *w, const control_ask *request, gstage_error *error) {
    control_grant grant = {0};
    engine *on;
    TRY(choose_route(w, request, &on, &grant.route, error));
    size_t index = index_of(w, on);
    while (grant.segment < MAX_SEGMENTS - 1 && w->segments[grant.segment].engine)
        grant.segment++;
    if (grant.route != ROUTE_STAGED && !w->segments[grant.segment].engine) {
        on->writers += !w->uses[index];
        w->uses[index] = true;
        grant.limit = fair_share(on);
        grant.size = size_to_grant(w, on, request);
    }
    gstage_error cause = {.text = "memory.device is used up"};
    if (grant.size && segment_create(w, on, &grant, &cause)) {
        log_line(LOG_WARNING, "%s", cause.text);
        if (!request->on_gpu && !w->held[index])
            grant.failure = cause;
        grant.size = 0;
    }
    /* A large span waits for its share of the budget, but not for a GPU that has no arena to give.
     */
    if (request->on_gpu && grant.route != ROUTE_STAGED && !grant.size && !w->held[index] &&
        (cause.status || request->least <= GSTAGE_ARENA_GRAIN))
        grant.route = stage(w, cause.text);
    wire message = channel_message(w->link, CONTROL_GRANT);
    wire_control_grant(&message, &grant);
    return GSTAGE_OK;
}
