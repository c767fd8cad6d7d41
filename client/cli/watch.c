/* gstage watch: a reader of ranges and means, which moves no array data. */
#include "client/cli/cli.h"
#include "client/cli/table.h"

#include <gstage/reader.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <signal.h>
#include <unistd.h>

static const char *const causes[] = {"skipped",     "expired",   "dropped",   "refused",
                                     "daemon lost", "cancelled", "discarded", "damaged"};

static phrase real_text(double number, bool json) {
    phrase out;
    if (isnan(number))
        snprintf(out.text, sizeof out.text, json ? "null" : "-");
    else if (json && isinf(number)) /* JSON has no word for it, and parsers round this to it */
        snprintf(out.text, sizeof out.text, "%s1e999", number < 0 ? "-" : "");
    else
        snprintf(out.text, sizeof out.text, "%.*g", json ? 17 : 6, number);
    return out;
}

static phrase value_text(const gstage_variable *v, gstage_value value, bool json) {
    if (!v->range.known || v->type > GSTAGE_UINT64)
        return real_text(v->range.known ? value.f : NAN, json);
    phrase out;
    if (v->type <= GSTAGE_INT64)
        snprintf(out.text, sizeof out.text, "%" PRId64, value.i);
    else
        snprintf(out.text, sizeof out.text, "%" PRIu64, value.u);
    return out;
}

/* They are NaN if they need a tile that cannot be read, since the rest of a row is still of use. */
static gstage_statistics statistics_of(gstage_reader *reader, const gstage_variable *v) {
    gstage_statistics found = {0, NAN, NAN};
    gstage_find_statistics(reader, v->name, NULL, &found, NULL);
    return found;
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
    printf("{\"run\": %" PRIu64 ", \"ended\": %s, \"step\": %" PRIu64 ", \"missed\": %" PRIu64
           ", \"missed_because\": [",
           step->run, step->ended ? "true" : "false", step->number, step->missed);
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
        gstage_statistics statistics = statistics_of(reader, &v);
        printf(", \"type\": \"%s\", \"shape\": [%.*s], \"min\": %s, \"max\": %s, \"mean\": %s, "
               "\"std\": %s, \"nan_count\": %" PRIu64 ", \"bytes\": %" PRIu64
               ", \"ratio\": %.4f, \"error_bound\": %.17g}",
               gstage_type_name(v.type), (int)strlen(shape.text) - 2, shape.text + 1,
               value_text(&v, v.range.min, true).text, value_text(&v, v.range.max, true).text,
               real_text(statistics.mean, true).text, real_text(statistics.std, true).text,
               v.range.nan_count, v.bytes, ratio_of(&v), v.error_bound);
    }
    puts("]}");
}

enum { STEP, NAME, TYPE, SHAPE, MIN, MAX, MEAN, NANS, SIZE, RATIO, BOUND, COLUMNS };

_Static_assert((int)COLUMNS <= (int)TABLE_COLUMNS, "a table has room for the columns");

static const column columns[COLUMNS] = {
    [STEP] = {.head = "step"},
    [NAME] = {.head = "variable", .to_left = true, .yields = true},
    [TYPE] = {.head = "type", .to_left = true},
    [SHAPE] = {.head = "shape", .to_left = true},
    [MIN] = {.head = "min"},
    [MAX] = {.head = "max"},
    [MEAN] = {.head = "mean"},
    [NANS] = {.head = "NaN", .optional = true},
    [SIZE] = {.head = "size", .is_spare = true},
    [RATIO] = {.head = "ratio"},
    [BOUND] = {.head = "bound", .optional = true}};

#define SET(cell, ...) snprintf((cell).text, sizeof(cell).text, __VA_ARGS__)

static phrase shape_text(const gstage_variable *v) {
    phrase out = {"scalar"};
    for (int axis = 0, at = 0; axis < v->ndim; axis++)
        at += sprintf(out.text + at, "%s%" PRIu64, axis ? "x" : "", v->shape[axis]);
    return out;
}

static gstage_status make_row(gstage_reader *reader, const gstage_step *step, size_t index,
                              phrase cells[COLUMNS], gstage_error *error) {
    gstage_variable v;
    TRY(gstage_variable_at(reader, index, &v, error));
    phrase name = text_quote(v.name);
    SET(cells[STEP], "%" PRIu64, step->number);
    SET(cells[NAME], "%.*s", (int)strlen(name.text) - 2, name.text + 1);
    SET(cells[TYPE], "%s", gstage_type_name(v.type));
    cells[SHAPE] = shape_text(&v);
    cells[MIN] = value_text(&v, v.range.min, false);
    cells[MAX] = value_text(&v, v.range.max, false);
    cells[MEAN] = real_text(statistics_of(reader, &v).mean, false);
    cells[SIZE] = text_size(v.bytes);
    SET(cells[RATIO], "%.2f", ratio_of(&v));
    cells[NANS] = cells[BOUND] = (phrase){""};
    if (v.range.nan_count)
        SET(cells[NANS], "%" PRIu64, v.range.nan_count);
    if (v.error_bound > 0)
        SET(cells[BOUND], "%.3g", v.error_bound);
    return GSTAGE_OK;
}

static void print_text(gstage_reader *reader, const gstage_step *step, table *rows) {
    phrase cells[COLUMNS];
    gstage_error error;
    for (size_t i = 0; i < step->variable_count; i++)
        if (!make_row(reader, step, i, cells, NULL))
            table_measure(rows, cells);
    table_begin(rows);
    if (step->missed) {
        printf("%*s  (%" PRIu64 " not shown: ", rows->shown[STEP], "", step->missed);
        print_causes(step, "");
        puts(")");
    }
    if (!step->variable_count)
        printf("%*" PRIu64 "  (no variables)\n", rows->shown[STEP], step->number);
    for (size_t i = 0; i < step->variable_count; i++) {
        if (make_row(reader, step, i, cells, &error))
            printf("%*" PRIu64 "  %s\n", rows->shown[STEP], step->number, error.text);
        else
            table_print(rows, cells);
    }
}

