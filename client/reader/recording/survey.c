#include "client/reader/recording/survey.h"

#include "common/error.h"

typedef struct log_reading {
    survey *survey;
    surveyed_log *log;
} log_reading;

static run_share *share_for(survey *s, surveyed_log *log, uint64_t serial) {
    run_share *share = map_get(&log->shares, serial);
    if (share || !VECTOR_RESERVE(&s->shares, 1) || !(share = calloc(1, sizeof *share)))
        return share;
    *share = (run_share){.log = log, .number = s->shares.count};
    s->shares.items[s->shares.count++] = share;
    return map_put(&log->shares, serial, share) ? share : NULL;
}

static bool describe_share(survey *s, run_share *share, const recorded_run *about) {
    size_t count = about->ranks.size / sizeof(uint32_t);
    if (count > share->ranks.count && !VECTOR_RESERVE(&share->ranks, count - share->ranks.count))
        return false;
    memcpy(share->ranks.items, about->ranks.data, about->ranks.size);
    share->ranks.count = count;
    share->about = *about;
    share->about.ranks = (span){0};
    s->descriptions++;
    return true;
}

/* A daemon adds steps in rising order, unless it replaces one. Anything else is passed over. */
static bool add_step(run_share *share, const recorded_step *step) {
    share->frontier = max_u64(share->frontier, step->number + 1);
    if (!share->steps.count || share->steps.items[share->steps.count - 1].number < step->number)
        return VECTOR_PUSH(&share->steps, *step);
    size_t place = VECTOR_PLACE(&share->steps, 0, step->number);
    if (share->steps.items[place].number == step->number)
        share->steps.items[place] = *step;
    return true;
}

static gstage_status take_entry(void *context, const journal_entry *entry, gstage_error *error) {
    const log_reading *r = context;
    surveyed_log *log = r->log;
    log->first_ms = log->first_ms ? log->first_ms : entry->time_ms;
    log->last_ms = entry->time_ms;
    log->is_stopped = entry->kind == JOURNAL_STOP;
    if (entry->kind == JOURNAL_LOG)
        log->about = entry->log;
    if (entry->kind != JOURNAL_RUN && entry->kind != JOURNAL_STEP && entry->kind != JOURNAL_GAP)
        return GSTAGE_OK;
    run_share *share = share_for(r->survey, log, entry->serial);
    if (!share)
        return FAIL_MEMORY(error);
    share->last_ms = entry->time_ms;
    const char *wanted = r->survey->stream;
    bool whole = true;
    if (entry->kind == JOURNAL_RUN) {
        whole = describe_share(r->survey, share, &entry->run);
    } else if (*wanted && share->about.size && strcmp(share->about.stream, wanted) != 0) {
        return GSTAGE_OK;
    } else if (entry->kind == JOURNAL_STEP) {
        whole = add_step(share, &entry->step);
    } else {
        share->frontier = max_u64(share->frontier, min_u64(entry->gap.end, BOX_LIMIT));
        whole = VECTOR_PUSH(&share->gaps, entry->gap);
    }
    return whole ? GSTAGE_OK : FAIL_MEMORY(error);
}

/* Not every file system shows one host's locks to another, so there the journal's age decides. */
static bool is_alive(const survey *s, const surveyed_log *log) {
    if (log->is_stopped || log->cursor.is_locked)
        return !log->is_stopped;
    return !(s->here.boot[0] && !strcmp(s->here.boot, log->about.boot)) &&
           survey_is_recent(log->last_ms, RECORDING_SILENT_SECONDS);
}

static gstage_status read_log(survey *s, surveyed_log *log, gstage_error *error) {
    uint64_t before = log->cursor.offset;
    gstage_status status = log->is_stopped ? GSTAGE_OK
                                           : journal_read(s->directory, &log->cursor, take_entry,
                                                          &(log_reading){s, log}, error);
    /* A daemon deletes a log into which it has recorded nothing. */
    log->is_stopped |= status == GSTAGE_NOT_FOUND;
    log->is_alive = is_alive(s, log);
    s->is_alive |= log->is_alive;
    s->last_ms = max_u64(s->last_ms, log->last_ms);
    s->bytes += log->cursor.offset - before;
    return status == GSTAGE_NOT_FOUND ? GSTAGE_OK : status;
}

static gstage_status add_log(survey *s, uint64_t id, gstage_error *error) {
    surveyed_log *log = VECTOR_RESERVE(&s->logs, 1) ? calloc(1, sizeof *log) : NULL;
    if (!log || !map_put(&s->logs_by_id, id, log)) {
        free(log);
        return FAIL_MEMORY(error);
    }
    log->cursor.log = id;
    s->logs.items[s->logs.count++] = log;
    return GSTAGE_OK;
}

gstage_status survey_update(survey *s, gstage_error *error) {
    TRY(recording_list_files(s->directory, &s->files, error));
    VECTOR_EACH (each, &s->files)
        if (!each->file && !map_get(&s->logs_by_id, each->log))
            TRY(add_log(s, each->log, error));
    s->is_alive = false;
    VECTOR_EACH (each, &s->logs)
        TRY(read_log(s, *each, error));
    return GSTAGE_OK;
}

gstage_status survey_resolve_directory(const char *directory, char **path, gstage_error *error) {
    if (!directory || !*directory)
        return FAIL(error, GSTAGE_INVALID, "the recording's directory is NULL or empty");
    if ((*path = realpath(directory, NULL)))
        return GSTAGE_OK;
    gstage_status status = errno == ENOENT ? GSTAGE_NOT_FOUND : GSTAGE_SYSTEM_ERROR;
    error_format(error, status, errno, "cannot open the recording %s", text_quote(directory).text);
    return status;
}

gstage_status survey_begin(survey *s, const char *directory, const char *stream,
                           gstage_error *error) {
    *s = (survey){0};
    TRY(survey_resolve_directory(directory, &s->directory, error));
    snprintf(s->stream, sizeof s->stream, "%s", stream ? stream : "");
    recording_find_boot(&s->here);
    return survey_update(s, error);
}

gstage_status survey_require_logs(const survey *s, gstage_error *error) {
    if (s->logs.count)
        return GSTAGE_OK;
    return FAIL(error, GSTAGE_NOT_FOUND,
                "there is no recording in %s: it has no file that ends in .journal. A daemon "
                "records into its `disk.directory` the streams that have `record: true`",
                text_quote(s->directory).text);
}

void survey_clear(survey *s) {
    VECTOR_EACH (each, &s->shares) {
        free((*each)->ranks.items);
        free((*each)->steps.items);
        free((*each)->gaps.items);
        free(*each);
    }
    VECTOR_EACH (each, &s->logs) {
        map_clear(&(*each)->shares);
        free(*each);
    }
    map_clear(&s->logs_by_id);
    free((void *)s->shares.items);
    free((void *)s->logs.items);
    free(s->files.items);
    free(s->directory);
    *s = (survey){0};
}
