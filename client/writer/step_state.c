#include "client/writer/step_state.h"

#include <assert.h>

void step_set_phase(step_state *step, step_phase next) {
    /* For each phase, a bit for each that may follow it. */
    __attribute__((unused)) static const unsigned successors[] = {
        [BETWEEN_STEPS] = 1 << IN_STEP | 1 << CLOSING,
        [IN_STEP] = 1 << ENDING_STEP | 1 << BETWEEN_STEPS | 1 << CLOSING,
        [ENDING_STEP] = 1 << BETWEEN_STEPS | 1 << CLOSING,
        [CLOSING] = 1 << CLOSING,
    };
    assert(successors[step->phase] & 1 << next);
    step->phase = next;
}

gstage_status step_take_refusal(step_state *step, gstage_error *error) {
    gstage_status status = step->refusal.status;
    if (status && error)
        *error = step->refusal;
    step->refusal.status = GSTAGE_OK;
    return status;
}

gstage_status step_absorb_failure(step_state *step, gstage_status status) {
    bool is_external = status == GSTAGE_TIMEOUT || status == GSTAGE_DAEMON_LOST ||
                       status == GSTAGE_TOO_LARGE || status == GSTAGE_REFUSED ||
                       status == GSTAGE_GPU_ERROR || status == GSTAGE_SYSTEM_ERROR;
    if (!step->best_effort || !is_external)
        return status;
    step->daemon.is_stalled |= status == GSTAGE_TIMEOUT && !step->is_skipped;
    step->is_skipped |= step->phase == IN_STEP;
    return GSTAGE_OK;
}
