#include "daemon/store/heap.h"

#include <sys/mman.h>

gstage_status heap_open(heap *h, size_t capacity, gstage_error *error) {
    capacity -= capacity % (2 * MIB);
    void *base = mmap(NULL, capacity, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return FAIL_ERRNO(error, "memory.host: cannot reserve %s", text_size(capacity).text);
    madvise(base, capacity, MADV_HUGEPAGE);
    madvise(base, capacity, MADV_DONTDUMP);
    *h = (heap){.base = base, .capacity = capacity};
    must(VECTOR_PUSH(&h->holes, (hole){0, capacity}));
    return GSTAGE_OK;
}

void heap_close(heap *h) {
    if (h->base)
        munmap(h->base, h->capacity);
    free(h->holes.items);
}

gstage_extent heap_take(heap *h, size_t least, size_t wish) {
    VECTOR_EACH (each, &h->holes) {
        if (each->size < least)
            continue;
        gstage_extent taken = {h->base + each->start, min_u64(wish, each->size), 0};
        each->start += taken.size;
        each->size -= taken.size;
        if (!each->size)
            VECTOR_REMOVE(&h->holes, (size_t)(each - h->holes.items), 1);
        h->used += taken.size;
        return taken;
    }
    return (gstage_extent){0};
}

void heap_give(heap *h, const uint8_t *data, size_t size) {
    if (!size)
        return;
    hole given = {(size_t)(data - h->base), size};
    h->used -= size;
    must(VECTOR_RESERVE(&h->holes, 1));
    hole *holes = h->holes.items;
    size_t after = VECTOR_PLACE(&h->holes, 0, given.start);
    bool joins_before = after && holes[after - 1].start + holes[after - 1].size == given.start;
    bool joins_after = after < h->holes.count && holes[after].start == given.start + size;
    if (joins_after)
        given.size += holes[after].size;
    if (joins_before) {
        holes[after - 1].size += given.size;
        VECTOR_REMOVE(&h->holes, after, joins_after);
        return;
    }
    if (!joins_after)
        memmove(holes + after + 1, holes + after, (h->holes.count++ - after) * sizeof *holes);
    holes[after] = given;
}
