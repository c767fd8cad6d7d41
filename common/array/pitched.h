/* Any strided copy, made of the two-dimensional copies that a GPU does without a kernel of ours. */
#ifndef COMMON_ARRAY_PITCHED_H
#define COMMON_ARRAY_PITCHED_H

#include "common/array/copy.h"

typedef struct pitched_copier {
    /* Each transfer follows the one before it, and may finish after the call has returned. */
    gstage_status (*start)(void *context, const gstage_transfer *transfer, gstage_error *error);
    gstage_status (*finish)(void *context, gstage_error *error); /* waits for them; may be NULL */
    void *context;
} pitched_copier;

/* The CPU need not reach either array. A copy that reverses, repeats or transposes is rearranged in
 * host memory, and has finished on return; the transfers of any other may still be under way. */
gstage_status copy_by_pitches(strided_copy copy, const pitched_copier *copier, gstage_error *error);

#endif
