#include "client/writer/arena.h"

#include "client/writer/sender.h"
#include "common/error.h"

#include <assert.h>

enum { ALIGNMENT = 256, FIRST_SEGMENT = 4 << 20, LARGE_SEGMENT = 256 << 20 };

/* For how long the daemon's answer is taken to hold, before it is asked again. */
#define DENIED_SECONDS 0.1
#define STAGED_SECONDS 5.0

/* It is filled from the bottom, and starts again when all its slabs have been released. */
struct segment {
    mapping *memory; /* NULL if the segment's number is free */
    size_t size, filled;
    size_t slabs, reserved_slabs; /* the first count includes the second */
    int arena;
    bool is_mapped;
    bool is_retired; /* it takes no more slabs, and goes back to the daemon once it is empty */
};

typedef struct arena_state {
    uint64_t size, limit;
    double denied_until, staged_until;
    bool cannot_map, cannot_ucx;
    gstage_error failure; /* not yet reported */
    sender *sender;
} arena_state;

struct arena_set {
    channel *link;
    const gpu_api *gpu_api;
    int awaited;
    size_t segment_end; /* no segment from this number on has been used */
    segment segments[MAX_SEGMENTS];
    arena_state arenas[MAX_ARENAS];
};

#define EACH_SEGMENT(s, set)                                                                       \
    for (__typeof__ (&*(set)->segments)(s) = (set)->segments;                                      \
         (s) < (set)->segments + (set)->segment_end; (s)++)

arena_set *arenas_create(channel *link) {
    arena_set *set = calloc(1, sizeof *set);
    if (set) {
        set->link = link;
        set->awaited = NO_ARENA;
    }
    return set;
}

void arenas_destroy(arena_set *set, bool unmap) {
    if (!set)
        return;
    for (size_t i = 0; i < MAX_ARENAS; i++)
        sender_close(set->arenas[i].sender);
    EACH_SEGMENT (s, set)
        mapping_release(unmap ? s->memory : NULL);
    free(set);
}

void arenas_use_gpu(arena_set *set, const gpu_api *api) {
    set->gpu_api = api;
}

int arenas_awaited(const arena_set *set) {
    return set->awaited;
}

bool arenas_sender_failed(const arena_set *set) {
    EACH_SEGMENT (s, set)
        if (s->slabs && sender_failed(set->arenas[s->arena].sender))
            return true;
    return false;
}

bool arenas_may_be_filling(const arena_set *set) {
    EACH_SEGMENT (s, set)
        if (s->reserved_slabs && set->gpu_api)
            return true;
    return false;
}

static void send_return(arena_set *set, uint32_t number) {
    wire message = channel_message(set->link, CONTROL_RETURN);
    wire_u32(&message, &number, MAX_SEGMENTS);
    if (message.failed)
        set->link->closed = true;
    else
        channel_flush(set->link);
}

static void segment_return(arena_set *set, segment *s) {
    assert(s->memory && !s->slabs && !s->reserved_slabs);
    mapping_release(s->memory);
    set->arenas[s->arena].size -= s->size;
    *s = (segment){0};
    send_return(set, (uint32_t)(s - set->segments));
}

static gstage_status segment_map(arena_set *set, const control_grant *grant, int arena, int fd,
                                 gstage_error *error) {
    arena_state *state = &set->arenas[arena];
    segment made = {.size = grant->size, .arena = arena, .is_mapped = grant->route == ROUTE_MAPPED};
    gpu_access gpu = {.api = arena == HOST_ARENA ? NULL : set->gpu_api, .gpu = arena - 1};
    if (!made.is_mapped && !state->sender)
        TRY(sender_open(grant, &gpu, &state->sender, error));
    TRY(mapping_create(&gpu, fd, made.size, &made.memory, error));
    set->segments[grant->segment] = made;
    set->segment_end = max_u64(set->segment_end, grant->segment + 1);
    state->size += made.size;
    return GSTAGE_OK;
}

void arenas_receive_grant(arena_set *set, wire *message) {
    control_grant grant = {0};
    wire_control_grant(message, &grant);
    int arena = set->awaited;
    wire_require(message,
                 arena != NO_ARENA && (!grant.size || !set->segments[grant.segment].memory));
    if (message->failed)
        return;
    arena_state *state = &set->arenas[arena];
    set->awaited = NO_ARENA;
    state->limit = grant.limit;
    if (grant.route == ROUTE_STAGED) {
        state->staged_until = clock_now() + STAGED_SECONDS;
        return;
    }
    bool mapped = grant.route == ROUTE_MAPPED;
    int fd = grant.size && mapped ? channel_take_fd(set->link) : -1;
    gstage_error cause = {GSTAGE_SYSTEM_ERROR, "this process is out of descriptors"};
    bool lacks_fd = mapped && fd < 0;
    if (grant.size && !lacks_fd && !segment_map(set, &grant, arena, fd, &cause))
        return;
    if (grant.size)
        send_return(set, grant.segment);
    if (grant.failure.status)
        state->failure = grant.failure;
    else if (!grant.size || state->size)
        state->denied_until = clock_now() + DENIED_SECONDS;
    else if (lacks_fd || (arena == HOST_ARENA && !mapped))
        state->failure = cause;
    else /* This route does not work. The next request says so, and the daemon offers another. */
        *(mapped ? &state->cannot_map : &state->cannot_ucx) = true;
}

