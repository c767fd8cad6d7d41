/* gstaged: its arguments and its exit status. */
#include "common/wire/control.h"
#include "daemon/daemon.h"
#include "daemon/doctor.h"

#include <getopt.h>

enum { EXIT_USAGE = 2, EXIT_ALREADY_RUNNING = 3 };

static const char usage[] =
    "usage: gstaged [--config FILE] [--check | --print | --doctor | --transient]\n"
    "\n"
    "The gstage daemon: one for each node and user. It runs in the foreground.\n"
    "\n"
    "  -c, --config FILE  the YAML file; default: $GSTAGE_CONFIG, else none\n"
    "      --check        print the effective configuration, try it here, and exit\n"
    "      --print        only print it, as for another node\n"
    "      --doctor       examine this node, and exit\n"
    "      --transient    drain and exit when no `gstage run` holds it any more\n"
    "      --version      print the version, and exit\n"
    "\n"
    "examples:\n"
    "  gstaged &\n"
    "  srun --ntasks-per-node=1 gstaged --config gstage.yaml &\n"
    "\n"
    "$GSTAGE_DIR names the contact directory. On SIGTERM the daemon lets attached\n"
    "readers finish, and exits: with status 74 if it has lost steps that were owed.\n";

static gstage_status check(config *settings, const char *path) {
    gstage_error error;
    config_print(settings, stdout);
    fflush(stdout);
    gstage_status status = daemon_rehearse(settings, &error);
    if (status)
        fprintf(stderr, "%s: well formed, but a daemon cannot start with it on this node: %s\n",
                path ? path : "the default configuration", error.text);
    return status;
}

int main(int argc, char **argv) {
    static const struct option options[] = {
        {"config", required_argument, NULL, 'c'}, {"check", no_argument, NULL, 'k'},
        {"print", no_argument, NULL, 'p'},        {"transient", no_argument, NULL, 't'},
        {"help", no_argument, NULL, 'h'},         {"doctor", no_argument, NULL, 'd'},
        {"version", no_argument, NULL, 'V'},      {0}};
    bool transient = false;
    bool has_lost_steps = false;
    const char *path = getenv("GSTAGE_CONFIG");
    path = path && *path ? path : NULL;
    int action = 0;
    for (int option; (option = getopt_long(argc, argv, "c:h", options, NULL)) != -1;) {
        if (option == 'h' || option == 'V') {
            fputs(option == 'h' ? usage : "gstaged " GSTAGE_VERSION "\n", stdout);
            return EXIT_SUCCESS;
        }
        if (option == '?')
            return EXIT_USAGE;
        path = option == 'c' ? optarg : path;
        action = option == 'k' || option == 'p' || option == 'd' ? option : action;
        transient |= option == 't';
    }
    if (optind < argc) {
        fputs(usage, stderr);
        return EXIT_USAGE;
    }
    static config settings;
    gstage_error error;
    gstage_status status = config_load(path, &settings, &error);
    if (status)
        fprintf(stderr, "%s\n", error.text);
    else if (action == 'k')
        status = check(&settings, path);
    else if (action == 'p')
        config_print(&settings, stdout);
    else if (action == 'd')
        status = doctor_run(&settings) ? GSTAGE_OK : GSTAGE_INVALID;
    else if ((status = daemon_serve(&settings, transient, &has_lost_steps, &error)) &&
             (status != GSTAGE_BAD_STATE || !transient))
        log_line(LOG_ERROR, "%s", error.text);
    config_free(&settings);
    if (status == GSTAGE_BAD_STATE)
        return EXIT_ALREADY_RUNNING;
    return status ? EXIT_FAILURE : has_lost_steps ? EXIT_STEPS_LOST : EXIT_SUCCESS;
}
