/* The commands of `gstage`. Each gets its own name as argv[0], and returns the exit status. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include "common/error.h"
#include "common/text.h"
#include "common/util.h"

#include <getopt.h>
#include <limits.h>

enum { EXIT_USAGE = 2 };

typedef struct command {
    const char *name, *summary, *help;
    int (*run)(int argc, char **argv);
} command;

extern const command run_command, check_command, status_command, watch_command, doctor_command;

int cli_fail(const gstage_error *error);

/* For the option that getopt_long does not know, or 'h'. Returns the exit status. */
int cli_usage(const command *which, int option);

/* gstaged, which is installed beside this program. */
void cli_daemon_path(char path[PATH_MAX + 16]);

#endif
