#include "client/reader/transport/transports.h"

#include "client/reader/transport/inline.h"
#include "client/reader/transport/mapped.h"
#include "client/reader/transport/recorded.h"
#include "client/reader/transport/zeromq.h"

#include <assert.h>

/* The cheapest comes first, and the last one reaches every tile. */
static const tile_transport *const transports[] = {
    &recorded_transport,
    &inline_transport,
    &mapped_transport,
    &zeromq_transport,
};

void transports_attach(peer *daemon, network *n, const contact *address) {
    daemon->contact = *address;
    daemon->network = n;
    for (size_t i = 0; i < LENGTH(transports); i++)
        if (transports[i]->attach)
            transports[i]->attach(daemon);
}

void transports_detach(peer *daemon) {
    for (size_t i = 0; i < LENGTH(transports); i++)
        if (transports[i]->detach)
            transports[i]->detach(daemon);
}

bool transports_want_addresses(const peer *daemon) {
    return store_link_has_hope(daemon->store);
}

void transports_tidy(peer *daemon) {
    store_link_tidy(daemon->store);
}

static gstage_status fetch_once(transfer *t, gstage_error *error) {
    decoder_begin(t->decoder, t->count);
    for (size_t i = 0; i < LENGTH(transports) && decoder_awaited(t->decoder); i++) {
        gstage_error cause;
        if (transports[i]->fetch(t, &cause)) {
            decoder_fail(t->decoder, &cause);
            break;
        }
    }
    gstage_status status = decoder_finish(t->decoder, t->deadline, error);
    for (size_t i = 0; i < LENGTH(transports); i++)
        if (transports[i]->verify)
            transports[i]->verify(t);
    return status;
}

static int compare_fetches(const void *left, const void *right) {
    const tile_fetch *a = left;
    const tile_fetch *b = right;
    int order = compare_u64(a->slab->daemon, b->slab->daemon);
    order = order ? order : compare_u64((uintptr_t)a->target, (uintptr_t)b->target);
    order = order ? order : compare_u64((uintptr_t)a->slab, (uintptr_t)b->slab);
    return order ? order : compare_u64(a->tile, b->tile);
}

static bool is_sorted(const transfer *t) {
    for (size_t i = 1; i < t->count; i++)
        if (compare_fetches(&t->fetches[i - 1], &t->fetches[i]) > 0)
            return false;
    return true;
}

/* A tile moves from an arena to the store, and from there to a disk or nowhere. One that moved
 * while it was read is fetched again, which can thus happen twice. Its bytes may also have made the
 * decoder fail, and then all tiles are fetched again. */
gstage_status transports_fetch(transfer *t, gstage_error *error) {
    assert(t->count);
    if (!is_sorted(t))
        qsort(t->fetches, t->count, sizeof *t->fetches, compare_fetches);
    for (int round = 0; round < 3; round++) {
        gstage_status status = fetch_once(t, error);
        bool has_moved = false;
        for (size_t i = 0; i < t->count; i++)
            has_moved |= t->fetches[i].must_refetch;
        if (!has_moved || (status && status != GSTAGE_CORRUPT))
            return status;
        size_t left = 0;
        for (const tile_fetch *each = t->fetches; each < t->fetches + t->count; each++)
            if (status || each->must_refetch)
                t->fetches[left++] =
                    (tile_fetch){.target = each->target, .slab = each->slab, .tile = each->tile};
        t->count = left;
    }
    return FAIL(error, GSTAGE_CORRUPT, "%s, step %llu: a tile keeps changing while it is read",
                text_quote(t->fetches->slab->name).text, (unsigned long long)t->step);
}
