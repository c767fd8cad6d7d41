/* gstage watch: a reader of ranges alone, which moves no array data. */
#include "client/cli/cli.h"

#include <gstage/reader.h>
#include <inttypes.h>
#include <math.h>
#include <unistd.h>

static const char *const causes[] = {"skipped", "expired",     "dropped",
                                     "refused", "daemon lost", "cancelled"};

static phrase value_text(const gstage_variable *v, gstage_value value, bool json) {
    phrase out;
    if (!v->range.known)
        snprintf(out.text, sizeof out.text, json ? "null" : "-");
    else if (v->type <= GSTAGE_INT64)
        snprintf(out.text, sizeof out.text, "%" PRId64, value.i);
    else if (v->type <= GSTAGE_UINT64)
        snprintf(out.text, sizeof out.text, "%" PRIu64, value.u);
    else if (json && isinf(value.f)) /* JSON has no word for it, and parsers round this to it */
        snprintf(out.text, sizeof out.text, "%s1e999", value.f < 0 ? "-" : "");
    else
        snprintf(out.text, sizeof out.text, "%.*g", json ? 17 : 6, value.f);
    return out;
}

static double ratio_of(const gstage_variable *v) {
    return v->stored_bytes ? (double)v->bytes / (double)v->stored_bytes : 1;
}

static void print_causes(const gstage_step *step, const char *quote) {
    const char *comma = "";
    for (size_t i = 0; i < LENGTH(causes); i++) {
        if (step->missed_because >> i & 1) {
            printf("%s%s%s%s", comma, quote, causes[i], quote);
            comma = ", ";
        }
    }
}

static void print_json(gstage_reader *reader, const gstage_step *step) {
    printf("{\"run\": %" PRIu64 ", \"step\": %" PRIu64 ", \"missed\": %" PRIu64
           ", \"missed_because\": [",
           step->run, step->number, step->missed);
    print_causes(step, "\"");
    printf("], \"variables\": [");
    for (size_t i = 0; i < step->variable_count; i++) {
        gstage_variable v = {.name = ""};
        gstage_error error;
        gstage_status status = gstage_variable_at(reader, i, &v, &error);
        printf("%s{\"name\": ", i ? ", " : "");
        text_print_quoted(stdout, v.name);
        if (status) {
            printf(", \"error\": ");
            text_print_quoted(stdout, error.text);
            putchar('}');
            continue;
        }
        phrase shape = text_tuple(v.ndim, v.shape);
        printf(", \"type\": \"%s\", \"shape\": [%.*s], \"min\": %s, \"max\": %s, \"nan_count\": "
               "%" PRIu64 ", \"bytes\": %" PRIu64 ", \"ratio\": %.4f}",
               gstage_type_name(v.type), (int)strlen(shape.text) - 2, shape.text + 1,
               value_text(&v, v.range.min, true).text, value_text(&v, v.range.max, true).text,
               v.range.nan_count, v.bytes, ratio_of(&v));
    }
    puts("]}");
}

static void print_text(gstage_reader *reader, const gstage_step *step) {
    if (step->missed) {
        printf("%8s  (%" PRIu64 " not shown: ", "", step->missed);
        print_causes(step, "");
        puts(")");
    }
    if (!step->variable_count)
        printf("%8" PRIu64 "  (no variables)\n", step->number);
    for (size_t i = 0; i < step->variable_count; i++) {
        gstage_variable v;
        gstage_error error;
        printf("%8" PRIu64 "  ", step->number);
        if (gstage_variable_at(reader, i, &v, &error)) {
            puts(error.text);
            continue;
        }
        phrase name = text_quote(v.name);
        printf("%-14.*s %-10s %-18s %12s %12s %6" PRIu64 " %7.2f\n", (int)strlen(name.text) - 2,
               name.text + 1, gstage_type_name(v.type), text_tuple(v.ndim, v.shape).text,
               value_text(&v, v.range.min, false).text, value_text(&v, v.range.max, false).text,
               v.range.nan_count, ratio_of(&v));
    }
}

static int watch(int argc, char **argv) {
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"all", no_argument, NULL, 'a'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    gstage_reader_options settings = {
        .mode = GSTAGE_MODE_LATEST, .timeout = INFINITY, .threads = 1};
    bool json = false;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        char *end = "";
        if (option == 't')
            settings.timeout = strtod(optarg, &end);
        if (!strchr("jat", option) || *end || !(settings.timeout > 0))
            return cli_usage(&watch_command, option);
        json |= option == 'j';
        settings.mode = option == 'a' ? GSTAGE_MODE_ALL : settings.mode;
    }
    if (argc - optind != 1)
        return cli_usage(&watch_command, 0);
    if (!json && isatty(STDERR_FILENO))
        fprintf(stderr, "waiting for stream %s; Ctrl-C ends\n", text_quote(argv[optind]).text);
    gstage_reader *reader;
    gstage_error error;
    if (gstage_reader_open(argv[optind], &settings, &reader, &error))
        return cli_fail(&error);
    if (!json)
        printf("%8s  %-14s %-10s %-18s %12s %12s %6s %7s\n", "step", "variable", "type", "shape",
               "min", "max", "NaN", "ratio");
    gstage_step step;
    while (!fflush(stdout) && !gstage_next_step(reader, &step, &error))
        (json ? print_json : print_text)(reader, &step);
    gstage_reader_close(reader);
    return ferror(stdout) || error.status == GSTAGE_END_OF_STREAM ? EXIT_SUCCESS : cli_fail(&error);
}

const command watch_command = {
    "watch", "show a stream's steps as they come, with each variable's range and ratio",
    "STREAM [--json] [--all] [--timeout SECONDS]\n\n"
    "Shows the newest step of STREAM, again and again, until the stream ends. It moves no array\n"
    "data and never holds up the writer.\n\n"
    "  --json     one line of JSON for each step\n"
    "  --all      every step, even if the writer has to wait\n"
    "  --timeout  give up after this long without a step\n\n"
    "example:\n"
    "  gstage watch flow --json | jq '.variables[0].max'\n",
    watch};
