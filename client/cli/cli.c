#include "client/cli/cli.h"

#include "common/os/plugin.h"

int cli_fail(const gstage_error *error) {
    fprintf(stderr, "gstage: %s\n", error->text);
    return EXIT_FAILURE;
}

int cli_usage(const command *which, int option) {
    if (option == 'h') {
        printf("usage: gstage %s %s", which->name, which->help);
        return EXIT_SUCCESS;
    }
    fprintf(stderr, "usage: gstage %s %.*s\n", which->name, (int)strcspn(which->help, "\n"),
            which->help);
    return EXIT_USAGE;
}

void cli_daemon_path(char path[PATH_MAX + 16]) {
    plugin_own_directory(path);
    snprintf(path + strlen(path), 16, "/gstaged");
}
