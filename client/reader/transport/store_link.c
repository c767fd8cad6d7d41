#include "client/reader/transport/store_link.h"

#include "common/os/shared_memory.h"
#include "common/wire/channel.h"
#include "common/wire/sharing.h"

#include <poll.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Without an answer in this time, the read goes on through ZeroMQ, which also finds out whether the
 * daemon lives. */
#define ANSWER_SECONDS 0.5

enum { PAUSE_NANOSECONDS = 100000 };

typedef struct imported_arena {
    uint64_t ticket;
    const gpu_api *api;
    int gpu;
    void *data; /* NULL if this GPU cannot have it */
    size_t size;
} imported_arena;

struct store_link {
    channel link;
    uint64_t serial; /* of the last request */
    bool is_awaiting;
    tile_mapping mapping;
    decoder *decoder; /* that may have pinned the mapping */
    uint64_t noted_gpus;
    VECTOR(imported_arena) arenas;
};

static wire begin_request(store_link *l, uint32_t kind) {
    wire request = channel_message(&l->link, kind);
    l->serial++;
    wire_u64(&request, &l->serial);
    l->is_awaiting = true;
    return request;
}

/* Returns the answer's fields, or a wire that has failed. */
static wire await_answer(store_link *l) {
    double end = clock_now() + ANSWER_SECONDS;
    span frame;
    for (bool is_sent; is_sent = channel_flush(&l->link), !channel_receive(&l->link, &frame);) {
        if (l->link.closed || clock_now() > end)
            return (wire){.failed = true};
        channel_wait(l->link.fd, !is_sent, clock_wait_ms(end, DEADLINE_SLICE_MS));
    }
    l->is_awaiting = false;
    wire answer = wire_reader(frame);
    uint64_t serial = 0;
    wire_u32(&answer, &(uint32_t){0}, SHARING_ARENA);
    wire_u64(&answer, &serial);
    wire_require(&answer, serial == l->serial);
    return answer;
}

/* One request is open at a time, so an answer that came too late is first taken and dropped. */
static bool can_ask(store_link *l) {
    if (l->is_awaiting && !await_answer(l).failed)
        for (int fd; (fd = channel_take_fd(&l->link)) >= 0;)
            close(fd);
    return !l->is_awaiting && !l->link.closed;
}

store_link *store_link_open(const contact *daemon) {
    struct sockaddr_un address = sharing_address(daemon);
    int fd = daemon->store[0] ? socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0) : -1;
    if (fd < 0)
        return NULL;
    store_link *l;
    if (connect(fd, (struct sockaddr *)&address, sizeof address) ||
        channel_check_peer(fd, &(int){0}, NULL) || !(l = calloc(1, sizeof *l))) {
        close(fd);
        return NULL;
    }
    l->link = channel_open(fd, true);
    contact own = *daemon;
    wire request = begin_request(l, SHARING_OPEN);
    wire_u64(&request, &(uint64_t){SHARING_VERSION});
    wire_text(&request, own.secret, sizeof own.secret);
    channel_flush(&l->link);
    return l;
}

static void unmap_arena(const imported_arena *arena) {
    if (arena->data)
        arena->api->unmap(arena->gpu, true, arena->data, arena->size);
}

static void let_go(store_link *l) {
    VECTOR_EACH (each, &l->arenas)
        unmap_arena(each);
    if (l->mapping.base) {
        decoder_forget_mapping(l->decoder, &l->mapping);
        munmap((void *)l->mapping.base, l->mapping.size);
    }
    VECTOR_CLEAR(&l->arenas);
    l->mapping = (tile_mapping){0};
    l->link.closed = true;
}

void store_link_close(store_link *l) {
    if (!l)
        return;
    let_go(l);
    channel_close(&l->link);
    free(l);
}

static bool daemon_stays(const store_link *l, long nanoseconds) {
    struct pollfd end = {.fd = l->link.fd, .events = POLLRDHUP};
    return ppoll(&end, 1, &(struct timespec){0, nanoseconds}, NULL) <= 0;
}

bool store_link_has_hope(const store_link *l) {
    return l && (l->mapping.base || (l->is_awaiting && !l->link.closed));
}

