#include "client/reader/recording/cursor.h"

#include "common/error.h"

#include <sys/stat.h>

/* After the last entry of a recording, the daemon of a missing rank has this long to begin. */
enum { LATE_DAEMON_SECONDS = 5 };

struct cursor {
    survey survey;
    matched_runs runs;
    uint64_t matched; /* the survey's descriptions when the runs were matched */
    uint64_t wanted_run, every;
    bool latest, viewer;
    map left;                /* the shares of the runs that the reader has had, by number */
    const run_share *anchor; /* a share of the run that the reader is in, or NULL */
    size_t run_index;        /* where that run was last found */
    bool had_ended;          /* when the reader came to it */
    bool has_told_end;
    uint64_t next;       /* the first step that the reader has neither had nor been told of */
    uint64_t damage_end; /* it has been told that steps below this are damaged */
};

const survey *cursor_survey(const cursor *c) {
    return &c->survey;
}

void cursor_destroy(cursor *c) {
    if (!c)
        return;
    map_clear(&c->left);
    matching_clear(&c->runs);
    survey_clear(&c->survey);
    free(c);
}

static gstage_status match_runs(cursor *c, gstage_error *error) {
    if (c->matched == c->survey.descriptions)
        return GSTAGE_OK;
    TRY(matching_find_runs(&c->survey, &c->runs, error));
    c->matched = c->survey.descriptions;
    return GSTAGE_OK;
}

/* A directory that has just been made may be that of a job which is starting. */
static bool may_grow(const cursor *c) {
    struct stat facts;
    if (c->survey.logs.count)
        return c->survey.is_alive;
    return !stat(c->survey.directory, &facts) &&
           survey_is_recent((uint64_t)facts.st_mtime * 1000, RECORDING_SILENT_SECONDS);
}

static phrase list_streams(const survey *s) {
    phrase names = {""};
    size_t length = 0;
    VECTOR_EACH (each, &s->shares) {
        phrase name = text_quote((*each)->about.stream);
        if ((*each)->about.size && length < sizeof names.text && !strstr(names.text, name.text))
            length += (size_t)snprintf(names.text + length, sizeof names.text - length, "%s%s",
                                       length ? ", " : "", name.text);
    }
    return length ? names : (phrase){"none"};
}

static gstage_status fail_without_run(const cursor *c, gstage_error *error) {
    const survey *s = &c->survey;
    gstage_status status = may_grow(c) ? GSTAGE_TIMEOUT : GSTAGE_NOT_FOUND;
    if (survey_require_logs(s, error))
        return error->status = status;
    VECTOR_EACH (each, &s->logs)
        if (status != GSTAGE_TIMEOUT && !c->runs.count &&
            ((*each)->cursor.damaged_bytes || (*each)->cursor.tail_bytes || !(*each)->last_ms))
            return FAIL(error, GSTAGE_CORRUPT,
                        "no stream %.260s is to be found in %.300s, where %.60s is damaged",
                        text_quote(s->stream).text, text_quote(s->directory).text,
                        recording_file_name((*each)->cursor.log, 0).text);
    if (!c->runs.count)
        return FAIL(error, status, "the recording in %.300s has no stream %.260s; it has %.300s",
                    text_quote(s->directory).text, text_quote(s->stream).text,
                    list_streams(s).text);
    char which[40] = "further run";
    if (!c->anchor)
        snprintf(which, sizeof which, "run %llu", (unsigned long long)c->wanted_run);
    return FAIL(error, status,
                "the recording in %.300s has no %s of stream %.260s; `gstage streams --recording` "
                "lists the runs",
                text_quote(s->directory).text, which, text_quote(s->stream).text);
}

static const matched_run *find_own_run(cursor *c) {
    for (size_t i = 0; c->anchor && i < c->runs.count; i++) {
        size_t index = (c->run_index + i) % c->runs.count;
        VECTOR_EACH (each, &c->runs.items[index].shares)
            if (*each == c->anchor)
                return &c->runs.items[c->run_index = index];
    }
    return NULL;
}

