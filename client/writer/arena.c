/* The writer's side of its arenas: finding room, and getting and returning segments. */
#include "client/writer/hold.h"

#include <sys/mman.h>
#include <unistd.h>

enum { ALIGNMENT = 256, FIRST_SEGMENT = 4 << 20, LARGE_SEGMENT = 256 << 20 };

#define DENIED_SECONDS 0.1
#define STAGED_SECONDS 5.0

gstage_status host_memory_map(host_memory *memory, int fd, size_t size, gstage_error *error) {
    void *data = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_POPULATE | (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED), fd, 0);
    gstage_status status = GSTAGE_OK;
    if (data == MAP_FAILED)
        status = FAIL_ERRNO(error, "cannot map %s of arena", text_size(size).text);
    else
        *memory = (host_memory){data, size, 0};
    if (!status)
        madvise(data, size, MADV_DONTFORK);
    if (fd >= 0)
        close(fd);
    return status;
}

gstage_status host_memory_pin(connection *c, host_memory *memory, int gpu, gstage_error *error) {
    /* The application may have reset the device since the last put. */
    TRY(c->gpu->pin(gpu, memory->data, memory->size, error));
    if (!memory->pinned_on)
        memory->pinned_on = gpu + 1;
    return GSTAGE_OK;
}

void host_memory_unmap(const gpu_api *api, const host_memory *memory) {
    if (memory->pinned_on)
        api->unpin(memory->pinned_on - 1, memory->data);
    if (memory->data)
        munmap(memory->data, memory->size);
}

static void segment_unmap(connection *c, segment *s) {
    segment_memory_drop(c, s);
    c->arenas[s->arena].held -= s->memory.size;
    *s = (segment){0};
}

void arena_close(connection *c) {
    holds_close(c);
    for (size_t i = 0; i < c->segment_end; i++)
        if (c->segments[i].memory.data)
            segment_unmap(c, &c->segments[i]);
    host_memory_unmap(c->gpu, &c->flags);
    host_memory_unmap(c->gpu, &c->twin_flags);
}

static void tell_return(connection *c, uint32_t number) {
    wire message = channel_message(&c->link, CONTROL_RETURN);
    wire_u32(&message, &number, MAX_SEGMENTS);
    if (message.failed)
        c->link.closed = true;
    else
        channel_flush(&c->link);
}

static void segment_return(connection *c, segment *s) {
    segment_unmap(c, s);
    tell_return(c, (uint32_t)(s - c->segments));
}

void arena_release(connection *c, segment *s) {
    if (--s->live)
        return;
    s->filled = 0;
    if (s->recalled)
        segment_return(c, s);
}

static gstage_status segment_map(connection *c, const control_grant *grant, int number, int fd,
                                 gstage_error *error) {
    arena *home = &c->arenas[number];
    segment made = {.arena = number, .mapped = grant->route == ROUTE_MAPPED};
    if (!made.mapped && !home->sender)
        TRY(sender_open(grant, c->gpu, number - 1, &home->sender, error));
    if (number == HOST_ARENA) {
        TRY(host_memory_map(&made.memory, fd, grant->size, error));
    } else {
        void *data = NULL;
        gstage_status status = c->gpu->map(number - 1, fd, grant->size, &data, error);
        if (fd >= 0)
            close(fd);
        TRY(status);
        made.memory = (host_memory){data, grant->size, 0};
    }
    c->segments[grant->segment] = made;
    c->segment_end = max_u64(c->segment_end, grant->segment + 1);
    home->held += grant->size;
    return GSTAGE_OK;
}

static void receive_grant(connection *c, wire *message) {
    control_grant grant = {0};
    wire_control_grant(message, &grant);
    wire_require(message, c->asking && (!grant.size || !c->segments[grant.segment].memory.data));
    if (message->failed)
        return;
    int number = c->asking - 1;
    arena *home = &c->arenas[number];
    c->asking = 0;
    home->limit = grant.limit;
    if (grant.route == ROUTE_STAGED) {
        home->staged_until = clock_now() + STAGED_SECONDS;
        return;
    }
    bool mapped = grant.route == ROUTE_MAPPED;
    int fd = grant.size && mapped ? channel_take_fd(&c->link) : -1;
    gstage_error cause = {GSTAGE_SYSTEM_ERROR, "this process is out of descriptors"};
    bool has_means = !mapped || fd >= 0;
    if (grant.size && has_means && !segment_map(c, &grant, number, fd, &cause))
        return;
    if (grant.size)
        tell_return(c, grant.segment);
    if (grant.failure.status)
        home->failure = grant.failure;
    else if (!grant.size || home->held)
        home->denied_until = clock_now() + DENIED_SECONDS;
    else if (!has_means || (number == HOST_ARENA && !mapped))
        home->failure = cause;
    else /* this way is given up, and the daemon offers the next */
        *(mapped ? &home->cannot_map : &home->cannot_ucx) = true;
}

