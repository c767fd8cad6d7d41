/* The disk's directories and files, apart from their contents. These calls wait for the disk, so
 * the loop thread makes none of them once it is running. */
#ifndef DAEMON_DISK_FILES_H
#define DAEMON_DISK_FILES_H

#include "daemon/disk/context.h"

/* The directory of spilled steps in disk.directory. The caller frees the text. */
char *files_name_spill_directory(const char *directory);

/* Whether a daemon could make the directory, or write in it. Nothing is changed. */
gstage_status files_check_directory(const char *directory, gstage_error *error);

/* Makes the directory of a log, and those above it. */
gstage_status files_make_directory(const disk_context *d, log_kind kind, gstage_error *error);

/* Begins a log, or with an `id` carries on with that one, unless the daemon has one open. */
gstage_status files_open_log(disk_context *d, log_kind kind, uint64_t id, gstage_error *error);
void files_close_log(disk_context *d, log_kind kind, bool deletes);

/* Whether the log's journal has been removed, or moved away. */
bool files_log_has_vanished(const disk_context *d, log_kind kind);

/* The name of another daemon's journal from when `taker` claims it until it is removed. */
file_path files_name_taken(const char *directory, uint64_t log, uint64_t taker);

/* Sets the file's size, and how much of that takes no room. False if it is not there. */
bool files_measure(const char *directory, spill_file *file);

/* Gives back the room of the whole blocks of a stretch, if the file system can. */
void files_punch(const char *directory, stretch bytes);

/* Drops a stretch from the page cache. */
void files_uncache(const char *directory, stretch bytes);

/* The bytes of the recordings that this node has made, but for the one that is open. */
uint64_t files_measure_recordings(const disk_context *d);

/* The room that the file system has left for this user. */
uint64_t files_measure_room(const char *directory);

#endif