static bool has_left(const cursor *c, const matched_run *run) {
    VECTOR_EACH (each, &run->shares)
        if (map_get(&c->left, (*each)->number))
            return true;
    return false;
}

/* The run to begin with, or to follow the reader's own; or NULL. */
static const matched_run *choose_run(cursor *c) {
    const matched_run *own = find_own_run(c);
    const matched_run *chosen = NULL;
    bool takes_newest = c->latest || (c->viewer && !own);
    for (size_t i = own ? c->run_index + 1 : 0; i < c->runs.count && (!chosen || takes_newest);
         i++) {
        const matched_run *run = &c->runs.items[i];
        if (own || !c->wanted_run ? !has_left(c, run) : run->id == c->wanted_run)
            chosen = run;
    }
    return chosen;
}

static gstage_status enter_run(cursor *c, const matched_run **run, gstage_error *error) {
    if (!(*run = choose_run(c)))
        return fail_without_run(c, error);
    if (c->anchor && !map_put(&c->left, c->anchor->number, c))
        return FAIL_MEMORY(error);
    c->anchor = (*run)->shares.items[0];
    c->run_index = (size_t)(*run - c->runs.items);
    run_outcome outcome = run_find_end(*run).outcome;
    c->had_ended = outcome != RUN_GOES_ON && (outcome != RUN_LACKS_RANKS || !c->survey.is_alive);
    c->has_told_end = false;
    c->next = c->damage_end = 0;
    return GSTAGE_OK;
}

gstage_status cursor_open(const cursor_setup *setup, cursor **result, gstage_error *error) {
    cursor *c = *result = calloc(1, sizeof *c);
    if (!c)
        return FAIL_MEMORY(error);
    *c = (cursor){.wanted_run = setup->run,
                  .every = setup->every,
                  .latest = setup->latest,
                  .viewer = setup->viewer};
    TRY(survey_begin(&c->survey, setup->directory, setup->stream, error));
    TRY(match_runs(c, error));
    gstage_error cause;
    if (choose_run(c) || fail_without_run(c, &cause) == GSTAGE_TIMEOUT)
        return GSTAGE_OK;
    return FAIL(error, cause.status, "%s", cause.text);
}

static uint64_t wanted_between(const cursor *c, uint64_t first, uint64_t end) {
    return end > first ? divide_up(end, c->every) - divide_up(first, c->every) : 0;
}

/* Counts what the reader misses before `step->number`. Damage is an error the first time. */
static gstage_status count_missed(cursor *c, const matched_run *run, gstage_step *step,
                                  gstage_error *error) {
    if (!(step->missed = wanted_between(c, c->next, step->number)))
        return GSTAGE_OK;
    if (c->latest && run_first_step(run, c->next, c->every) < step->number) {
        step->missed_because = GSTAGE_MISSED_SKIPPED;
        return GSTAGE_OK;
    }
    uint64_t untold = round_up(max_u64(c->next, c->damage_end), c->every);
    unsigned because = untold < step->number ? run_gap_causes(run, untold, step->number) : 0;
    step->missed_because = because | (c->damage_end > c->next ? GSTAGE_MISSED_DAMAGED : 0);
    const run_share *damaged = because & GSTAGE_MISSED_DAMAGED ? run_damaged_share(run) : NULL;
    if (!damaged)
        return GSTAGE_OK;
    c->damage_end = step->number;
    return FAIL(
        error, GSTAGE_CORRUPT,
        "stream %.260s: steps %llu to %llu cannot be read, since %s is damaged",
        text_quote(c->survey.stream).text, (unsigned long long)untold,
        (unsigned long long)step->number - 1,
        text_quote(recording_file_path(c->survey.directory, damaged->log->cursor.log, 0).text)
            .text);
}

/* Ranks that are missing will not come once a later run has all of its own. */
static bool may_go_on(const cursor *c, const matched_run *run, const run_end *end) {
    if (end->outcome != RUN_LACKS_RANKS)
        return end->outcome == RUN_GOES_ON;
    for (const matched_run *later = run + 1; later < c->runs.items + c->runs.count; later++)
        if (later->ranks == matched_about(later)->size)
            return false;
    return c->survey.is_alive || survey_is_recent(c->survey.last_ms, LATE_DAEMON_SECONDS);
}

