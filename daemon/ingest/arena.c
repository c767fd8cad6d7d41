#include "daemon/ingest/arena.h"

#include "common/os/shared_memory.h"
#include "daemon/ingest/receiver.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ENGINES = 1 + GSTAGE_MAX_DEVICES };

enum { PATH_SHARED, PATH_CUDA_IPC, PATH_STAGED, PATH_UCX_HOST, PATH_UCX_GPU, PATHS };

static const char *const path_names[PATHS] = {"shared-memory", "cuda-ipc", "host-staged",
                                              "ucx-host", "ucx-gpu"};

typedef struct segment {
    engine *engine; /* NULL if this number is free */
    gstage_arena memory;
    size_t slabs;  /* that are not released yet */
    bool recalled; /* the writer has been asked to return it */
} segment;

struct arena {
    LIST_ENTRY(arena) link;
    const writer_context *writer;
    segment segments[MAX_SEGMENTS];
    size_t held[ENGINES];           /* bytes of its segments on each engine */
    arena_budget *budgets[ENGINES]; /* those that count it among their writers */
    receiver *receivers[ENGINES];
    bool warned_staged;
    uint64_t path_bytes[PATHS];
};

arena *arena_create(const writer_context *writer) {
    arena *a = must_allocate(sizeof *a);
    a->writer = writer;
    LIST_INSERT_HEAD(&writer->shared->arenas, a, link);
    return a;
}

gstage_status shared_memory_create(gstage_arena *memory, gstage_error *error) {
    int fd = memfd_create("gstage-arena", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *data = NULL;
    if (fd >= 0 && !ftruncate(fd, (off_t)memory->size) &&
        !fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))
        data = shared_memory_map(fd, memory->size, PROT_READ | PROT_WRITE);
    gstage_status status = GSTAGE_OK;
    if (!data)
        status = FAIL_ERRNO(error, "the daemon cannot make %s of shared memory",
                            text_size(memory->size).text);
    if (fd >= 0 && (status || !memory->exported)) {
        close(fd);
        fd = -1;
    }
    memory->data = data;
    memory->fd = fd;
    return status;
}

/* The host comes first. */
static size_t index_of(const engine *on) {
    return (size_t)engine_describe(on)->device + 1;
}

static void segment_free(arena *a, segment *s) {
    engine *on = s->engine;
    assert(!s->slabs && engine_budget(on)->used >= s->memory.size);
    if (engine_is_gpu(on)) {
        shares_remove_arena(store_shares(a->writer->shared->store), s->memory.data);
        engine_destroy_arena(on, &s->memory);
    } else {
        munmap(s->memory.data, s->memory.size);
    }
    engine_budget(on)->used -= s->memory.size;
    a->held[index_of(on)] -= s->memory.size;
    *s = (segment){0};
}

gstage_status arena_return(arena *a, uint32_t number, gstage_error *error) {
    segment *s = &a->segments[number];
    if (!s->engine || s->slabs ||
        (!s->memory.exported && !receiver_place(a->receivers[index_of(s->engine)], number, NULL)))
        return FAIL(error, GSTAGE_CORRUPT, "it returned a segment that is not idle");
    segment_free(a, s);
    return GSTAGE_OK;
}

void arena_destroy(arena *a) {
    for (size_t i = 0; i < LENGTH(a->receivers); i++) {
        receiver_close(a->receivers[i]);
        if (a->budgets[i] && !--a->budgets[i]->writers)
            a->budgets[i]->reserved = 0;
    }
    for (segment *s = a->segments; s < a->segments + MAX_SEGMENTS; s++)
        if (s->engine)
            segment_free(a, s);
    LIST_REMOVE(a, link);
    free(a);
}

static uint64_t grain_of(const engine *on) {
    return engine_is_gpu(on) ? GSTAGE_ARENA_GRAIN : HOST_ARENA_GRAIN;
}

static uint64_t less(uint64_t limit, uint64_t taken) {
    return limit - min_u64(taken, limit);
}

/* One writer's share of a limit. */
static uint64_t share_of(engine *on, uint64_t limit) {
    const arena_budget *budget = engine_budget(on);
    uint64_t share = less(limit, budget->kept) / max_u64(budget->writers, 1);
    return max_u64(share / grain_of(on), 1) * grain_of(on);
}

static uint64_t fair_share(engine *on) {
    return share_of(on, engine_budget(on)->limit);
}

