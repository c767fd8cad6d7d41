/* Reserved spans: room in the arena that the caller fills, and that the end of the step commits. */
#ifndef WRITER_SPAN_H
#define WRITER_SPAN_H

#include "client/writer/put.h"
#include "client/writer/span_hold.h"

/* Checks the arguments of a reserve, and finds the GPU that is to fill it. It needs no lock. */
gstage_status span_check_arguments(const char *name, const gstage_array *array,
                                   const gstage_placement *placement, uint32_t rank, void **data,
                                   checked_put *put, gstage_error *error);

/* Adds a span to the step, and sets `*data`. `hold` is NULL unless the caller wants one. */
gstage_status span_reserve(connection *c, step_state *step, hold_list *holds, slab *whole,
                           void **data, gstage_span_hold **hold, gstage_error *error);

/* Commits all spans of the step. It can be repeated after a timeout. */
gstage_status spans_commit(connection *c, step_state *step, hold_list *holds, deadline *d,
                           gstage_error *error);

#endif
