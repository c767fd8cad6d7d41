/* Writes one log, from front to back and past the page cache. One thread at a time uses an
 * appender, and its calls wait for the disk.
 *
 * Nothing that is appended counts until appender_commit has succeeded. That call also reports the
 * first failure of the calls before it, so those return none. */
#ifndef COMMON_RECORDING_APPENDER_H
#define COMMON_RECORDING_APPENDER_H

#include "common/recording/format.h"

typedef struct appender appender;

typedef struct appender_setup {
    const char *directory; /* it exists */
    const char *node;
    uint64_t file_bytes; /* a data file that has reached this size is followed by the next */
    /* 0 begins a new log. Otherwise this log is taken over, which fails with GSTAGE_REFUSED while
     * another appender has it. The first commit then replaces its journal, as after
     * appender_restart_journal. */
    uint64_t log;
} appender_setup;

gstage_status appender_open(const appender_setup *setup, appender **result, gstage_error *error);

/* Drops what has not been committed, and marks the log as closed; or deletes its files. Safe on
 * NULL. */
void appender_close(appender *a, bool deletes);

typedef struct appender_facts {
    uint64_t log;
    uint64_t file;          /* the data file that is being filled; it must not be removed */
    uint64_t data_bytes;    /* of all data files, with what is yet to be committed */
    uint64_t journal_bytes; /* the same */
} appender_facts;

appender_facts appender_describe(const appender *a);

/* Copies a blob. `checksum` is its chunk_checksum, or NULL to have that taken. */
blob_ref appender_add_blob(appender *a, const void *data, size_t size, const uint64_t *checksum);

/* `tiles` has the blob of each tile's chunk, or all zero for a tile that has none. */
blob_ref appender_add_part(appender *a, span records, const blob_ref *tiles, size_t tile_count);

void appender_add_entry(appender *a, journal_entry *entry);

/* Makes the next commit fail, for a caller that has run out of memory. */
void appender_fail(appender *a, const gstage_error *cause);

/* Puts the blobs on the disk, and then the entries. On failure all that was added since the last
 * commit is void, and the appender can be used on. GSTAGE_TOO_LARGE means that the disk is full. */
gstage_status appender_commit(appender *a, gstage_error *error);

/* The next commit replaces the journal, at one stroke, by the entries that are added from now on.
 */
void appender_restart_journal(appender *a);

/* Ends the data file that is being filled, so that it can be removed. Call it after a commit. */
void appender_end_file(appender *a);

/* Deletes a data file to which no step of the journal refers any longer. */
void appender_remove_file(appender *a, uint64_t file);

#endif
