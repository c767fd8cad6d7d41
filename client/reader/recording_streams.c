/* gstage_recording_streams: the streams and runs that the journals of a recording have. */
#include "client/reader/recording/report.h"
#include "common/error.h"

#include <gstage/reader.h>
#include <inttypes.h>

static void print_json_run(FILE *out, const matched_run *run) {
    run_end end = run_find_end(run);
    fprintf(out,
            "{\"run\": %" PRIu64 ", \"state\": \"%s\", \"begun\": \"%s\", \"ranks\": %u, "
            "\"size\": %u, \"steps\": %" PRIu64 ", \"kept\": [",
            run->id, report_state(&end), report_time(matched_about(run)->opened_ms).text,
            run->ranks, matched_about(run)->size, end.steps);
    uint64_t kept = 0;
    for (step_range r = run_next_range(run, 0); r.first < r.end; r = run_next_range(run, r.end)) {
        fprintf(out, "%s[%" PRIu64 ", %" PRIu64 "]", kept ? ", " : "", r.first, r.end);
        kept += r.end - r.first;
    }
    fprintf(out, "], \"kept_steps\": %" PRIu64 "}", kept);
}

static void print_text_run(FILE *out, const matched_run *run) {
    run_end end = run_find_end(run);
    uint64_t kept = 0;
    for (step_range r = run_next_range(run, 0); r.first < r.end; r = run_next_range(run, r.end))
        kept += r.end - r.first;
    report_run(out, run, &end);
    fprintf(out, "    %" PRIu64 " steps, of which %" PRIu64 " are kept\n", end.steps, kept);
}

static gstage_status write_json(FILE *out, const survey *s, const matched_runs *runs,
                                gstage_error *error) {
    (void)s, (void)error;
    fputs("{\"streams\": [", out);
    VECTOR_EACH (run, runs) {
        if (matching_begins_stream(runs, run)) {
            fputs(run == runs->items ? "{\"name\": " : "]}, {\"name\": ", out);
            text_print_quoted(out, matched_about(run)->stream);
        }
        fputs(matching_begins_stream(runs, run) ? ", \"runs\": [" : ", ", out);
        print_json_run(out, run);
    }
    fputs(runs->count ? "]}]}\n" : "]}\n", out);
    return GSTAGE_OK;
}

static gstage_status write_text(FILE *out, const survey *s, const matched_runs *runs,
                                gstage_error *error) {
    (void)error;
    fputs(runs->count ? "" : "there are no streams\n", out);
    VECTOR_EACH (run, runs) {
        report_stream(out, runs, run);
        print_text_run(out, run);
    }
    report_journals(out, s);
    return GSTAGE_OK;
}

gstage_status gstage_recording_streams(const char *recording, bool json, char **listing,
                                       gstage_error *error) {
    return report_make(recording, json ? write_json : write_text, listing, error);
}
