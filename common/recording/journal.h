/* Finding the logs of a directory, and reading their journals. Nothing here changes a file. */
#ifndef COMMON_RECORDING_JOURNAL_H
#define COMMON_RECORDING_JOURNAL_H

#include "common/recording/format.h"

typedef struct recording_file {
    uint64_t log, file; /* as recording_file_name takes them */
} recording_file;

typedef VECTOR(recording_file) recording_files;

/* Replaces the list by the directory's files, sorted. GSTAGE_NOT_FOUND if it is not there. */
gstage_status recording_list_files(const char *directory, recording_files *files,
                                   gstage_error *error);

/* How far a journal has been read. It starts as all zero, but for `log`. */
typedef struct journal_cursor {
    uint64_t log;
    uint64_t offset;
    uint64_t damaged_bytes; /* that were passed over between entries */
    uint64_t first_damage;  /* the offset of the first of those */
    uint64_t tail_bytes;    /* after the last entry: one that is being written, or was cut off */
    bool is_locked;         /* an appender had the log when the read began */
} journal_cursor;

/* The entry's spans last only for the call. */
typedef gstage_status journal_visitor(void *context, const journal_entry *entry,
                                      gstage_error *error);

/* Visits the entries that have been added since the last call, but for those of unknown kinds.
 * GSTAGE_REFUSED for an entry of a newer version, and GSTAGE_NOT_FOUND if the journal is gone. */
gstage_status journal_read(const char *directory, journal_cursor *cursor, journal_visitor *visit,
                           void *context, gstage_error *error);

#endif
