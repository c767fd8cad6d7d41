/* Two more operations on a VECTOR, for those that the daemon keeps sorted. */
#ifndef DAEMON_VECTOR_H
#define DAEMON_VECTOR_H

#include "daemon/base.h"

static inline void vector_open_gap(void *items, size_t *count, size_t index, size_t item_size) {
    char *place = (char *)items + index * item_size;
    memmove(place + item_size, place, ((*count)++ - index) * item_size);
}

#define VECTOR_INSERT(vector, index, ...)                                                          \
    (must(VECTOR_RESERVE(vector, 1)),                                                              \
     vector_open_gap((vector)->items, &(vector)->count, index, sizeof *(vector)->items),           \
     (void)((vector)->items[index] = (__VA_ARGS__)))

static inline void vector_remove_near_front(void *items, size_t *count, size_t *first, size_t index,
                                            size_t item_size) {
    char *front = (char *)items + *first * item_size;
    if (index - *first > *count - index) { /* the shorter side moves */
        vector_close_gap(items, count, index, 1, item_size);
    } else {
        memmove(front + item_size, front, (index - *first) * item_size);
        ++*first;
    }
    if (2 * *first >= *count) {
        vector_close_gap(items, count, 0, *first, item_size);
        *first = 0;
    }
}

/* Removes an item from a vector whose items begin at `*first`. That is quick at either end. */
#define VECTOR_REMOVE_NEAR_FRONT(vector, first, index)                                             \
    vector_remove_near_front((vector)->items, &(vector)->count, first, index,                      \
                             sizeof *(vector)->items)

#endif
