/* Logging and allocation in the daemon. */
#ifndef DAEMON_BASE_H
#define DAEMON_BASE_H

#include "common/error.h"
#include "common/text.h"
#include "common/util.h"

#include <assert.h>
#include <inttypes.h>

enum log_level { LOG_ERROR, LOG_WARNING, LOG_INFO, LOG_DEBUG };

void log_set_level(int level);
__attribute__((format(printf, 2, 3))) void log_line(enum log_level level, const char *format, ...);

/* All that grows in the daemon is under a budget, so it gives up if a small allocation fails. */
void must(bool allocated);
void *must_allocate(size_t size); /* zeroed */
char *must_copy(const char *text);

#endif
