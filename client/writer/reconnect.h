/* Connecting a writer to a daemon: at first, and again after it has lost one. */
#ifndef WRITER_RECONNECT_H
#define WRITER_RECONNECT_H

#include "client/writer/writer.h"

/* Waits for a daemon. After a failure, the writer has the connection that it had. */
gstage_status writer_connect(gstage_writer *w, deadline *d, gstage_error *error);

/* For a best-effort writer: makes one attempt at most. If that does not succeed at once, the
 * connection is lost or not yet welcomed. This fails only if memory runs out. */
gstage_status writer_try_connect(gstage_writer *w, gstage_error *error);

/* Closes the connection, if there is one, and lets go of the spans that depend on it. */
void writer_disconnect(gstage_writer *w, deadline *d);

#endif