void arena_receive(connection *c, uint32_t kind, wire *message) {
    if (kind == CONTROL_GRANT) {
        receive_grant(c, message);
        return;
    }
    uint32_t number = 0;
    wire_u32(message, &number, MAX_SEGMENTS - 1);
    segment *s = &c->segments[number];
    if (message->failed || !s->memory.data)
        return;
    s->recalled = true;
    if (!s->live)
        segment_return(c, s);
}

static gstage_status ask(connection *c, const need *n, gstage_error *error) {
    arena *home = &c->arenas[n->arena];
    gstage_status failure = home->failure.status;
    if (failure) {
        home->failure.status = GSTAGE_OK; /* the next call tries again */
        return FAIL(error, failure, "cannot get an arena: %.900s", home->failure.text);
    }
    control_ask request = {
        .on_gpu = n->arena != HOST_ARENA,
        .can_map = !home->cannot_map,
        .can_ucx = !home->cannot_ucx,
        .least = n->all ? n->bytes : min_u64(n->bytes, HOST_ARENA_GRAIN),
        .wish = max_u64(n->bytes, max_u64(FIRST_SEGMENT, min_u64(home->held, LARGE_SEGMENT)))};
    if (request.on_gpu)
        TRY(c->gpu->identify(n->arena - 1, request.uuid, error));
    wire message = channel_message(&c->link, CONTROL_ASK);
    wire_control_ask(&message, &request);
    connection_check(c, &message);
    c->asking = n->arena + 1;
    return GSTAGE_OK;
}

static size_t room_in(const segment *s) {
    return s->memory.size - s->filled;
}

/* The first segment with room for all, or else the one with the most. */
static segment *roomiest(connection *c, const need *n) {
    segment *best = NULL;
    for (segment *s = c->segments; s < c->segments + c->segment_end; s++) {
        if (!s->memory.data || s->arena != n->arena || s->recalled)
            continue;
        if (room_in(s) >= n->bytes)
            return s;
        if (!best || room_in(s) > room_in(best))
            best = s;
    }
    return best;
}

/* The daemon has no more to give. Idle segments that are too small make way for a larger one. */
static gstage_status make_way(connection *c, const need *n, gstage_error *error) {
    arena *home = &c->arenas[n->arena];
    uint64_t reserved = 0;
    for (segment *s = c->segments; s < c->segments + c->segment_end; s++) {
        if (!s->memory.data || s->arena != n->arena)
            continue;
        if (s->spans) {
            reserved += s->memory.size;
        } else if (!s->live) {
            segment_return(c, s);
            home->denied_until = 0;
        }
    }
    if (home->limit && reserved + (n->all ? n->bytes : 1) > home->limit)
        return FAIL(
            error, GSTAGE_TOO_LARGE,
            "%s do not fit into this writer's %s of arena, of which reserved spans hold %s; "
            "raise memory.%s, or use gstage_put",
            text_size(n->bytes).text, text_size(home->limit).text, text_size(reserved).text,
            n->arena == HOST_ARENA ? "host" : "device");
    return GSTAGE_OK;
}

gstage_status arena_find(gstage_writer *w, need *n, deadline *p, segment **result,
                         gstage_error *error) {
    connection *c = w->c;
    for (bool polled = false;; polled = true) {
        if (n->arena != HOST_ARENA && c->arenas[n->arena].staged_until > clock_now())
            n->arena = HOST_ARENA;
        const arena *home = &c->arenas[n->arena];
        segment *best = roomiest(c, n);
        size_t room = best ? room_in(best) : 0;
        bool denied = polled && home->denied_until > clock_now();
        bool will_do =
            room >= n->bytes || (!n->all && best && denied && 2 * room >= best->memory.size);
        if (will_do && tickets_are_free(c)) {
            n->usable = min_u64(room, n->bytes);
            *result = best;
            return GSTAGE_OK;
        }
        if (!polled) {
            TRY(connection_poll(w, error));
            continue;
        }
        if (!will_do && !c->asking)
            TRY(denied ? make_way(c, n, error) : ask(c, n, error));
        TRY(connection_wait(
            w, p,
            denied && !home->held
                ? "an arena, as other writers hold all that the daemon's budget allows"
                : "room in the arena",
            error));
        if (w->refusal.status && w->refused_step == w->ended)
            return take_refusal(w, error);
    }
}

segment *arena_find_now(connection *c, const need *n) {
    bool staged = n->arena != HOST_ARENA && c->arenas[n->arena].staged_until > clock_now();
    segment *best = staged ? NULL : roomiest(c, n);
    return best && room_in(best) >= n->bytes && tickets_are_free(c) ? best : NULL;
}

place arena_fill(segment *s, size_t bytes) {
    place taken = {s, s->filled};
    s->filled += round_up(bytes, ALIGNMENT);
    s->live++;
    return taken;
}
