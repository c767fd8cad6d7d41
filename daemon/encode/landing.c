#include "daemon/encode/landing.h"

#include "common/codec/chunk_header.h"

static_assert(sizeof(chunk_header) == GSTAGE_HEADER_BYTES, "a tile holds a whole header");

/* The widest that the rows of one transfer may lie apart. */
enum { MOST_PITCH = 64 << 20 };

landing *landing_create(void) {
    landing *l = must_allocate(sizeof *l);
    STAILQ_INIT(&l->jobs);
    return l;
}

void landing_destroy(landing *l) {
    assert(STAILQ_EMPTY(&l->jobs));
    free(l->transfers.items);
    free(l);
}

/* Every copy costs the CPU microseconds, and leaves a gap on the bus. Packed chunks lie alike on
 * both sides, so one copy takes them all, with their padding and the places of their headers. The
 * uncompressed tiles of a slab are rows of one size. */
static bool try_to_join(gstage_transfer *last, const gstage_transfer *next) {
    size_t to = (uintptr_t)next->to - (uintptr_t)last->to;
    size_t from = (uintptr_t)next->from - (uintptr_t)last->from;
    if (last->rows == 1 && to == from &&
        to == gstage_chunk_room(last->size + GSTAGE_HEADER_BYTES)) {
        last->size = to + next->size;
        return true;
    }
    if (last->rows == 1 && min_u64(to, from) >= next->size && max_u64(to, from) <= MOST_PITCH) {
        last->to_pitch = to;
        last->from_pitch = from;
    }
    bool is_next_row = next->size == last->size && last->to_pitch &&
                       to == last->rows * last->to_pitch && from == last->rows * last->from_pitch;
    last->rows += is_next_row;
    return is_next_row;
}

static bool is_compressed(const gstage_tile *tile) {
    return gstage_tile_codec(tile) != GSTAGE_CODEC_NONE;
}

void landing_add(landing *l, encode_job *job) {
    EACH_TILE (tile, job) {
        const void *body = tile->data;
        if (is_compressed(tile)) {
            body = tile->chunk + sizeof tile->header;
        } else {
            chunk_header header = chunk_header_stored((uint32_t)gstage_tile_bytes(tile),
                                                      (uint32_t)gstage_type_size(tile->type));
            memcpy(tile->header, &header, sizeof header);
            tile->chunk_size = header.chunk_size;
            tile->has_checksum = false;
        }
        tile->chunk = gstage_sink_take(tile->sink, tile->chunk_size);
        gstage_transfer next = {.to = tile->chunk + sizeof tile->header,
                                .from = body,
                                .size = tile->chunk_size - sizeof tile->header,
                                .rows = 1};
        l->bytes += next.size;
        /* No transfer may reach from one of the GPU's allocations into another. */
        bool may_join = tile > job->work.tiles && is_compressed(tile) == is_compressed(tile - 1);
        if (!may_join || !try_to_join(&l->transfers.items[l->transfers.count - 1], &next))
            must(VECTOR_PUSH(&l->transfers, next));
    }
    STAILQ_INSERT_TAIL(&l->jobs, job, link);
}

void landing_run(landing *l, const backend *b, int device) {
    l->failure.status =
        b->api->fetch(b->state, device, l->transfers.items, l->transfers.count, &l->failure);
    const encode_job *job;
    STAILQ_FOREACH (job, &l->jobs, link)
        EACH_TILE (tile, job)
            memcpy(tile->chunk, tile->header, sizeof tile->header);
}
