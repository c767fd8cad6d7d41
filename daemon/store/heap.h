/* The store's memory: one range of addresses, handed out from the bottom. */
#ifndef DAEMON_HEAP_H
#define DAEMON_HEAP_H

#include "daemon/base.h"

#include <gstage/backend.h>

typedef struct heap {
    uint8_t *base;
    size_t capacity, used;
    struct hole *holes;
    uint64_t holes_made;
} heap;

/* Pages are taken from the system as they are first written. */
gstage_status heap_open(heap *h, size_t capacity, gstage_error *error);
void heap_close(heap *h);

/* Up to `wish` bytes of the lowest hole that has `least`; none if there is no such hole. */
gstage_extent heap_take(heap *h, size_t least, size_t wish);

/* Any piece of what was taken. */
void heap_give(heap *h, const uint8_t *data, size_t size);

#endif
