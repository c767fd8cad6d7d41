#include "common/map.h"

#include "common/util.h"

#include <search.h>

typedef struct pair {
    uint64_t key;
    void *value;
} pair;

static int compare_keys(const void *a, const void *b) {
    return compare_u64(((const pair *)a)->key, ((const pair *)b)->key);
}

static pair *find(const map *m, uint64_t key) {
    pair *const *node = (pair *const *)tfind(&(pair){.key = key}, &m->root, compare_keys);
    return node ? *node : NULL;
}

void *map_get(const map *m, uint64_t key) {
    const pair *found = find(m, key);
    return found ? found->value : NULL;
}

bool map_put(map *m, uint64_t key, void *value) {
    pair *found = find(m, key);
    if (found) {
        found->value = value;
        return true;
    }
    pair *added = malloc(sizeof *added);
    if (!added)
        return false;
    *added = (pair){key, value};
    if (tsearch(added, &m->root, compare_keys))
        return true;
    free(added);
    return false;
}

void map_clear(map *m) {
    tdestroy(m->root, free);
    m->root = NULL;
}
