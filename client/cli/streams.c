/* gstage streams and gstage discard. */
#include "client/cli/cli.h"

#include <gstage/reader.h>
#include <inttypes.h>

static int streams(int argc, char **argv) {
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"recording", required_argument, NULL, 'r'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    bool json = false;
    const char *recording = NULL;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option != 'j' && option != 'r')
            return cli_usage(&streams_command, option);
        json |= option == 'j';
        recording = option == 'r' ? optarg : recording;
    }
    if (optind < argc)
        return cli_usage(&streams_command, 0);
    char *listing;
    gstage_error error;
    if (recording ? gstage_recording_streams(recording, json, &listing, &error)
                  : gstage_streams(NULL, json, &listing, &error))
        return cli_fail(&error);
    bool is_written = fputs(listing, stdout) >= 0 && !fflush(stdout);
    error_format(&error, GSTAGE_SYSTEM_ERROR, errno, "cannot write the output");
    free(listing);
    return is_written ? EXIT_SUCCESS : cli_fail(&error);
}

const command streams_command = {
    "streams", "list every stream and run, and who is owed which steps",
    "[--json] [--recording DIRECTORY]\n\n"
    "Asks all daemons of the contact directory for their streams and runs, and shows\n"
    "the readers to whom steps are owed. With --recording, it lists the streams and\n"
    "runs that are recorded in DIRECTORY, and needs no daemon.\n\n"
    "examples:\n"
    "  gstage streams\n"
    "  gstage streams --json | jq '.streams[].runs[].owed_steps'\n",
    streams};

static int discard(int argc, char **argv) {
    static const struct option options[] = {
        {"reader", required_argument, NULL, 'r'}, {"help", no_argument, NULL, 'h'}, {0}};
    const char *reader = NULL;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1; reader = optarg)
        if (option != 'r')
            return cli_usage(&discard_command, option);
    if (argc - optind != 1)
        return cli_usage(&discard_command, 0);
    uint64_t steps;
    gstage_error error;
    if (gstage_discard(NULL, argv[optind], reader, &steps, &error))
        return cli_fail(&error);
    printf("gave up %" PRIu64 " steps of stream %s that were owed%s%s\n", steps,
           text_quote(argv[optind]).text, reader ? " to " : "",
           reader ? text_quote(reader).text : "");
    return EXIT_SUCCESS;
}

const command discard_command = {
    "discard", "give up a stream's steps, or one reader's claim on them",
    "STREAM [--reader READER]\n\n"
    "Frees the steps of STREAM on all daemons of the contact directory. Readers that\n"
    "are attached are told of the gap, and go on. With --reader, it removes only that\n"
    "reader, which is given by its name or as HOST:PID.\n\n"
    "examples:\n"
    "  gstage discard flwo\n"
    "  gstage discard flow --reader login2:41877\n",
    discard};