void arenas_receive_recall(arena_set *set, wire *message) {
    uint32_t number = 0;
    wire_u32(message, &number, MAX_SEGMENTS - 1);
    segment *s = &set->segments[number];
    if (message->failed || !s->memory)
        return;
    s->is_retired = true;
    if (!s->slabs)
        segment_return(set, s);
}

static size_t room_in(const segment *s) {
    return s->size - s->filled;
}

/* The first segment with room for the whole request, or else the one with the most room. */
static segment *best_segment(arena_set *set, const room_request *request) {
    segment *best = NULL;
    EACH_SEGMENT (s, set) {
        if (!s->memory || s->arena != request->arena || s->is_retired)
            continue;
        if (room_in(s) >= request->bytes)
            return s;
        if (!best || room_in(s) > room_in(best))
            best = s;
    }
    return best;
}

bool arena_find(arena_set *set, room_request *request, bool is_up_to_date, allocation *found) {
    assert(request->arena >= HOST_ARENA && request->arena < MAX_ARENAS && request->bytes);
    if (request->arena != HOST_ARENA && set->arenas[request->arena].staged_until > clock_now())
        request->arena = HOST_ARENA;
    request->is_denied = is_up_to_date && set->arenas[request->arena].denied_until > clock_now();
    segment *s = best_segment(set, request);
    if (!s)
        return false;
    request->usable = min_u64(room_in(s), request->bytes);
    *found = (allocation){s,         mapping_data(s->memory),
                          s->filled, (uint32_t)(s - set->segments),
                          s->arena,  s->is_mapped};
    /* If the arena cannot grow, half a segment is enough to go on with. */
    return request->usable == request->bytes ||
           (!request->needs_all && request->is_denied && 2 * room_in(s) >= s->size);
}

uint64_t arena_size(const arena_set *set, int arena) {
    return set->arenas[arena].size;
}

gstage_status arena_ask(arena_set *set, const room_request *request, control_ask *ask,
                        gstage_error *error) {
    assert(set->awaited == NO_ARENA);
    arena_state *state = &set->arenas[request->arena];
    gstage_status failure = state->failure.status;
    if (failure) {
        state->failure.status = GSTAGE_OK; /* The next call tries again. */
        return FAIL(error, failure, "cannot get an arena: %.900s", state->failure.text);
    }
    size_t bytes = request->bytes;
    /* A writer of small arrays starts small, so that a thousand of them fit into the host's arenas.
     */
    uint64_t first =
        request->arena == HOST_ARENA ? min_u64(16 * bytes, FIRST_SEGMENT) : FIRST_SEGMENT;
    *ask =
        (control_ask){.on_gpu = request->arena != HOST_ARENA,
                      .can_map = !state->cannot_map,
                      .can_ucx = !state->cannot_ucx,
                      .least = request->needs_all ? bytes : min_u64(bytes, HOST_ARENA_GRAIN),
                      .wish = max_u64(bytes, max_u64(first, min_u64(state->size, LARGE_SEGMENT)))};
    if (ask->on_gpu)
        TRY(set->gpu_api->identify(request->arena - 1, ask->uuid, error));
    set->awaited = request->arena;
    return GSTAGE_OK;
}

gstage_status arena_return_idle(arena_set *set, const room_request *request, gstage_error *error) {
    arena_state *state = &set->arenas[request->arena];
    uint64_t reserved = 0;
    EACH_SEGMENT (s, set) {
        if (!s->memory || s->arena != request->arena)
            continue;
        if (s->reserved_slabs) {
            reserved += s->size;
        } else if (!s->slabs) {
            segment_return(set, s);
            state->denied_until = 0;
        }
    }
    if (state->limit && reserved + (request->needs_all ? request->bytes : 1) > state->limit)
        return FAIL(
            error, GSTAGE_TOO_LARGE,
            "%s do not fit into this writer's %s of arena, of which reserved spans hold %s; "
            "raise memory.%s, or use gstage_put",
            text_size(request->bytes).text, text_size(state->limit).text, text_size(reserved).text,
            request->arena == HOST_ARENA ? "host" : "device");
    return GSTAGE_OK;
}

void arena_allocate(allocation *room, size_t bytes) {
    segment *s = room->segment;
    assert(bytes <= room_in(s) && !s->is_retired);
    room->offset = s->filled;
    s->filled += round_up(bytes, ALIGNMENT);
    s->slabs++;
}

void arena_release(arena_set *set, segment *s) {
    assert(s->slabs > s->reserved_slabs);
    if (--s->slabs)
        return;
    s->filled = 0;
    if (s->is_retired)
        segment_return(set, s);
}

void arena_reserve(allocation *room, size_t bytes, size_t slabs) {
    assert(slabs && room->offset == room->segment->filled);
    arena_allocate(room, bytes);
    room->segment->slabs += slabs - 1;
    room->segment->reserved_slabs += slabs;
}

void arena_commit_reserved(segment *s) {
    assert(s->reserved_slabs);
    s->reserved_slabs--;
}

void arena_detach_reserved(arena_set *set, segment *s) {
    s->is_retired = true;
    arena_commit_reserved(s);
    arena_release(set, s);
}

void arena_send(arena_set *set, const allocation *room, size_t bytes, uint64_t sequence,
                const uint32_t *flag) {
    assert(room->segment && !room->is_mapped);
    sender_queue(set->arenas[room->arena].sender,
                 &(parcel){sequence, room->segment_number, room->offset}, room->base + room->offset,
                 bytes, flag);
}

mapping *segment_mapping(const segment *s) {
    return s->memory;
}
