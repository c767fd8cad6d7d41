#include "client/reader/transport/mapped.h"

#include "common/wire/sharing.h"

/* It is large, so that a GPU which copies from the arena does not idle between two questions. */
typedef struct question {
    tile_fetch *unplaced[SHARING_MOST_LOCATED];
    carried_tile places[SHARING_MOST_LOCATED];
} question;

/* One daemon's share of a transfer. */
typedef struct source {
    transfer *transfer;
    store_link *link;
    const tile_mapping *mapping;
    deadline limit;
    question *question; /* or NULL */
} source;

/* A piece lands within milliseconds. If it does not, ZeroMQ has to find out why. */
#define LANDING_SECONDS 1.0

/* Returns what the ticket has become. */
static uint64_t await_landing(source *from, uint64_t ticket) {
    decoder_flush(from->transfer->decoder);
    while (store_link_ticket(from->link, ticket) == ticket && !deadline_check(&from->limit) &&
           store_link_pause(from->link))
        continue;
    return store_link_ticket(from->link, ticket);
}

/* Gives the decoder a tile, unless its place is no longer good. */
static gstage_status submit(source *from, tile_fetch *fetch, const carried_tile *place,
                            gstage_error *error) {
    transfer *t = from->transfer;
    const gpu_access *access = &fetch->target->access;
    const uint64_t landed = place->ticket & ~TICKET_LANDING;
    box wanted = {{0}, {0}};
    fetch_request request = tile_fetch_request(fetch, &wanted);
    size_t element_size = gstage_type_size(fetch->slab->type);
    span chunk = {NULL, box_volume((int)fetch->slab->ndim, request.shape) * element_size};
    if (access->api)
        store_link_note_gpu(from->link, access);
    uint64_t ticket = store_link_ticket(from->link, landed);
    if (ticket == (landed | TICKET_LANDING) && access->api && place->arena)
        chunk.data = store_link_reach_arena(from->link, access, place, chunk.size);
    const bool on_gpu = chunk.data;
    if (!on_gpu) {
        ticket = ticket == (landed | TICKET_LANDING) ? await_landing(from, ticket) : ticket;
        chunk.size = tile_fetch_chunk_size(fetch);
        if (!landed || ticket != landed || chunk.size > from->mapping->size ||
            place->address > from->mapping->size - chunk.size)
            return GSTAGE_OK;
        chunk.data = from->mapping->base + place->address;
    }
    arrival *tile = VECTOR_RESERVE(&t->tickets, 1) ? decoder_prepare(t->decoder, fetch, 0) : NULL;
    if (!tile)
        return FAIL_MEMORY(error);
    t->tickets.items[t->tickets.count++] = (ticket_use){fetch, ticket};
    tile->chunk = chunk;
    tile->on_gpu = on_gpu;
    tile->is_mapped = !on_gpu;
    tile->mapping = *from->mapping;
    t->bytes +=
        min_u64(chunk.size, box_volume((int)fetch->slab->ndim, wanted.count) * element_size);
    return decoder_submit(t->decoder, error);
}

/* Takes the tiles whose places came with the index, and asks for those of the others. */
static gstage_status fetch_from(source *from, tile_fetch *first, tile_fetch *end,
                                gstage_error *error) {
    for (tile_fetch *next = first; next < end;) {
        size_t count = 0;
        for (; next < end && count < SHARING_MOST_LOCATED; next++) {
            if (next->has_arrived)
                continue;
            if (next->slab->located) {
                TRY(submit(from, next, transfer_carried(from->transfer, next), error));
                continue;
            }
            if (!from->question && !(from->question = malloc(sizeof *from->question)))
                return FAIL_MEMORY(error);
            from->question->unplaced[count++] = next;
        }
        question *asked = from->question;
        if (count && !store_link_locate(from->link, asked->unplaced, count, asked->places))
            break;
        for (size_t i = 0; i < count; i++)
            TRY(submit(from, asked->unplaced[i], &asked->places[i], error));
    }
    return GSTAGE_OK;
}

static gstage_status mapped_fetch(transfer *t, gstage_error *error) {
    for (tile_fetch *first = t->fetches, *end = first; first < t->fetches + t->count; first = end) {
        while (end < t->fetches + t->count && end->slab->daemon == first->slab->daemon)
            end++;
        source from = {.transfer = t, .link = t->peers[first->slab->daemon]->store};
        if (!store_link_has_hope(from.link) ||
            !(from.mapping = store_link_map(from.link, t->decoder)))
            continue;
        from.limit = deadline_start((deadline){.seconds = LANDING_SECONDS});
        gstage_status status = fetch_from(&from, first, end, error);
        free(from.question);
        TRY(status);
    }
    return GSTAGE_OK;
}

static void mapped_verify(transfer *t) {
    VECTOR_EACH (use, &t->tickets) {
        const store_link *link = t->peers[use->fetch->slab->daemon]->store;
        use->fetch->must_refetch |= store_link_ticket(link, use->ticket) != use->ticket;
    }
    VECTOR_CLEAR(&t->tickets);
}

static void mapped_attach(peer *daemon) {
    bool is_local = network_endpoint(daemon->network, &daemon->contact) == daemon->contact.local;
    daemon->store = is_local ? store_link_open(&daemon->contact) : NULL;
}

static void mapped_detach(peer *daemon) {
    store_link_close(daemon->store);
}

const tile_transport mapped_transport = {mapped_attach, mapped_detach, mapped_fetch, mapped_verify};
