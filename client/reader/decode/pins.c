#include "client/reader/decode/pins.h"

/* Regions start at addresses that are multiples of their size, except at a mapping's start. */
typedef struct region {
    uint64_t start;      /* the address, by which the regions are sorted */
    uint64_t checked_in; /* the last read in which it was known to be pinned */
    gpu_access access;
    bool was_refused;
} region;

struct pins {
    VECTOR(region) regions;
    uint64_t read;
};

pins *pins_create(void) {
    return calloc(1, sizeof(pins));
}

static void unpin(const region *r) {
    if (!r->was_refused)
        r->access.api->unpin(r->access.gpu, (void *)(uintptr_t)r->start);
}

void pins_destroy(pins *p) {
    if (!p)
        return;
    VECTOR_EACH (each, &p->regions)
        unpin(each);
    free(p->regions.items);
    free(p);
}

void pins_begin(pins *p) {
    p->read++;
}

void pins_forget(pins *p, const tile_mapping *mapping) {
    size_t first = VECTOR_PLACE(&p->regions, 0, (uintptr_t)mapping->base);
    size_t end = VECTOR_PLACE(&p->regions, first, (uintptr_t)mapping->base + mapping->size);
    for (size_t i = first; i < end; i++)
        unpin(&p->regions.items[i]);
    VECTOR_REMOVE(&p->regions, first, end - first);
}

static region *region_get(pins *p, uint64_t start, const arrival *tile) {
    size_t place = VECTOR_PLACE(&p->regions, 0, start);
    if (place < p->regions.count && p->regions.items[place].start == start)
        return &p->regions.items[place];
    if (!VECTOR_RESERVE(&p->regions, 1))
        return NULL;
    region *added = p->regions.items + place;
    memmove(added + 1, added, (p->regions.count++ - place) * sizeof *added);
    *added = (region){.start = start, .access = tile->fetch->target->access};
    return added;
}

bool pins_cover(pins *p, const gpu_decoder_api *api, gpu_session *session, const arrival *tile) {
    const tile_mapping *mapping = &tile->mapping;
    const char *chunk = tile->chunk.data;
    for (const char *at = chunk; at < chunk + tile->chunk.size; at = pins_region_end(at)) {
        uint64_t end = (uintptr_t)pins_region_end(at);
        uint64_t start = max_u64(end - PINS_REGION_BYTES, (uintptr_t)mapping->base);
        end = min_u64(end, (uintptr_t)mapping->base + mapping->size);
        region *r = region_get(p, start, tile);
        if (!r)
            return false;
        if (!r->was_refused && r->checked_in != p->read)
            r->was_refused = !api->pin_read_only(session, (void *)(uintptr_t)start, end - start);
        r->checked_in = p->read;
        if (r->was_refused)
            return false;
    }
    return true;
}
