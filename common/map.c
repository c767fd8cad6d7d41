/* A hash table with linear probing, which is at most half full. */
#include "common/map.h"

#include "common/util.h"

enum { FEWEST_SLOTS = 16 };

typedef struct map_slot {
    uint64_t key;
    void *value;
    bool is_used;
} map_slot;

/* Returns the key's slot, or the free one where it would go. */
static map_slot *find(const map *m, uint64_t key) {
    /* Multiplying by 2^64 divided by the golden ratio spreads the keys over the high bits. */
    size_t at = key * UINT64_C(0x9E3779B97F4A7C15) >> (64 - __builtin_ctzll(m->capacity));
    while (m->slots[at].is_used && m->slots[at].key != key)
        at = (at + 1) & (m->capacity - 1);
    return &m->slots[at];
}

static bool grow(map *m) {
    map larger = {.count = m->count, .capacity = max_u64(2 * m->capacity, FEWEST_SLOTS)};
    if (!(larger.slots = calloc(larger.capacity, sizeof *larger.slots)))
        return false;
    for (size_t i = 0; i < m->capacity; i++)
        if (m->slots[i].is_used)
            *find(&larger, m->slots[i].key) = m->slots[i];
    free(m->slots);
    *m = larger;
    return true;
}

void *map_get(const map *m, uint64_t key) {
    return m->count ? find(m, key)->value : NULL;
}

bool map_put(map *m, uint64_t key, void *value) {
    if (2 * m->count >= m->capacity && !(m->count && find(m, key)->is_used) && !grow(m))
        return false;
    map_slot *slot = find(m, key);
    m->count += !slot->is_used;
    *slot = (map_slot){key, value, true};
    return true;
}

void map_clear(map *m) {
    free(m->slots);
    *m = (map){0};
}

void map_reuse(map *m) {
    if (m->count && m->capacity > FEWEST_SLOTS * m->count)
        map_clear(m);
    else if (m->count)
        memset(m->slots, 0, m->capacity * sizeof *m->slots);
    m->count = 0;
}
