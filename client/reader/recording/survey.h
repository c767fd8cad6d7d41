/* What the journals of a recording say, as plain data. A survey reads only what has been added
 * since it was last brought up to date. */
#ifndef READER_RECORDING_SURVEY_H
#define READER_RECORDING_SURVEY_H

#include "common/map.h"
#include "common/recording/journal.h"

typedef struct surveyed_log {
    journal_cursor cursor;
    recorded_log about;
    uint64_t first_ms, last_ms; /* of its entries */
    bool is_stopped;
    bool is_alive; /* its daemon may add more */
    map shares;    /* by serial */
} surveyed_log;

/* What one log has of one run, for some of its ranks. It stays at its address. */
typedef struct run_share {
    surveyed_log *log;
    size_t number;      /* among the survey's shares */
    recorded_run about; /* its size is 0 until an entry has described it */
    VECTOR(uint32_t) ranks;
    VECTOR(recorded_step) steps; /* by number */
    VECTOR(recorded_gap) gaps;   /* in the order of the journal */
    uint64_t frontier;           /* above every step and gap */
    uint64_t last_ms;
} run_share;

typedef VECTOR(run_share *) share_list;

typedef struct survey {
    char *directory;
    name_buffer stream; /* the steps of others are not kept, unless it is empty */
    recorded_log here;  /* has the running kernel's id */
    recording_files files;
    map logs_by_id;
    VECTOR(surveyed_log *) logs;
    share_list shares;
    uint64_t descriptions; /* counts the entries that have described a run */
    uint64_t bytes;        /* that have been read */
    uint64_t last_ms;      /* of any entry */
    bool is_alive;         /* as some log is */
} survey;

/* Makes the path absolute, since the program may change its working directory while it reads. The
 * caller frees it. */
gstage_status survey_resolve_directory(const char *directory, char **path, gstage_error *error);

/* Reads the directory for the first time. `stream` may be NULL. The caller clears the survey
 * whatever the outcome. */
gstage_status survey_begin(survey *s, const char *directory, const char *stream,
                           gstage_error *error);
gstage_status survey_update(survey *s, gstage_error *error);
void survey_clear(survey *s);

/* Fails with GSTAGE_NOT_FOUND if the directory has no log. */
gstage_status survey_require_logs(const survey *s, gstage_error *error);

/* Whether that time, on the clock of some daemon, is less than so many seconds ago. */
static inline bool survey_is_recent(uint64_t time_ms, uint64_t seconds) {
    uint64_t now = recording_time_ms();
    return (now > time_ms ? now - time_ms : time_ms - now) < seconds * 1000;
}

/* NULL if the share lacks that step. */
static inline const recorded_step *share_find_step(const run_share *share, uint64_t number) {
    size_t place = VECTOR_PLACE(&share->steps, 0, number);
    return place < share->steps.count && share->steps.items[place].number == number
               ? &share->steps.items[place]
               : NULL;
}

#endif
