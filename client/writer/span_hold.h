/* Holds on reserved spans (gstage_reserve_held), whose memory may outlive their step and writer.
 *
 * A span that is released in time is committed where it lies. One that is still held when its step
 * ends is copied into the step, as by a put, and keeps its memory. If that is in a segment, the
 * segment goes back to the daemon, and this process's mapping of it stays until the release.
 * Since that is costly and ties up a whole segment, the same reserve of later steps gets private
 * memory instead. */
#ifndef WRITER_SPAN_HOLD_H
#define WRITER_SPAN_HOLD_H

#include "client/writer/slab.h"

typedef struct hold_list hold_list;

/* NULL if memory runs out; and destroying is safe on NULL. */
hold_list *holds_create(void);
void holds_destroy(hold_list *list);

/* Empties the list once its connection is closed. With `unmap` false, the memory is leaked. */
void holds_clear(hold_list *list, bool unmap);

/* Whether the step's next held span is to get private memory. */
bool holds_want_private_memory(const hold_list *list);

/* Adds a hold on private memory, and sets `*data` to that. */
gstage_status holds_add_private(hold_list *list, const slab *whole, void **data,
                                gstage_span_hold **result, gstage_error *error);

/* Adds a hold on a span that has its room in an arena. */
gstage_status holds_add_in_arena(hold_list *list, const slab *whole, gstage_span_hold **result,
                                 gstage_error *error);

/* As the step ends: takes the spans that are still held out of `step->reserved`. */
void holds_detach(arena_set *arenas, step_state *step);

/* Once the other spans are committed: copies the held ones into the step. It can be repeated after
 * a timeout. */
gstage_status holds_commit(hold_list *list, connection *c, step_state *step, uint64_t *idle_gpus,
                           gstage_error *error);

#endif
