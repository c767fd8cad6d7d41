/* The parts of a writer. Only the top layer (writer.c, steps.c and reconnect.c) sees them together,
 * and it hands each lower module the parts that it works on. */
#ifndef WRITER_WRITER_H
#define WRITER_WRITER_H

#include "client/writer/attribute.h"
#include "client/writer/span_hold.h"

struct gstage_writer {
    contact_directory directory;
    control_open identity;
    int beacon; /* tells a daemon that finds the run on its disk to wait for this writer; or -1 */
    deadline gpu_timeout; /* for a best-effort writer, it is longer than that for the daemon */
    step_state step;
    connection *connection; /* only the beginning of a step replaces it */
    double next_attempt;    /* when a best-effort writer may next look for a daemon */
    hold_list *holds;
    attribute_set *attributes;
    gstage_error unended; /* about a step that was still open at the close */
};

#endif
