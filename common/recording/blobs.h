/* Reading blobs from the data files of a directory. The system is kept from reading ahead, so only
 * the pages of a blob come from the disk. Any number of threads may use one blob_reader at once. */
#ifndef COMMON_RECORDING_BLOBS_H
#define COMMON_RECORDING_BLOBS_H

#include "common/recording/format.h"

typedef struct blob_reader blob_reader;

/* Unless it `caches`, it reads past the page cache. NULL if memory ran out. */
blob_reader *blob_reader_create(const char *directory, bool caches);
void blob_reader_destroy(blob_reader *b); /* safe on NULL */

/* Closes the files that it keeps open, so that those which have been removed free their room. */
void blob_reader_close_files(blob_reader *b);

/* Reads `blob.size` bytes, and leaves the checksum to the caller. GSTAGE_CORRUPT if the file is
 * missing or too short. */
gstage_status blob_read_unchecked(blob_reader *b, uint64_t log, blob_ref blob, void *to,
                                  gstage_error *error);

/* The same, into memory from malloc, which the caller frees whatever the status. `*bytes` is where
 * the blob lies in it. This saves a copy for a reader that does not cache. */
gstage_status blob_read_in_place(blob_reader *b, uint64_t log, blob_ref blob, void **memory,
                                 const void **bytes, gstage_error *error);

/* Has the system begin to read a blob that will be wanted soon. */
void blob_prefetch(blob_reader *b, uint64_t log, blob_ref blob);

/* Replaces the buffer's contents by the blob, and checks it. */
gstage_status blob_read(blob_reader *b, uint64_t log, blob_ref blob, buffer *to,
                        gstage_error *error);

/* The same for a part, whose spans then point into the buffer. */
gstage_status blob_read_part(blob_reader *b, uint64_t log, blob_ref blob, buffer *bytes,
                             recorded_part *part, gstage_error *error);

/* Replaces the rows by those of a list. The blob may be none. */
gstage_status blob_read_list(blob_reader *b, uint64_t log, blob_ref blob, part_rows *rows,
                             gstage_error *error);

/* Replaces the rows by all parts of a step, sorted: its own, and every version that applies. */
gstage_status blob_read_step(blob_reader *b, uint64_t log, const recorded_step *step,
                             part_rows *rows, gstage_error *error);

#endif