/* Asks each writer for the segments on an engine that it has beyond `allowed` bytes. */
static void recall(const ingest_context *shared, const engine *on, uint64_t allowed) {
    arena *a;
    LIST_FOREACH (a, &shared->arenas, link) {
        uint64_t kept = 0;
        for (uint32_t number = 0; a->writer->link && number < MAX_SEGMENTS; number++) {
            segment *s = &a->segments[number];
            if (s->engine != on || s->recalled)
                continue;
            if (kept + s->memory.size <= allowed) {
                kept += s->memory.size;
                continue;
            }
            s->recalled = true;
            wire message = channel_message(a->writer->link, CONTROL_RECALL);
            wire_u32(&message, &number, MAX_SEGMENTS);
        }
    }
}

/* The writers of a GPU that has been given up are told to stage through the host when they ask
 * again. */
static void recall_excess(engine *gpu, void *shared) {
    recall(shared, gpu, engine_describe(gpu)->about.unusable[0] ? 0 : fair_share(gpu));
}

/* A span has to be in the arena all at once, beside the step's other spans, so scratch memory gives
 * way to it. */
static void make_room_for_span(arena *a, engine *gpu, uint64_t bytes) {
    arena_budget *budget = engine_budget(gpu);
    uint64_t needed = a->held[index_of(gpu)] + round_up(bytes, GSTAGE_ARENA_GRAIN);
    if (needed > fair_share(gpu))
        budget->reserved = max_u64(budget->reserved, needed * budget->writers);
}

static uint64_t size_to_grant(arena *a, engine *on, const control_ask *request) {
    const arena_budget *budget = engine_budget(on);
    if (engine_is_gpu(on)) {
        if (request->least > HOST_ARENA_GRAIN)
            make_room_for_span(a, on, request->least);
        engine_share_memory(on);
    }
    uint64_t held = a->held[index_of(on)];
    uint64_t available =
        min_u64(less(budget->limit, budget->kept + budget->used), less(fair_share(on), held));
    if (!held) {
        uint64_t spare = less(min_u64(budget->most, budget->total - budget->scratch), budget->used);
        available = max_u64(available, min_u64(spare, max_u64(spare / 16, grain_of(on))));
    }
    /* With two segments or more, the writer fills one while the daemon empties another. */
    uint64_t wish = min_u64(request->wish, max_u64(request->least, fair_share(on) / 2));
    uint64_t size = min_u64(round_up(wish, grain_of(on)), available / grain_of(on) * grain_of(on));
    if (size < wish)
        recall(a->writer->shared, on, fair_share(on));
    return size < request->least ? 0 : size;
}

static uint32_t fall_back_to_staging(arena *a, const char *reason) {
    if (!a->warned_staged)
        log_line(LOG_INFO, "stream %s, rank %u: GPU arrays are staged through the host: %s",
                 text_quote(a->writer->stream).text, a->writer->rank, reason);
    a->warned_staged = true;
    return ROUTE_STAGED;
}

static gstage_status choose_route(arena *a, const control_ask *request, engine **target,
                                  uint32_t *route, gstage_error *error) {
    encoder *e = a->writer->shared->encoder;
    int way = a->writer->shared->settings->ingest;
    engine *gpu = request->on_gpu && !a->writer->remote ? encoder_find_gpu(e, request->uuid) : NULL;
    bool needs_ucx = a->writer->remote || way == INGEST_UCX;
    bool may_ucx = request->can_ucx && way != INGEST_IPC && !a->writer->foreign;
    *target = gpu ? gpu : encoder_describe(e)->host;
    *route = needs_ucx || !request->can_map ? ROUTE_UCX : ROUTE_MAPPED;
    if (!request->on_gpu) {
        if (*route == ROUTE_UCX && !may_ucx)
            return FAIL(
                error, GSTAGE_REFUSED, "this writer's data can only come through UCX, which %s",
                a->writer->foreign ? "cannot reach another PID namespace; use `ingest: auto`"
                : request->can_ucx ? "`ingest: ipc` forbids"
                                   : "it cannot use");
    } else if (gpu && engine_describe(gpu)->about.unusable[0]) {
        *route = fall_back_to_staging(a, engine_describe(gpu)->about.unusable);
    } else if (!gpu) {
        *route = fall_back_to_staging(a, !encoder_describe(e)->gpu_count
                                             ? "the backend is host"
                                             : "the daemon does not see the writer's GPU");
    } else if (*route == ROUTE_UCX && !may_ucx) {
        *route =
            fall_back_to_staging(a, "the GPU's arena cannot be mapped, and UCX cannot be used");
    }
    return GSTAGE_OK;
}

