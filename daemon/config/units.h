/* Values as people type them. Each parser returns NULL, or what is wrong with the text. */
#ifndef DAEMON_UNITS_H
#define DAEMON_UNITS_H

#include "daemon/config/config.h"

#include <sched.h>

enum { MAX_VALUE_BYTES = 4096 };

const char *parse_amount(const char *text, amount *result);
const char *parse_duration(const char *text, double *seconds);
const char *parse_count(const char *text, uint64_t *result);
const char *parse_bound(const char *text, bool is_share, double *result);
const char *parse_number(const char *text, long double *result);
const char *parse_flag(const char *text, bool *result);
const char *parse_cpus(const char *text, cpu_set_t *result);

/* Takes ~ and the working directory as a shell does. The caller frees `*result`. */
const char *parse_path(const char *text, char **result);

/* Replaces ${NAME} and ${NAME:-default}; $$ is a dollar sign. The result is UTF-8. The caller
 * frees `*result`. */
gstage_status expand_variables(const char *text, char **result, gstage_error *error);

#endif
