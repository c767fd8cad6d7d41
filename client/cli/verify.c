/* gstage verify. */
#include "client/cli/cli.h"

#include <gstage/reader.h>

static int verify(int argc, char **argv) {
    int option = getopt_long(argc, argv, "h", (struct option[]){{"help", 0, NULL, 'h'}, {0}}, NULL);
    if (option != -1 || argc - optind != 1)
        return cli_usage(&verify_command, option);
    char *report = NULL;
    gstage_error error;
    gstage_status status = gstage_recording_verify(argv[optind], &report, &error);
    if (report && (fputs(report, stdout) < 0 || fflush(stdout)))
        status = FAIL_ERRNO(&error, "cannot write the output");
    free(report);
    return status ? cli_fail(&error) : EXIT_SUCCESS;
}

const command verify_command = {
    "verify", "check a recording, and say which steps are damaged",
    "DIRECTORY\n\n"
    "Reads all of the recording in DIRECTORY, and checks its checksums. For each run\n"
    "it says which steps are damaged or missing. It changes nothing, and exits with 1\n"
    "if anything is damaged, a node's files are missing, or a daemon died in a run.\n\n"
    "example:\n"
    "  cp -r /scratch/run7 /archive && gstage verify /archive/run7\n",
    verify};
