/* Decides which shares of a survey belong to one run. Daemons do not talk to each other, and those
 * of a later job may give another run the same key, so this goes by ranks and times too. */
#ifndef READER_RECORDING_MATCHING_H
#define READER_RECORDING_MATCHING_H

#include "client/reader/recording/survey.h"

typedef struct matched_run {
    share_list shares; /* in the order of their opening; never empty */
    uint64_t id;       /* by which users know it */
    uint32_t ranks;    /* that the shares have together */
    bool has_overlap;  /* some rank has moved from one share to another */
    bool is_ambiguous; /* its shares cannot be told from those of another run */
} matched_run;

typedef VECTOR(matched_run) matched_runs;

/* Replaces the list by the survey's runs, sorted by stream and then by age. */
gstage_status matching_find_runs(const survey *s, matched_runs *runs, gstage_error *error);
void matching_clear(matched_runs *runs);

static inline const recorded_run *matched_about(const matched_run *run) {
    return &run->shares.items[0]->about;
}

static inline bool matching_begins_stream(const matched_runs *runs, const matched_run *run) {
    return run == runs->items ||
           strcmp(matched_about(run)->stream, matched_about(run - 1)->stream) != 0;
}

bool shares_overlap(const run_share *a, const run_share *b);

#endif
