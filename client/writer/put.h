/* A put: checking its arguments, cutting its block into slabs, and copying those into an arena. */
#ifndef WRITER_PUT_H
#define WRITER_PUT_H

#include "client/writer/slab.h"

/* A put whose arguments have been checked. */
typedef struct checked_put {
    slab slab; /* at first the whole block, and then the piece of it that is being copied */
    const gstage_array *array;
    int64_t strides[GSTAGE_MAX_DIMS];
} checked_put;

/* Checks the arguments and, if the array `has_data`, finds out where that lives. It needs no lock.
 * `rank` is for messages. */
gstage_status put_check_arguments(const char *name, const gstage_array *array, bool has_data,
                                  const gstage_placement *placement, uint32_t rank,
                                  checked_put *put, gstage_error *error);

/* Checks that the writer can send one more block or attribute. */
gstage_status put_check_capacity(connection *c, step_state *step, gstage_error *error);

/* Checks that as well, and that a step is open which can take this block. */
gstage_status put_check_step(connection *c, step_state *step, const slab_info *info,
                             gstage_error *error);

/* Adds the block to the step. A failure leaves nothing of it there. */
gstage_status put_block(connection *c, step_state *step, checked_put *put, gstage_error *error);

/* After put_block, and without the lock: waits for a GPU's copy if the caller cannot. */
static inline gstage_status put_await_copy(const checked_put *put, gstage_error *error) {
    const slab *s = &put->slab;
    return s->access.must_wait ? s->access.api->wait(s->access.gpu, s->stream, error) : GSTAGE_OK;
}

/* Copies and commits the block's elements from `*done` on, and counts them there. It gives up the
 * lock during each copy. */
gstage_status put_slabs(connection *c, step_state *step, checked_put *put, uint64_t *done,
                        gstage_error *error);

/* Takes a block out of the step again, after some of its slabs were committed. */
void put_cancel(connection *c, step_state *step, slab_info *info);

#endif
