/* The daemon's status, as `gstage status` shows it. */
#ifndef DAEMON_REPORT_H
#define DAEMON_REPORT_H

#include "daemon/context.h"

#include <gstage/daemon.h>

/* The caller frees the text. */
char *report_make(const daemon_context *d, gstage_format format);

#endif