static volatile sig_atomic_t stopped_by;

static void stop(int number) {
    stopped_by = number;
}

static bool is_stopped(void *unused) {
    (void)unused;
    return stopped_by;
}

typedef struct watched {
    const char *stream, *recording; /* the second may be NULL */
    uint64_t run;
    bool has_damage;
} watched;

/* A recording goes on after a damaged step. */
static gstage_status next_sound_step(gstage_reader *reader, watched *source, gstage_step *step,
                                     gstage_error *error) {
    gstage_status status;
    while ((status = gstage_next_step(reader, step, error)) == GSTAGE_CORRUPT &&
           source->recording && step->run && !stopped_by) {
        source->has_damage = true;
        cli_fail(error);
    }
    return status;
}

/* A reader that vanishes holds its steps until it is missed, so every way out closes it. */
static gstage_status follow(watched *source, gstage_reader_options *settings, bool json,
                            gstage_error *error) {
    const char *stream = source->stream;
    static const int signals[] = {SIGHUP, SIGINT, SIGPIPE, SIGTERM};
    for (size_t i = 0; i < LENGTH(signals); i++)
        if (signal(signals[i], SIG_IGN) != SIG_IGN)
            sigaction(signals[i], &(struct sigaction){.sa_handler = stop}, NULL);
    settings->interrupt.wanted = is_stopped;
    gstage_reader *reader;
    TRY(source->recording ? gstage_recording_open(source->recording, stream, source->run, settings,
                                                  &reader, error)
                          : gstage_reader_open(stream, settings, &reader, error));
    /* Room for the digits of floating-point values, which change from step to step. */
    table rows = {
        .columns = columns, .count = COLUMNS, .needed = {[MIN] = 9, [MAX] = 9, [MEAN] = 9}};
    gstage_step step;
    gstage_status status = GSTAGE_OK;
    for (bool is_first = true;
         !status && !stopped_by && !(status = next_sound_step(reader, source, &step, error));
         is_first = false) {
        if (is_first && step.ended && !json && !source->recording)
            fprintf(stderr, "gstage: this run of stream %s has already ended\n",
                    text_quote(stream).text);
        if (json)
            print_json(reader, &step);
        else
            print_text(reader, &step, &rows);
        if (fflush(stdout))
            status = FAIL_ERRNO(error, "cannot write the output");
    }
    gstage_reader_close(reader);
    return status;
}

static int watch(int argc, char **argv) {
    static const struct option options[] = {{"json", no_argument, NULL, 'j'},
                                            {"all", no_argument, NULL, 'a'},
                                            {"include-ended", no_argument, NULL, 'e'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"recording", required_argument, NULL, 'r'},
                                            {"run", required_argument, NULL, 'n'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    gstage_reader_options settings = {
        .mode = GSTAGE_MODE_LATEST, .timeout = INFINITY, .threads = 1, .viewer = true};
    bool json = false;
    watched source = {0};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        char *end = "";
        if (option == 't')
            settings.timeout = strtod(optarg, &end);
        if (option == 'n' && !(source.run = strtoull(optarg, &end, 10)))
            return cli_usage(&watch_command, option);
        if (!strchr("jatern", option) || *end || !(settings.timeout > 0))
            return cli_usage(&watch_command, option);
        json |= option == 'j';
        settings.include_ended |= option == 'e';
        source.recording = option == 'r' ? optarg : source.recording;
        settings.mode = option == 'a' || option == 'r' ? GSTAGE_MODE_ALL : settings.mode;
    }
    if (argc - optind != 1 || (source.run && !source.recording))
        return cli_usage(&watch_command, 0);
    source.stream = argv[optind];
    if (!json && !source.recording && isatty(STDERR_FILENO))
        fprintf(stderr, "waiting for stream %s; Ctrl-C ends\n", text_quote(argv[optind]).text);
    setlocale(LC_CTYPE, "C.UTF-8"); /* as names are */
    gstage_error error;
    gstage_status status = follow(&source, &settings, json, &error);
    if (stopped_by) {
        signal(stopped_by, SIG_DFL);
        raise(stopped_by);
    }
    if (status != GSTAGE_END_OF_STREAM)
        return cli_fail(&error);
    return source.has_damage ? EXIT_FAILURE : EXIT_SUCCESS;
}

const command watch_command = {
    "watch", "show a stream's steps as they come, with ranges, means and ratios",
    "STREAM [--json] [--all] [--include-ended] [--timeout SECS]\n"
    "                    [--recording DIRECTORY [--run ID]]\n\n"
    "Shows the newest step of STREAM, again and again, until the stream ends. It\n"
    "moves no array data, and uses up nothing that is kept for an analysis. Columns\n"
    "for NaN counts and error bounds appear once a variable has one.\n\n"
    "  --json           one line of JSON for each step\n"
    "  --all            every step, even if the writer has to wait\n"
    "  --include-ended  also a run that another job, or an interrupted one, has left\n"
    "  --timeout        give up after this long without a step\n"
    "  --recording      every step of the newest run that is recorded in DIRECTORY\n"
    "  --run            that run of the recording; `gstage streams` gives the ids\n\n"
    "examples:\n"
    "  gstage watch flow\n"
    "  gstage watch flow --all --json | jq '.variables[0].max'\n",
    watch};
