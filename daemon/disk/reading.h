/* Reading steps and chunks back, on the reading threads. */
#ifndef DAEMON_DISK_READING_H
#define DAEMON_DISK_READING_H

#include "common/recording/blobs.h"
#include "daemon/disk/context.h"

#include <stdatomic.h>

typedef struct disk_files disk_files;

/* The directories outlive the result. */
disk_files *disk_files_open(const disk_context *d);
void disk_files_close(disk_files *files); /* safe on NULL */

/* Lets go of the files that are open, so that those which were removed free their room. */
void disk_files_refresh(disk_files *files);

/* As blob_read_in_place. GSTAGE_CORRUPT if the chunk is missing, or does not match its checksum. */
gstage_status disk_files_read_chunk(disk_files *files, log_name log, blob_ref blob, void **memory,
                                    const void **chunk, gstage_error *error);

/* Steps share the versions that they have in common. */
typedef struct loaded_part {
    atomic_size_t users;
    listed_part row;
    log_name log;
    buffer bytes;
    span records; /* in `bytes` */
    VECTOR(stored_tile) tiles;
    buffer chunks; /* of a small step */
    part *part;    /* the loop thread makes this when it is first needed */
} loaded_part;

typedef struct loaded_step {
    uint64_t number;
    size_t users;                /* only the loop thread changes this */
    VECTOR(loaded_part *) parts; /* by rank, and then by key */
    uint32_t ranks;
    size_t bytes;          /* of memory, without what it shares with the step before */
    gstage_error *failure; /* or NULL */
} loaded_step;

typedef VECTOR(loaded_step *) loaded_steps;

/* On the loop thread. Safe on NULL. */
void loaded_step_release(loaded_step *step);

/* The part with the rank and key of this row, or NULL. */
loaded_part *loaded_step_find(const loaded_step *step, const listed_part *row);

typedef struct load_request {
    step_word wanted;
    bool is_recorded;
    VECTOR(page) pages;          /* of each cohort that has one for that window */
    const loaded_step *previous; /* whose versions may be shared; or NULL */
} load_request;

/* Appends the first step that is wanted, and as many more as are worth reading along with it. */
void disk_files_load(disk_files *files, const load_request *request, loaded_steps *result);

#endif
