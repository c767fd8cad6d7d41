/* What the texts about a whole recording have in common. */
#ifndef READER_RECORDING_REPORT_H
#define READER_RECORDING_REPORT_H

#include "client/reader/recording/run_steps.h"

typedef gstage_status report_writer(FILE *out, const survey *s, const matched_runs *runs,
                                    gstage_error *error);

/* Surveys a recording, and sets `*text` to what the writer makes of it, if that returns GSTAGE_OK
 * or GSTAGE_CORRUPT. */
gstage_status report_make(const char *directory, report_writer *write, char **text,
                          gstage_error *error);

phrase report_time(uint64_t time_ms); /* in UTC, as ISO 8601 has it */
const char *report_state(const run_end *end);

/* These print a line each: the first only before the first run of a stream. */
void report_stream(FILE *out, const matched_runs *runs, const matched_run *run);
void report_run(FILE *out, const matched_run *run, const run_end *end);

/* Prints a line for each journal that is damaged or missing, and returns their number. */
size_t report_journals(FILE *out, const survey *s);

#endif
