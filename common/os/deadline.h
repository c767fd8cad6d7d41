/* How long a client's call may wait. */
#ifndef COMMON_OS_DEADLINE_H
#define COMMON_OS_DEADLINE_H

#include "common/error.h"
#include "common/util.h"

/* A waiting call sleeps for at most this long before it checks for an interrupt. */
enum { DEADLINE_SLICE_MS = 100 };

typedef struct deadline {
    double seconds;
    gstage_interrupt interrupt;
    double at, next_interrupt_check;
} deadline;

static inline gstage_status deadline_init(deadline *d, double timeout, gstage_interrupt interrupt,
                                          gstage_error *error) {
    if (!(timeout >= 0))
        return FAIL(error, GSTAGE_INVALID,
                    "the timeout is %g; it must be above 0, or 0 for the default", timeout);
    *d = (deadline){.seconds = timeout > 0 ? timeout : GSTAGE_DEFAULT_TIMEOUT,
                    .interrupt = interrupt};
    return GSTAGE_OK;
}

/* Returns the deadline of one call that starts now. */
static inline deadline deadline_start(deadline d) {
    double now = clock_now();
    d.at = now + d.seconds;
    d.next_interrupt_check = now + DEADLINE_SLICE_MS * 0.9e-3;
    return d;
}

/* Makes every later wait time out at once. */
static inline void deadline_expire(deadline *d) {
    d->at = 0;
}

/* GSTAGE_OK while the call may go on waiting. */
static inline gstage_status deadline_check(deadline *d) {
    double now = clock_now();
    if (d->interrupt.wanted && now >= d->next_interrupt_check) {
        d->next_interrupt_check = now + DEADLINE_SLICE_MS * 0.9e-3;
        if (d->interrupt.wanted(d->interrupt.context))
            return GSTAGE_INTERRUPTED;
    }
    return now < d->at ? GSTAGE_OK : GSTAGE_TIMEOUT;
}

static inline const char *deadline_verb(gstage_status status) {
    return status == GSTAGE_TIMEOUT ? "timed out" : "interrupted";
}

#endif
