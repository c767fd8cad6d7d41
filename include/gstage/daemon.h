/* Asking this node's daemon how it is, and keeping it alive: link with -lgstage_writer.
 * `directory` is the contact directory, or NULL for the default. */
#ifndef GSTAGE_DAEMON_H
#define GSTAGE_DAEMON_H

#include <gstage/types.h>

typedef enum gstage_format {
    GSTAGE_FORMAT_TEXT = 0,
    GSTAGE_FORMAT_JSON,
    GSTAGE_FORMAT_PROMETHEUS,
} gstage_format;

/* Sets `*report` to text that the caller frees. GSTAGE_NOT_FOUND says that no daemon runs. */
GSTAGE_API gstage_status gstage_daemon_report(const char *directory, gstage_format format,
                                              char **report, gstage_error *error);

typedef struct gstage_hold gstage_hold;

/* A daemon started with --transient runs for as long as a process holds it. */
GSTAGE_API gstage_status gstage_daemon_hold(const char *directory, gstage_hold **hold,
                                            gstage_error *error);

/* Frees the hold. If it was the last on a transient daemon, waits until that has drained:
 * GSTAGE_TIMEOUT then tells of steps that no reader took. */
GSTAGE_API gstage_status gstage_daemon_release(gstage_hold *hold, gstage_error *error);

#endif
