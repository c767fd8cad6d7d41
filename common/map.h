/* A map from numbers to pointers, on the C library's search tree. All zero is an empty one. */
#ifndef COMMON_MAP_H
#define COMMON_MAP_H

#include <stdbool.h>
#include <stdint.h>

typedef struct map {
    void *root;
} map;

/* NULL if the key is not there. */
void *map_get(const map *m, uint64_t key);

/* Adds or replaces. False when memory runs out. */
bool map_put(map *m, uint64_t key, void *value);

/* The values stay the caller's. */
void map_clear(map *m);

#endif
