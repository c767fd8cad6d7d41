/* A slab gets room in an arena, is filled, is committed, and is released by the daemon. Committing
 * only writes its message. That is not sent until the step ends or the arena is full, so that the
 * daemon can encode a GPU's slabs in one burst. Only large slabs in host memory are sent at once.
 */
#ifndef WRITER_SLAB_H
#define WRITER_SLAB_H

#include "client/writer/connection.h"

typedef struct slab {
    slab_info info;
    allocation room;
    gpu_access access; /* its `api` is NULL unless a GPU fills the slab */
    void *stream;
    gstage_span_hold *hold;   /* on a reserved span, or NULL */
    put_range_request ranges; /* that its copy finds; without `rows`, none */
} slab;

static inline size_t slab_bytes(const slab *s) {
    return box_volume((int)s->info.ndim, s->info.slab.count) * gstage_type_size(s->info.type);
}

static inline char *slab_data(const slab *s) {
    return s->room.base + s->room.offset;
}

/* Chooses the arena for a put, given as one slab. */
int slab_choose_arena(step_state *step, const slab *whole);

/* Lets the GPU that is to fill the slab, if any, reach its room and its flag. */
gstage_status slab_pin(connection *c, const slab *s, gstage_error *error);

/* Waits for room and pins it. The caller then takes it with arena_allocate or arena_reserve. */
gstage_status slab_find_room(connection *c, slab *s, room_request *request, deadline *d,
                             gstage_error *error);

/* The simplified copy that fills the slab from its array. */
strided_copy slab_copy(const slab *s, const gstage_array *array, const int64_t *strides);

/* Queues that copy on a GPU, with the ranges of the slab's tiles. The slab must be the next to be
 * committed. Returns false if it needs a plain copy. */
bool slab_copy_with_ranges(connection *c, const step_state *step, slab *s,
                           const strided_copy *copy);

/* Makes what is next queued for a reserved slab follow the caller's work that fills it. If that
 * work's stream is not known, this waits for the whole GPU, unless `*idle_gpus` has its bit. */
gstage_status slab_order_after_fill(slab *s, uint64_t *idle_gpus, gstage_error *error);

/* Whether one launch can raise the flags of both. */
bool slabs_share_flags(const slab *a, const slab *b);

/* Adds one slab, or several that share flags, to the step. The send window has room for them. A
 * failure releases their room in the arena. */
gstage_status slabs_commit(connection *c, step_state *step, const slab *slabs, size_t count,
                           gstage_error *error);

#endif
