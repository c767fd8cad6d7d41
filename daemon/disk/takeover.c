#include "daemon/disk/takeover.h"

#include "common/os/beacon.h"
#include "common/recording/journal.h"
#include "daemon/disk/files.h"

#include <dirent.h>
#include <unistd.h>

/* One journal, as it is being read. */
typedef struct survey {
    journal_cursor cursor;
    disk_layout layout;
    saved_cohort *last; /* that a note was about */
    recorded_log heading;
    uint64_t last_time_ms;
    bool has_stopped, has_bad_notes;
} survey;

static void take_note(survey *v, const note *n, uint64_t time_ms) {
    if (!v->last || v->last->id != n->cohort)
        v->last = layout_find(&v->layout, n->cohort);
    saved_cohort *s = v->last = v->last ? v->last : layout_add(&v->layout, n->cohort);
    s->is_recorded = n->is_recorded;
    if (n->kind != NOTE_STATE) {
        saved_cohort_apply(s, n);
        return;
    }
    s->state.count = 0;
    must(buffer_append(&s->state, n->state.data, n->state.size));
    s->state_time_ms = time_ms;
}

static gstage_status take_entry(void *context, const journal_entry *entry, gstage_error *error) {
    survey *v = context;
    if (v->cursor.is_locked)
        return GSTAGE_BAD_STATE;
    v->last_time_ms = entry->time_ms;
    v->has_stopped = entry->kind == JOURNAL_STOP;
    if (entry->kind == JOURNAL_LOG)
        v->heading = entry->log;
    if (entry->kind != JOURNAL_NOTE)
        return GSTAGE_OK;
    note n;
    gstage_status status = note_read(entry, &n);
    if (status == GSTAGE_REFUSED)
        return FAIL(error, status, "a newer gstage has written it");
    v->has_bad_notes |= status != GSTAGE_OK;
    if (!status)
        take_note(v, &n, entry->time_ms);
    return GSTAGE_OK;
}

static bool is_of_this_node(const disk_context *d, const survey *v) {
    return !strcmp(v->heading.node, d->node);
}

static bool is_of_this_boot(const survey *v) {
    recorded_log own = {0};
    recording_find_boot(&own);
    return !strcmp(own.boot, v->heading.boot);
}

static bool is_silent(const survey *v) {
    return recording_time_ms() > v->last_time_ms + (uint64_t)RECORDING_SILENT_SECONDS * 1000;
}

/* Not every file system has locks, and not every lock reaches other hosts. */
static bool has_died(const disk_context *d, const survey *v) {
    if (v->cursor.is_locked || beacon_is_open(v->cursor.log))
        return false;
    return v->has_stopped || is_of_this_boot(v) || is_of_this_node(d, v) || is_silent(v);
}

/* Returns whether the journal's daemon is gone, as it is if there is no such journal. */
static gstage_status read_journal(const disk_context *d, uint64_t log, survey *v, bool *is_dead,
                                  gstage_error *error) {
    *v = (survey){.cursor.log = log};
    gstage_status status =
        journal_read(d->logs[LOG_SPILL].directory, &v->cursor, take_entry, v, error);
    *is_dead = status == GSTAGE_NOT_FOUND || (!status && has_died(d, v));
    return status == GSTAGE_BAD_STATE || status == GSTAGE_NOT_FOUND ? GSTAGE_OK : status;
}

/* Gives back the journals that a daemon had claimed when it died. */
static void undo_claims(const disk_context *d) {
    const char *directory = d->logs[LOG_SPILL].directory;
    DIR *listing = opendir(directory);
    for (const struct dirent *each; listing && (each = readdir(listing));) {
        char name[NAME_MAX + 1];
        snprintf(name, sizeof name, "%s", each->d_name);
        char *dot = strrchr(name, '.');
        uint64_t log;
        uint64_t file;
        if (!dot || strlen(dot) != 17)
            continue;
        *dot = '\0';
        uint64_t taker = strtoull(dot + 1, NULL, 16);
        if (!recording_file_parse(name, &log, &file) || file)
            continue;
        survey v;
        bool is_dead;
        read_journal(d, taker, &v, &is_dead, NULL);
        layout_clear(&v.layout);
        if (is_dead)
            rename(files_name_taken(directory, log, taker).text,
                   recording_file_path(directory, log, 0).text);
    }
    if (listing)
        closedir(listing);
}

