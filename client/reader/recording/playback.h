/* Gets a reader of a recording from step to step. The first member of its group looks at the
 * journals and reads each index, and tells the others. */
#ifndef READER_RECORDING_PLAYBACK_H
#define READER_RECORDING_PLAYBACK_H

#include "client/reader/index/catalog.h"
#include "client/reader/recording/cursor.h"
#include "common/os/deadline.h"
#include "common/recording/blobs.h"

typedef struct playback playback;

/* The catalog must outlive it. Sets `*result` even if it fails. */
gstage_status playback_open(const cursor_setup *setup, const gstage_group *group, catalog *c,
                            playback **result, gstage_error *error);
void playback_destroy(playback *p); /* safe on NULL */

/* Leaves the last step, and fills the catalog with the one of this number, or with NO_STEP the
 * next. All members of the group call it. */
gstage_status playback_open_step(playback *p, uint64_t number, deadline limit, gstage_step *step,
                                 gstage_error *error);

blob_reader *playback_files(const playback *p);
uint64_t playback_index_bytes(const playback *p); /* that have been read so far */

#endif
