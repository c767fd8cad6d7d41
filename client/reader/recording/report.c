#include "client/reader/recording/report.h"

#include "common/error.h"

#include <inttypes.h>

gstage_status report_make(const char *directory, report_writer *write, char **text,
                          gstage_error *error) {
    if (!text)
        return FAIL(error, GSTAGE_INVALID, "the place for the text is NULL");
    survey s;
    matched_runs runs = {0};
    size_t size;
    *text = NULL;
    gstage_status status = survey_begin(&s, directory, NULL, error);
    status = status || s.files.count ? status : survey_require_logs(&s, error);
    status = status ? status : matching_find_runs(&s, &runs, error);
    FILE *out = status ? NULL : open_memstream(text, &size);
    if (!status)
        status = out ? write(out, &s, &runs, error) : FAIL_MEMORY(error);
    if (out && fclose(out))
        status = FAIL_MEMORY(error);
    if (status && status != GSTAGE_CORRUPT) {
        free(*text);
        *text = NULL;
    }
    matching_clear(&runs);
    survey_clear(&s);
    return status;
}

phrase report_time(uint64_t time_ms) {
    phrase out = {""};
    struct tm parts;
    if (gmtime_r(&(time_t){(time_t)(time_ms / 1000)}, &parts))
        strftime(out.text, sizeof out.text, "%FT%TZ", &parts);
    return out;
}

const char *report_state(const run_end *end) {
    static const char *const states[] = {[RUN_GOES_ON] = "live",
                                         [RUN_CLOSED] = "ended",
                                         [RUN_RANK_LOST] = "cut short",
                                         [RUN_DAEMON_LOST] = "cut short",
                                         [RUN_LACKS_RANKS] = "lacks ranks",
                                         [RUN_AMBIGUOUS] = "ambiguous"};
    return states[end->outcome];
}

void report_stream(FILE *out, const matched_runs *runs, const matched_run *run) {
    if (matching_begins_stream(runs, run))
        fprintf(out, "stream %s\n", text_quote(matched_about(run)->stream).text);
}

void report_run(FILE *out, const matched_run *run, const run_end *end) {
    fprintf(out, "  run %" PRIu64 ": %s, begun %s, %u of %u ranks\n", run->id, report_state(end),
            report_time(matched_about(run)->opened_ms).text, run->ranks, matched_about(run)->size);
}

static bool report_journal(FILE *out, const surveyed_log *log) {
    const journal_cursor *read = &log->cursor;
    phrase name = recording_file_name(read->log, 0);
    bool is_cut = !log->is_alive && (read->tail_bytes || !read->offset);
    if (read->damaged_bytes)
        fprintf(out, "%s has %" PRIu64 " damaged bytes, the first at offset %" PRIu64 "\n",
                name.text, read->damaged_bytes, read->first_damage);
    if (is_cut)
        fprintf(out, "%s is cut off or damaged from offset %" PRIu64 " on\n", name.text,
                read->offset);
    return read->damaged_bytes || is_cut;
}

size_t report_journals(FILE *out, const survey *s) {
    size_t count = 0;
    VECTOR_EACH (each, &s->logs)
        count += report_journal(out, *each);
    VECTOR_EACH (each, &s->shares) {
        if ((*each)->about.size)
            continue;
        fprintf(out, "%s has %zu steps of a run whose description is lost\n",
                recording_file_name((*each)->log->cursor.log, 0).text, (*each)->steps.count);
        count++;
    }
    VECTOR_EACH (each, &s->files) {
        if (!each->file || (each != s->files.items && each[-1].log == each->log))
            continue;
        fprintf(out, "%s is missing, without which %s cannot be read\n",
                recording_file_name(each->log, 0).text,
                recording_file_name(each->log, each->file).text);
        count++;
    }
    return count;
}