static gstage_status fail_absent(const cursor *c, const matched_run *run, uint64_t number,
                                 gstage_error *error) {
    bool is_damaged =
        run_gap_causes(run, number, number + 1) & GSTAGE_MISSED_DAMAGED && run_damaged_share(run);
    return FAIL(error, is_damaged ? GSTAGE_CORRUPT : GSTAGE_STEP_GONE,
                "step %llu of stream %s is not in the recording%s", (unsigned long long)number,
                text_quote(c->survey.stream).text, is_damaged ? ", whose journal is damaged" : "");
}

/* No whole step is left from the wanted one on. */
static gstage_status find_end(cursor *c, const matched_run *run, uint64_t number, gstage_step *step,
                              gstage_error *error) {
    run_end end = run_find_end(run);
    if (may_go_on(c, run, &end))
        return FAIL(error, GSTAGE_TIMEOUT,
                    "%u of %u ranks have come, and not all have recorded step %llu", run->ranks,
                    matched_about(run)->size,
                    (unsigned long long)(number == NO_STEP ? round_up(c->next, c->every) : number));
    if (number < end.steps && end.outcome != RUN_LACKS_RANKS && end.outcome != RUN_AMBIGUOUS)
        return fail_absent(c, run, number, error);
    step->number = end.steps;
    if (number == NO_STEP) {
        TRY(count_missed(c, run, step, error));
        c->next = max_u64(c->next, end.steps);
        c->has_told_end = true;
    }
    phrase stream = text_quote(c->survey.stream);
    if (end.outcome == RUN_CLOSED)
        return FAIL(error, GSTAGE_END_OF_STREAM, "stream %s ended after %llu steps", stream.text,
                    (unsigned long long)end.steps);
    return FAIL(error, GSTAGE_WRITER_LOST, "stream %s: %s", stream.text,
                run_explain_end(run, &end).text);
}

static uint64_t find_whole_step(const cursor *c, const matched_run *run, uint64_t number) {
    if (number != NO_STEP)
        return run_first_step(run, number, 1);
    return (c->latest ? run_last_step : run_first_step)(run, max_u64(c->next, c->damage_end),
                                                        c->every);
}

/* Whether the journals may have a better answer than they had when they were last read. */
static bool may_have_news(cursor *c, const matched_run *run, uint64_t number, uint64_t found) {
    if (!run || (c->latest && number == NO_STEP))
        return true;
    return found == NO_STEP && (run_find_end(run).outcome != RUN_CLOSED ||
                                (number == NO_STEP && c->has_told_end && !choose_run(c)));
}

/* A run whose end has been told goes on if its writer has found a new daemon. */
gstage_status cursor_find(cursor *c, uint64_t number, const matched_run **run, gstage_step *step,
                          gstage_error *error) {
    uint64_t found = (*run = find_own_run(c)) ? find_whole_step(c, *run, number) : NO_STEP;
    if (may_have_news(c, *run, number, found)) {
        TRY(survey_update(&c->survey, error));
        TRY(match_runs(c, error));
        found = (*run = find_own_run(c)) ? find_whole_step(c, *run, number) : NO_STEP;
    }
    if (!*run || (found == NO_STEP && number == NO_STEP && c->has_told_end &&
                  run_find_end(*run).outcome != RUN_GOES_ON)) {
        TRY(enter_run(c, run, error));
        found = find_whole_step(c, *run, number);
    }
    *step = (gstage_step){.run = (*run)->id,
                          .number = found,
                          .writers = (int)matched_about(*run)->size,
                          .ended = c->had_ended};
    c->has_told_end &= number != NO_STEP;
    if (found == NO_STEP)
        return find_end(c, *run, number, step, error);
    if (number == NO_STEP)
        return count_missed(c, *run, step, error);
    return found == number ? GSTAGE_OK : fail_absent(c, *run, number, error);
}

void cursor_advance(cursor *c, uint64_t number, bool is_damaged) {
    *(is_damaged ? &c->damage_end : &c->next) = number + 1;
}
