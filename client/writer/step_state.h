/* Where a writer stands in its sequence of steps. Unlike a connection, this outlives a daemon. */
#ifndef WRITER_STEP_STATE_H
#define WRITER_STEP_STATE_H

#include "client/writer/variables.h"
#include "common/os/deadline.h"

#include <pthread.h>

typedef enum step_phase {
    BETWEEN_STEPS,
    IN_STEP,
    ENDING_STEP, /* its end has been written, but the socket has not taken it yet */
    CLOSING,
} step_phase;

typedef struct step_state {
    /* It guards the whole writer. Unless a function says otherwise, its caller holds it. */
    pthread_mutex_t lock;
    bool best_effort;
    deadline timeout; /* of a wait for the daemon */
    bool gave_up;     /* the last such wait timed out, or was interrupted */

    step_phase phase;
    uint64_t ended;   /* steps, which is also the number of the open one */
    uint64_t skipped; /* steps that a best-effort writer has given up */
    uint64_t next_block_id;
    variable_table *variables;
    gstage_error refusal; /* why `refused_step` was not kept, until that has been reported */
    uint64_t refused_step;

    /* The open step. */
    bool is_cancelled;
    bool is_skipped;              /* by a best-effort writer */
    size_t messages;              /* that count towards MAX_STEP_SLABS */
    uint64_t bytes;               /* of its slabs so far */
    size_t small_gpu_bytes;       /* that were copied straight to host memory */
    VECTOR(struct slab) reserved; /* the slabs of reserved spans, until they are committed */

    /* What the present daemon has been told. */
    struct {
        bool has_open_step;
        uint64_t ended;
        uint64_t skipped_to; /* the end of the last range of skipped steps */
        bool is_stalled; /* a best-effort writer timed out, and skips until the daemon catches up */
    } daemon;
} step_state;

void step_set_phase(step_state *step, step_phase next);

/* Reports, once, that a step could not be kept. */
gstage_status step_take_refusal(step_state *step, gstage_error *error);

/* Returns the status that a call is to return. If the cause of a failure lies with the daemon or
 * the machine, a best-effort writer skips its step, and the call succeeds. */
gstage_status step_absorb_failure(step_state *step, gstage_status status);

#endif