const tile_mapping *store_link_map(store_link *l, decoder *d) {
    static _Atomic uint64_t mappings;
    store_link_tidy(l);
    if (l->mapping.base || l->link.closed)
        return l->mapping.base ? &l->mapping : NULL;
    wire answer = await_answer(l);
    uint64_t size = 0;
    wire_u64(&answer, &size);
    int fd = answer.failed ? -1 : channel_take_fd(&l->link);
    if (fd < 0)
        return NULL;
    struct stat about;
    if (!fstat(fd, &about) && size && size == (uint64_t)about.st_size && !(size % HUGE_PAGE_BYTES))
        l->mapping = (tile_mapping){shared_memory_map(fd, size, PROT_READ), size, ++mappings};
    close(fd);
    l->decoder = d;
    return l->mapping.base ? &l->mapping : NULL;
}

uint64_t store_link_ticket(const store_link *l, uint64_t ticket) {
    const _Atomic uint64_t *table = (const _Atomic uint64_t *)l->mapping.base;
    if (ticket_slot(ticket) >= l->mapping.size / sizeof *table)
        return 0;
#ifndef __SANITIZE_THREAD__ /* which refuses fences, and cannot see another process anyway */
    atomic_thread_fence(memory_order_acquire);
#endif
    return table[ticket_slot(ticket)];
}

bool store_link_pause(store_link *l) {
    return daemon_stays(l, PAUSE_NANOSECONDS);
}

bool store_link_locate(store_link *l, tile_fetch *const *tiles, size_t count,
                       carried_tile *places) {
    if (!can_ask(l))
        return false;
    wire request = begin_request(l, SHARING_LOCATE);
    for (size_t i = 0; i < count; i++) {
        wire_u64(&request, &(uint64_t){tiles[i]->slab->part});
        wire_u64(&request, &(uint64_t){tiles[i]->slab->first_tile + tiles[i]->tile});
    }
    wire answer = await_answer(l);
    for (size_t i = 0; i < count; i++) {
        places[i] = (carried_tile){0};
        wire_carried_tile(&answer, &places[i]);
    }
    return !answer.failed;
}

void store_link_note_gpu(store_link *l, const gpu_access *access) {
    uint64_t bit = UINT64_C(1) << access->gpu % 64;
    uint8_t uuid[16];
    if (l->noted_gpus & bit || access->api->identify(access->gpu, uuid, NULL))
        return;
    l->noted_gpus |= bit;
    wire note = channel_message(&l->link, SHARING_GPU);
    wire_fixed(&note, uuid, sizeof uuid);
    channel_flush(&l->link);
}

static void import_arena(store_link *l, imported_arena *arena) {
    uint8_t own[16];
    uint8_t its[16];
    if (!can_ask(l))
        return;
    wire request = begin_request(l, SHARING_ARENA);
    wire_u64(&request, &arena->ticket);
    wire answer = await_answer(l);
    uint64_t size = 0;
    wire_u64(&answer, &size);
    wire_fixed(&answer, its, sizeof its);
    int fd = answer.failed || !size ? -1 : channel_take_fd(&l->link);
    if (fd < 0)
        return;
    arena->size = size;
    if (arena->api->identify(arena->gpu, own, NULL) || memcmp(own, its, sizeof own) != 0 ||
        arena->api->map(arena->gpu, fd, size, &arena->data, NULL))
        arena->data = NULL;
    close(fd);
}

const char *store_link_reach_arena(store_link *l, const gpu_access *access,
                                   const carried_tile *place, size_t size) {
    imported_arena *arena = NULL;
    VECTOR_EACH (each, &l->arenas)
        arena = each->ticket == place->arena && each->gpu == access->gpu ? each : arena;
    if (!arena) {
        if (!VECTOR_PUSH(&l->arenas,
                         (imported_arena){place->arena, access->api, access->gpu, NULL, 0}))
            return NULL;
        arena = &l->arenas.items[l->arenas.count - 1];
        import_arena(l, arena);
    }
    bool is_inside = size <= arena->size && place->arena_offset <= arena->size - size;
    return arena->data && is_inside ? (const char *)arena->data + place->arena_offset : NULL;
}

void store_link_tidy(store_link *l) {
    if (l && !daemon_stays(l, 0))
        let_go(l);
    for (size_t i = l ? l->arenas.count : 0; i-- > 0;) {
        const imported_arena *arena = &l->arenas.items[i];
        if (store_link_ticket(l, arena->ticket) == arena->ticket)
            continue;
        unmap_arena(arena);
        VECTOR_REMOVE(&l->arenas, i, 1);
    }
}
