#include "client/reader/transport/transports.h"

#include "client/reader/transport/direct.h"
#include "client/reader/transport/inline.h"
#include "client/reader/transport/zeromq.h"

#include <assert.h>

/* The cheapest comes first, and the last one reaches every tile. */
static const tile_transport *const transports[] = {
    &inline_transport,
    &direct_transport,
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
    return direct_can_reach(daemon);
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
    return decoder_finish(t->decoder, t->deadline, error);
}

static int compare_fetches(const void *left, const void *right) {
    const tile_fetch *a = left;
    const tile_fetch *b = right;
    int order = compare_u64(a->slab->daemon, b->slab->daemon);
    order = order ? order : compare_u64((uintptr_t)a->target, (uintptr_t)b->target);
    order = order ? order : compare_u64((uintptr_t)a->slab, (uintptr_t)b->slab);
    return order ? order : compare_u64(a->tile, b->tile);
}

/* A direct copy fails if the system forbids it, or if the daemon has just dropped the step. To tell
 * which, those tiles are fetched again without the direct transport. It stays off for that daemon
 * unless the step turns out to be gone. */
gstage_status transports_fetch(transfer *t, gstage_error *error) {
    assert(t->count);
    qsort(t->fetches, t->count, sizeof *t->fetches, compare_fetches);
    TRY(fetch_once(t, error));
    size_t left = 0;
    for (const tile_fetch *each = t->fetches; each < t->fetches + t->count; each++) {
        if (!each->must_refetch)
            continue;
        t->peers[each->slab->daemon]->direct.has_failed = true;
        t->fetches[left++] =
            (tile_fetch){.target = each->target, .slab = each->slab, .tile = each->tile};
    }
    t->count = left;
    gstage_status status = left ? fetch_once(t, error) : GSTAGE_OK;
    for (size_t i = 0; i < t->peer_count && status == GSTAGE_STEP_GONE; i++)
        if (t->peers[i])
            t->peers[i]->direct.has_failed = false;
    return status;
}