/* Another node's writers may go on with a new daemon there, which then needs their earlier steps.
 */
static bool is_wanted(const takeover *t, const survey *v) {
    if (is_of_this_node(t->disk, v))
        return true;
    bool has_runs = false;
    bool is_asked_for = t->takes_all;
    VECTOR_EACH (each, &v->layout.cohorts) {
        span state = {(*each)->state.items, (*each)->state.count};
        state_summary summary = ledger_summarize_state(state, beacon_is_open);
        if (summary.is_writing || (summary.was_writing && !is_of_this_boot(v) && !is_silent(v)))
            return false;
        has_runs |= state.size > 0;
        VECTOR_EACH (name, &t->streams)
            is_asked_for |= state.size && pattern_matches(*name, summary.stream);
    }
    return is_asked_for || !has_runs;
}

static bool has_log(const survey *v, uint64_t log) {
    VECTOR_EACH (s, &v->layout.cohorts)
        VECTOR_EACH (g, &(*s)->segments)
            VECTOR_EACH (each, &g->stretches)
                if (each->log == log)
                    return true;
    return log == v->cursor.log;
}

/* The user may have removed a recording, whose steps are then simply not offered. */
static void drop_missing_pages(const disk_context *d, saved_cohort *s) {
    spill_file file = {0};
    bool is_there = false;
    size_t kept = 0;
    VECTOR_EACH (each, &s->pages) {
        if (each->log != file.log || blob_file(each->rows) != file.number) {
            file = (spill_file){.log = each->log, .number = blob_file(each->rows)};
            is_there = files_measure(d->logs[LOG_RECORDING].directory, &file);
        }
        if (is_there)
            s->pages.items[kept++] = *each;
    }
    s->pages.count = kept;
    s->state.count = kept ? s->state.count : 0;
}

static void keep_findings(takeover *t, survey *v) {
    const char *directory = t->disk->logs[LOG_SPILL].directory;
    recording_files files = {0}; /* Its daemon may have made more since the first listing. */
    recording_list_files(directory, &files, NULL);
    bool is_own = false;
    VECTOR_EACH (each, &files) {
        is_own = each > files.items && each[-1].log == each->log ? is_own : has_log(v, each->log);
        spill_file file = {.log = each->log, .number = each->file};
        if (is_own && file.number && !layout_find_file(&t->found, file.log, file.number) &&
            files_measure(directory, &file))
            must(VECTOR_PUSH(&t->found.files, file));
    }
    free(files.items);
    VECTOR_EACH (each, &v->layout.cohorts) {
        if ((*each)->is_recorded)
            drop_missing_pages(t->disk, *each);
        must(VECTOR_PUSH(&t->found.cohorts, *each));
    }
    v->layout.cohorts.count = 0;
}

/* Of several daemons that try, renaming lets one win. */
static gstage_status claim(takeover *t, survey *v, gstage_error *error) {
    disk_context *d = t->disk;
    const open_log *own = &d->logs[LOG_SPILL];
    uint64_t log = v->cursor.log;
    /* A daemon that cannot begin a journal, as on a full disk, carries on with this one. */
    if (files_open_log(d, LOG_SPILL, 0, error))
        TRY(files_open_log(d, LOG_SPILL, log, error));
    uint64_t taker = appender_describe(own->appender).log;
    file_path path = recording_file_path(own->directory, log, 0);
    if (taker != log && rename(path.text, files_name_taken(own->directory, log, taker).text))
        return errno == ENOENT ? GSTAGE_OK : FAIL_ERRNO(error, "cannot rename it");
    must(VECTOR_PUSH(&d->taken, log));
    /* Only a daemon that was killed can have left half an entry. */
    if (v->cursor.damaged_bytes || v->has_bad_notes || !v->heading.boot[0] ||
        (v->cursor.tail_bytes && !v->has_stopped))
        log_line(LOG_WARNING, "%s is damaged or cut off, so some of its steps may be missing",
                 text_quote(path.text).text);
    keep_findings(t, v);
    return GSTAGE_OK;
}

