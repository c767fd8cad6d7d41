/* A map from numbers to pointers. All zero is an empty one. */
#ifndef COMMON_MAP_H
#define COMMON_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct map {
    struct map_slot *slots;
    size_t count, capacity;
} map;

/* NULL if the key is not there. */
void *map_get(const map *m, uint64_t key);

/* Adds or replaces. False when memory runs out. */
bool map_put(map *m, uint64_t key, void *value);

/* The values stay the caller's. */
void map_clear(map *m);

/* The same, but it keeps its memory if that suits as many keys as it had. */
void map_reuse(map *m);

#endif
