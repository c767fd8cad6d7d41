/* How long a client's call may wait. */
#ifndef COMMON_PATIENCE_H
#define COMMON_PATIENCE_H

#include "common/error.h"
#include "common/util.h"

enum { PATIENCE_SLICE_MS = 100 };

typedef struct patience {
    double seconds;
    gstage_interrupt interrupt;
    double deadline, next_question;
} patience;

static inline gstage_status patience_init(patience *p, double timeout, gstage_interrupt interrupt,
                                          gstage_error *error) {
    if (!(timeout >= 0))
        return FAIL(error, GSTAGE_INVALID,
                    "the timeout is %g; it must be above 0, or 0 for the default", timeout);
    *p = (patience){.seconds = timeout > 0 ? timeout : GSTAGE_DEFAULT_TIMEOUT,
                    .interrupt = interrupt};
    return GSTAGE_OK;
}

/* For one call, from now. */
static inline patience patience_start(patience p) {
    double now = clock_now();
    p.deadline = now + p.seconds;
    p.next_question = now + PATIENCE_SLICE_MS * 0.9e-3;
    return p;
}

/* GSTAGE_OK while the call may go on waiting. */
static inline gstage_status patience_left(patience *p) {
    double now = clock_now();
    if (p->interrupt.wanted && now >= p->next_question) {
        p->next_question = now + PATIENCE_SLICE_MS * 0.9e-3;
        if (p->interrupt.wanted(p->interrupt.context))
            return GSTAGE_INTERRUPTED;
    }
    return now < p->deadline ? GSTAGE_OK : GSTAGE_TIMEOUT;
}

static inline const char *patience_verb(gstage_status status) {
    return status == GSTAGE_TIMEOUT ? "timed out" : "interrupted";
}

#endif