static gstage_status segment_create(arena *a, engine *on, control_grant *grant,
                                    gstage_error *error) {
    size_t index = index_of(on);
    gstage_arena memory = {.size = grant->size, .exported = grant->route == ROUTE_MAPPED};
    if (!memory.exported && !a->receivers[index])
        TRY(receiver_open(a->writer, on, &a->receivers[index], error));
    TRY(engine_is_gpu(on) ? engine_create_arena(on, &memory, error)
                          : shared_memory_create(&memory, error));
    if (!engine_is_gpu(on))
        shared_memory_populate(memory.data, memory.size / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES);
    if (memory.exported) {
        if (engine_is_gpu(on))
            shares_add_arena(store_shares(a->writer->shared->store),
                             engine_describe(on)->about.uuid, &memory);
        channel_attach(a->writer->link, memory.fd);
    } else {
        receiver_place(a->receivers[index], grant->segment, &memory);
        grant->ucx_address = receiver_address(a->receivers[index]);
        grant->ucx_network = a->writer->remote;
    }
    a->segments[grant->segment] = (segment){.engine = on, .memory = memory};
    a->held[index] += memory.size;
    if (engine_is_gpu(on))
        engine_on_recall(on, recall_excess, a->writer->shared);
    arena_budget *budget = engine_budget(on);
    budget->used += memory.size;
    budget->peak = max_u64(budget->peak, budget->used);
    return GSTAGE_OK;
}

gstage_status arena_grant(arena *a, const control_ask *request, gstage_error *error) {
    control_grant grant = {0};
    engine *on;
    TRY(choose_route(a, request, &on, &grant.route, error));
    size_t index = index_of(on);
    while (grant.segment < MAX_SEGMENTS - 1 && a->segments[grant.segment].engine)
        grant.segment++;
    if (grant.route != ROUTE_STAGED && !a->segments[grant.segment].engine) {
        engine_budget(on)->writers += !a->budgets[index];
        a->budgets[index] = engine_budget(on);
        grant.limit = share_of(on, engine_budget(on)->most);
        grant.size = size_to_grant(a, on, request);
    }
    gstage_error cause = {.text = "memory.device is used up"};
    if (grant.size && segment_create(a, on, &grant, &cause)) {
        log_line(LOG_WARNING, "%s", cause.text);
        if (!request->on_gpu && !a->held[index])
            grant.failure = cause;
        grant.size = 0;
    }
    /* A writer that has no segment on its GPU, and gets none, stages through the host. Only a large
     * request waits instead, since others have been asked to return what they hold beyond a share.
     */
    if (request->on_gpu && grant.route != ROUTE_STAGED && !grant.size && !a->held[index] &&
        (cause.status || request->least <= GSTAGE_ARENA_GRAIN))
        grant.route = fall_back_to_staging(a, cause.text);
    wire message = channel_message(a->writer->link, CONTROL_GRANT);
    wire_control_grant(&message, &grant);
    return GSTAGE_OK;
}

static int path_of(const segment *s, bool from_gpu) {
    if (!s->memory.exported)
        return engine_is_gpu(s->engine) ? PATH_UCX_GPU : PATH_UCX_HOST;
    if (engine_is_gpu(s->engine))
        return PATH_CUDA_IPC;
    return from_gpu ? PATH_STAGED : PATH_SHARED;
}

bool arena_add_slab(arena *a, const control_slab *announced, uint64_t sequence, slab *s) {
    uint64_t bytes = slab_bytes(s);
    if (!bytes)
        return true;
    segment *home = &a->segments[announced->segment];
    if (!home->engine || bytes > min_u64(home->memory.size, GSTAGE_SLAB_BYTES) ||
        announced->offset > home->memory.size - bytes ||
        announced->offset % gstage_type_size(s->record.info.type))
        return false;
    home->slabs++;
    s->engine = home->engine;
    s->segment = announced->segment;
    s->data = (const char *)home->memory.data + announced->offset;
    if (announced->flagged || !home->memory.exported) {
        s->flag = &a->writer->flags[sequence % CONTROL_FLAGS];
        s->flag_value = (uint32_t)sequence;
    }
    if (!home->memory.exported)
        receiver_expect(a->receivers[index_of(home->engine)]);
    a->path_bytes[path_of(home, announced->from_gpu)] += bytes;
    return true;
}

void arena_remove_slab(arena *a, const slab *s) {
    if (!s->engine)
        return;
    assert(a->segments[s->segment].slabs && !s->reading_jobs);
    a->segments[s->segment].slabs--;
}

arena_traffic arena_measure(const arena *a) {
    int busiest = 0;
    uint64_t bytes = 0;
    for (int path = 0; path < PATHS; path++) {
        busiest = a->path_bytes[path] > a->path_bytes[busiest] ? path : busiest;
        bytes += a->path_bytes[path];
    }
    return (arena_traffic){bytes, bytes ? path_names[busiest] : "none"};
}
