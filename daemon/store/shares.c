#include "daemon/store/shares.h"

#include "common/wire/sharing.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <unistd.h>

typedef struct wanted_gpu {
    uint8_t uuid[16];
    int readers;
} wanted_gpu;

struct share_table {
    _Atomic uint64_t *table;
    uint64_t slots, slots_used, serial;
    VECTOR(uint32_t) free_slots;
    VECTOR(shared_arena) arenas;
    VECTOR(wanted_gpu) gpus;
};

share_table *shares_create(void *table, size_t size) {
    share_table *all = must_allocate(sizeof *all);
    all->table = table;
    all->slots = min_u64(size / sizeof *all->table, TICKET_SLOTS);
    all->slots_used = 1; /* Slot 0 is that of ticket 0, which stands for none. */
    return all;
}

void shares_destroy(share_table *all) {
    if (!all)
        return;
    assert(!all->arenas.count && !all->gpus.count && all->free_slots.count + 1 == all->slots_used);
    free(all->free_slots.items);
    free(all->arenas.items);
    free(all->gpus.items);
    free(all);
}

uint64_t ticket_issue(share_table *all, bool is_landing) {
    if (!all->free_slots.count && all->slots_used == all->slots)
        return 0;
    uint64_t slot =
        all->free_slots.count ? all->free_slots.items[--all->free_slots.count] : all->slots_used++;
    uint64_t ticket = (++all->serial * TICKET_SLOTS + slot) * 2 + is_landing;
    all->table[slot] = ticket;
    return ticket;
}

uint64_t ticket_land(share_table *all, uint64_t ticket) {
    assert(all->table[ticket_slot(ticket)] == ticket);
    all->table[ticket_slot(ticket)] = ticket & ~TICKET_LANDING;
    return ticket & ~TICKET_LANDING;
}

void ticket_revoke(share_table *all, uint64_t ticket) {
    assert(all->table[ticket_slot(ticket)] == ticket);
    if (!ticket)
        return;
    all->table[ticket_slot(ticket)] = 0;
    must(VECTOR_PUSH(&all->free_slots, (uint32_t)ticket_slot(ticket)));
}

/* An arena that gets no descriptor or ticket is left out, and its tiles are read once they land. */
void shares_add_arena(share_table *all, const uint8_t uuid[16], const gstage_arena *memory) {
    shared_arena added = {.memory = *memory};
    memcpy(added.uuid, uuid, sizeof added.uuid);
    if ((added.memory.fd = fcntl(memory->fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return;
    added.ticket = ticket_issue(all, false);
    must(VECTOR_PUSH(&all->arenas, added));
}

void shares_remove_arena(share_table *all, const void *data) {
    const shared_arena *found = shares_arena_at(all, data);
    if (!found)
        return;
    ticket_revoke(all, found->ticket);
    close(found->memory.fd);
    VECTOR_REMOVE(&all->arenas, (size_t)(found - all->arenas.items), 1);
}

const shared_arena *shares_arena_at(const share_table *all, const void *address) {
    VECTOR_EACH (each, &all->arenas)
        if ((uintptr_t)address - (uintptr_t)each->memory.data < each->memory.size)
            return each;
    return NULL;
}

const shared_arena *shares_arena_of(const share_table *all, uint64_t ticket) {
    VECTOR_EACH (each, &all->arenas)
        if (ticket && each->ticket == ticket)
            return each;
    return NULL;
}

static size_t find_gpu(const share_table *all, const uint8_t uuid[16]) {
    size_t i = 0;
    while (i < all->gpus.count && memcmp(all->gpus.items[i].uuid, uuid, 16) != 0)
        i++;
    return i;
}

void shares_count_reader(share_table *all, const uint8_t uuid[16], int change) {
    size_t i = find_gpu(all, uuid);
    if (i == all->gpus.count) {
        must(VECTOR_PUSH(&all->gpus, (wanted_gpu){.readers = 0}));
        memcpy(all->gpus.items[i].uuid, uuid, 16);
    }
    all->gpus.items[i].readers += change;
    assert(all->gpus.items[i].readers >= 0);
    if (!all->gpus.items[i].readers)
        VECTOR_REMOVE(&all->gpus, i, 1);
}

bool shares_gpu_is_wanted(const share_table *all, const uint8_t uuid[16]) {
    return find_gpu(all, uuid) < all->gpus.count;
}
