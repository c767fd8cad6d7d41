/* Reserved spans whose memory may outlive their step, and the writer: gstage_reserve_held.
 *
 * A span that is released in time is committed where it lies. One that is still held when its step
 * ends is copied into the step, as by a put, and keeps its memory. If that is in a segment, the
 * segment goes back to the daemon, and this process's mapping of it stays until the release.
 * Since that is costly and ties up a whole segment, the same reserve of later steps gets memory of
 * the process's own. */
#ifndef WRITER_HOLD_H
#define WRITER_HOLD_H

#include "client/writer/internal.h"

/* Whether the next held span is to get its memory from hold_own_memory. */
bool hold_wants_own_memory(const connection *c);
gstage_status hold_own_memory(connection *c, const slab *whole, void **data,
                              gstage_span_hold **result, gstage_error *error);

/* For a span that has its place in a segment. */
gstage_status hold_in_arena(connection *c, const slab *whole, gstage_span_hold **result,
                            gstage_error *error);

/* As the step ends: takes those that are still held out of the writer's spans. */
void holds_withdraw(gstage_writer *w);

/* Once the other spans are committed: copies the held ones into the step. It can be repeated after
 * a timeout. */
gstage_status holds_commit(gstage_writer *w, uint64_t *idle_gpus, gstage_error *error);

void holds_close(connection *c);

/* Unmaps a segment's memory, now or when the last hold in it is released. */
void segment_memory_drop(const connection *c, const segment *s);

/* span.c. Makes sure that what is queued for a span next follows the work that fills it: waits for
 * its GPU, unless its stream is known. `*idle_gpus` has a bit for each that was waited for. */
gstage_status span_follow_fill(slab *s, uint64_t *idle_gpus, gstage_error *error);

#endif
