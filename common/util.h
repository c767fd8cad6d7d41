/* Arithmetic, time and growable arrays. */
#ifndef COMMON_UTIL_H
#define COMMON_UTIL_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define LENGTH(array) (sizeof(array) / sizeof *(array))

static inline uint64_t min_u64(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline int compare_u64(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static inline uint64_t divide_up(uint64_t value, uint64_t divisor) {
    return value / divisor + (value % divisor != 0);
}

static inline uint64_t round_up(uint64_t value, uint64_t grain) {
    return divide_up(value, grain) * grain;
}

static inline double clock_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* Milliseconds for poll: until the deadline, and `most` at most. */
static inline int clock_wait_ms(double deadline, int most) {
    double left = (deadline - clock_now()) * 1e3;
    if (left <= 0)
        return 0;
    return left < most ? (int)left + 1 : most;
}

/* A growable array. All zero is an empty one. */
#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        type *items; /* NOLINT(bugprone-macro-parentheses) */                                      \
        size_t count, capacity;                                                                    \
    }

static inline bool vector_grow(void *items, size_t *capacity, size_t needed, size_t item_size) {
    if (needed <= *capacity)
        return true;
    size_t larger = max_u64(needed, 2 * *capacity);
    void *memory;
    memcpy(&memory, items, sizeof memory);
    memory = reallocarray(memory, larger, item_size);
    if (!memory)
        return false;
    memcpy(items, &memory, sizeof memory);
    *capacity = larger;
    return true;
}

/* These two are false when memory runs out. */
#define VECTOR_RESERVE(vector, more)                                                               \
    vector_grow(&(vector)->items, &(vector)->capacity, (vector)->count + (more),                   \
                sizeof *(vector)->items)
#define VECTOR_PUSH(vector, ...)                                                                   \
    (VECTOR_RESERVE(vector, 1)                                                                     \
         ? ((vector)->items[(vector)->count] = (__VA_ARGS__), (vector)->count++, true)             \
         : false)

static inline void vector_close_gap(void *items, size_t *count, size_t index, size_t removed,
                                    size_t item_size) {
    *count -= removed;
    if (removed)
        memmove((char *)items + index * item_size, (char *)items + (index + removed) * item_size,
                (*count - index) * item_size);
}

#define VECTOR_REMOVE(vector, index, removed)                                                      \
    vector_close_gap((vector)->items, &(vector)->count, index, removed, sizeof *(vector)->items)

/* Frees the items' memory, and leaves an empty vector. */
#define VECTOR_CLEAR(vector) (free((void *)(vector)->items), memset(vector, 0, sizeof *(vector)))

/* Removes the first item that equals this one, which is there. */
#define VECTOR_REMOVE_VALUE(vector, value)                                                         \
    do {                                                                                           \
        size_t place_ = 0;                                                                         \
        while ((vector)->items[place_] != (value))                                                 \
            place_++;                                                                              \
        VECTOR_REMOVE(vector, place_, 1);                                                          \
    } while (0)

static inline size_t vector_place(const void *items, size_t first, size_t end, size_t item_size,
                                  uint64_t key) {
    while (first < end) {
        size_t middle = (first + end) / 2;
        uint64_t own;
        memcpy(&own, (const char *)items + middle * item_size, sizeof own);
        if (own < key)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

/* For items that start with a uint64_t, and are sorted by it: the first from `first` on whose key
 * is at least this one. */
#define VECTOR_PLACE(vector, first, key)                                                           \
    vector_place((vector)->items, first, (vector)->count, sizeof *(vector)->items, key)

#define VECTOR_EACH(item, vector)                                                                  \
    for (__typeof__ (&*(vector)->items)(item) = (vector)->items;                                   \
         (item) && (item) < (vector)->items + (vector)->count; (item)++)

#define VECTOR_SORT(vector, compare)                                                               \
    ((vector)->count ? qsort((vector)->items, (vector)->count, sizeof *(vector)->items, compare)   \
                     : (void)0)

#endif
