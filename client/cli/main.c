/* gstage: the choice of command, and those that only pass on what the daemon says. */
#include "client/cli/cli.h"

#include <gstage/daemon.h>
#include <unistd.h>

static const command *const commands[] = {&run_command,    &check_command,   &status_command,
                                          &watch_command,  &streams_command, &discard_command,
                                          &verify_command, &doctor_command};

/* `gstage NAME [FILE]` is `gstaged --NAME [--config FILE]`. */
static int ask_gstaged(int argc, char **argv) {
    bool checks = !strcmp(argv[0], check_command.name);
    int option = getopt_long(argc, argv, "h", (struct option[]){{"help", 0, NULL, 'h'}, {0}}, NULL);
    if (option != -1 || argc - optind > 1)
        return cli_usage(checks ? &check_command : &doctor_command, option);
    char path[PATH_MAX + 16];
    cli_daemon_path(path);
    execl(path, "gstaged", checks ? "--check" : "--doctor", argv[optind] ? "--config" : NULL,
          argv[optind], NULL);
    gstage_error error;
    error_format(&error, GSTAGE_SYSTEM_ERROR, errno, "cannot run %.900s", path);
    return cli_fail(&error);
}

const command check_command = {
    "check", "validate a configuration, and print the effective one",
    "[FILE]\n\n"
    "Validates FILE (default: $GSTAGE_CONFIG, else the built-in settings), and prints\n"
    "every key with the value that the daemon would use. It fails if a daemon cannot\n"
    "start with them on this node; `gstaged --print` leaves that test out.\n\n"
    "example:\n"
    "  gstage check > gstage.yaml    # a file with the defaults, to edit\n",
    ask_gstaged};

const command doctor_command = {
    "doctor", "examine this node, and say how to mend what does not work",
    "[FILE]\n\n"
    "Examines the contact directory, memory limits, the network interface, GPUs and\n"
    "UCX, as a daemon with this configuration would use them. It exits with 1 if\n"
    "that daemon would fail.\n\n"
    "example:\n"
    "  srun --ntasks-per-node=1 --label gstage doctor gstage.yaml\n",
    ask_gstaged};

static int status(int argc, char **argv) {
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"prometheus", no_argument, NULL, 'p'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    gstage_format format = GSTAGE_FORMAT_TEXT;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option != 'j' && option != 'p')
            return cli_usage(&status_command, option);
        format = option == 'j' ? GSTAGE_FORMAT_JSON : GSTAGE_FORMAT_PROMETHEUS;
    }
    if (optind < argc)
        return cli_usage(&status_command, 0);
    char *report;
    gstage_error error;
    if (gstage_daemon_report(NULL, format, &report, &error))
        return cli_fail(&error);
    fputs(report, stdout);
    free(report);
    return EXIT_SUCCESS;
}

const command status_command = {
    "status", "show the daemon's backend, memory, streams, writers and readers",
    "[--json | --prometheus]\n\n"
    "Shows this node's daemon: backend, memory, and each stream with its ratio,\n"
    "drops, writers and readers.\n\n"
    "examples:\n"
    "  watch -n1 gstage status\n"
    "  gstage status --json | jq '.streams[].dropped_steps'\n",
    status};

int main(int argc, char **argv) {
    const char *name = argc > 1 ? argv[1] : "";
    for (size_t i = 0; i < LENGTH(commands); i++)
        if (!strcmp(name, commands[i]->name))
            return commands[i]->run(argc - 1, argv + 1);
    if (!strcmp(name, "--version"))
        return puts("gstage " GSTAGE_VERSION) < 0;
    bool wants_help = !strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help");
    FILE *out = wants_help ? stdout : stderr;
    if (!wants_help && *name)
        fprintf(out, "gstage: there is no command %s\n", text_quote(name).text);
    fputs("usage: gstage COMMAND [--help]\n\n", out);
    for (size_t i = 0; i < LENGTH(commands); i++)
        fprintf(out, "  %-9s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nexamples:\n"
          "  gstage run -- ./simulation &\n"
          "  gstage watch flow\n\n"
          "$GSTAGE_DIR names the contact directory, $GSTAGE_CONFIG the configuration.\n",
          out);
    return wants_help ? EXIT_SUCCESS : EXIT_USAGE;
}
