/* The parts that follow an answer with a step, from memory or from the disk. */
#ifndef DAEMON_EGRESS_STEP_PARTS_H
#define DAEMON_EGRESS_STEP_PARTS_H

#include "daemon/disk/loader.h"
#include "daemon/egress/context.h"
#include "daemon/egress/port.h"

/* One reader's or worker's. It starts as all zero, but for the context. */
typedef struct step_parts {
    const egress_context *context;
    loader *loader; /* NULL until it is to get a step from the disk */
    bool awaits_disk;
} step_parts;

/* Gets the parts of what the ledger has found, and sets the answer's base. With LOAD_FAILED, the
 * peer has been told why. */
load_outcome step_parts_prepare(step_parts *s, const peer *to, const ledger_reader *reader,
                                const seek_request *question, seek_result *found);

/* Whether a load that was pending is done, so that it is worth preparing again. */
static inline bool step_parts_have_come(const step_parts *s) {
    return s->awaits_disk && !loader_is_busy(s->loader);
}

/* Follows LOAD_READY. It writes nothing if no step was found. */
void step_parts_write(const step_parts *s, const peer *to, const seek_request *question,
                      const seek_result *found, wire *message);

#endif
