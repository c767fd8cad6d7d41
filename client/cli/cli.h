/* The commands of `gstage`. Each gets its own name as argv[0], and returns the exit status. */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include "client/writer/daemon_hold.h"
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

extern const command run_command, check_command, status_command, watch_command, doctor_command,
    streams_command, discard_command, verify_command;

int cli_fail(const gstage_error *error);

/* For the option that getopt_long does not know, or 'h'. Returns the exit status. */
int cli_usage(const command *which, int option);

/* gstaged, which is installed beside this program. */
void cli_daemon_path(char path[PATH_MAX + 16]);

/* start.c. Holds this node's daemon for a job, after starting it if none is running. `config` is a
 * path or NULL. `*log` becomes the descriptor from which a daemon started here logs, or -1. */
gstage_status cli_hold_daemon(const char *config, uint64_t job, daemon_hold *held, int *log,
                              gstage_error *error);

/* Copies what the daemon has logged to standard error. At its end, closes it and sets it to -1. */
void cli_relay_log(int *log);

#endif
