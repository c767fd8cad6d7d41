/* The store's memory: a file that readers can map, handed out from the bottom. */
#ifndef DAEMON_HEAP_H
#define DAEMON_HEAP_H

#include "daemon/base.h"

#include <gstage/backend.h>

typedef struct heap {
    int fd;        /* -1 if the memory is the daemon's alone */
    uint8_t *file; /* begins with a header, after which comes `base` */
    size_t file_size;
    uint8_t *base;
    size_t capacity, used;
    struct hole *holes;
    uint64_t holes_made;
    _Atomic bool *is_populated; /* for each huge page */
} heap;

/* Pages are taken from the system as they are first written. */
gstage_status heap_open(heap *h, size_t header, size_t capacity, gstage_error *error);
void heap_close(heap *h);

/* Up to `wish` bytes of the lowest hole that has `least`; none if there is no such hole. */
gstage_extent heap_take(heap *h, size_t least, size_t wish);

/* Any thread may call this before it writes to what was taken, which makes that quicker. */
void heap_populate(const heap *h, const uint8_t *data, size_t size);

/* Any piece of what was taken. */
void heap_give(heap *h, const uint8_t *data, size_t size);

#endif