void takeover_search(takeover *t) {
    disk_context *d = t->disk;
    const open_log *own = &d->logs[LOG_SPILL];
    undo_claims(d);
    recording_files files = {0};
    recording_list_files(own->directory, &files, NULL);
    VECTOR_EACH (each, &files) {
        if (each->file || (own->appender && each->log == appender_describe(own->appender).log))
            continue;
        survey v;
        bool is_dead;
        gstage_error cause;
        gstage_status status = read_journal(d, each->log, &v, &is_dead, &cause);
        if (is_dead && is_wanted(t, &v))
            status = claim(t, &v, &cause);
        if (status)
            log_line(t->streams.count ? LOG_DEBUG : LOG_WARNING,
                     "the steps of %s are left alone: %s",
                     text_quote(recording_file_path(own->directory, each->log, 0).text).text,
                     cause.text);
        layout_clear(&v.layout);
    }
    free(files.items);
}

/* A cohort that the ledger has no room for keeps its state, and waits for another daemon. */
static void restore(disk_context *d, saved_cohort *s) {
    step_set steps = {0};
    VECTOR_EACH (each, &s->pages)
        for (uint64_t i = 0; i < WINDOW_STEPS; i++)
            if (each->kept & step_bit(i))
                step_set_add(&steps, each->window * WINDOW_STEPS + i);
    uint64_t now = recording_time_ms();
    double age = (double)(now - min_u64(now, s->state_time_ms)) / 1e3;
    gstage_error cause;
    gstage_status status = ledger_restore(d->ledger, (span){s->state.items, s->state.count}, age,
                                          &steps, &s->cohort, &cause);
    step_set_clear(&steps);
    if (status != GSTAGE_TOO_LARGE)
        VECTOR_CLEAR(&s->state);
    if (status) {
        log_line(LOG_WARNING, "a run on the disk cannot be served: %s", cause.text);
        return;
    }
    cohort_acquire(s->cohort);
    cohort_set_user(s->cohort, s);
    const cohort_facts *facts = cohort_describe(s->cohort);
    log_line(LOG_INFO, "stream %s: %" PRIu64 " steps of an earlier run are on the disk",
             text_quote(facts->stream).text, run_describe(facts->run)->on_disk);
}

/* Stretches of files that are gone were freed before the journal was last cut down. */
static void count_stretches(disk_layout *layout, saved_cohort *s) {
    VECTOR_EACH (g, &s->segments) {
        size_t kept = 0;
        VECTOR_EACH (each, &g->stretches) {
            spill_file *file = layout_find_file(layout, each->log,
                                                blob_file((blob_ref){.address = each->address}));
            if (!file)
                continue;
            file->stretches++;
            g->stretches.items[kept++] = *each;
        }
        g->stretches.count = kept;
        s->segment = g->id < segment_of_chunks(0) ? g->id : s->segment;
    }
}

static int compare_times(const void *left, const void *right) {
    return compare_u64((*(saved_cohort *const *)left)->state_time_ms,
                       (*(saved_cohort *const *)right)->state_time_ms);
}

bool takeover_apply(takeover *t) {
    disk_context *d = t->disk;
    open_log *own = &d->logs[LOG_SPILL];
    own->id = own->appender ? appender_describe(own->appender).log : 0;
    VECTOR_EACH (each, &t->found.files)
        if (!layout_find_file(&d->layout, each->log, each->number))
            must(VECTOR_PUSH(&d->layout.files, *each));
    VECTOR_SORT(&t->found.cohorts, compare_times);
    VECTOR_EACH (each, &t->found.cohorts) {
        saved_cohort *s = *each;
        /* A daemon that died while it took a journal over has left two copies. */
        if (layout_find(&d->layout, s->id)) {
            saved_cohort_destroy(s);
            continue;
        }
        must(VECTOR_PUSH(&d->layout.cohorts, s));
        count_stretches(&d->layout, s);
        if (s->state.count)
            restore(d, s);
    }
    t->found.cohorts.count = 0;
    layout_clear(&t->found);
    VECTOR_EACH (each, &t->streams)
        free(*each);
    VECTOR_CLEAR(&t->streams);
    t->takes_all = false;
    return d->taken.count;
}
