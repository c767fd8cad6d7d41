/* One turn of the writing thread, which ends with a commit. It either adds steps or gives room
 * back. The loop thread plans it, and afterwards applies what has come of it. */
#ifndef DAEMON_DISK_BATCH_H
#define DAEMON_DISK_BATCH_H

#include "daemon/disk/context.h"

typedef struct planned_tile {
    size_t number;
    const uint8_t *chunk; /* NULL if the disk has it already */
    blob_ref blob;        /* the writing thread completes this */
    bool lacks_checksum;
} planned_tile;

typedef struct planned_part {
    part *part; /* held */
    uint32_t rank;
    uint64_t key;
    span records;
    size_t first_tile, tile_count;
} planned_part;

/* A cohort's parts of a step with the versions that are new, or only some chunks of those parts. */
typedef struct planned_step {
    saved_cohort *owner;
    uint64_t number, segment;
    bool is_whole;
    bool has_all_versions;
    uint64_t kept;    /* the steps of its window that the disk has to keep */
    recorded_gap gap; /* before it, in a recording */
    size_t first_part, part_count;
} planned_step;

typedef struct planned_state {
    saved_cohort *owner;
    uint64_t changes;
    buffer bytes; /* empty if the cohort has no steps left */
} planned_state;

/* A recorded run has opened, gained a rank, or ended after this gap. */
typedef struct planned_description {
    saved_cohort *owner;
    recorded_gap gap;
} planned_description;

typedef struct log_outcome {
    bool is_used;      /* the batch has something for this log */
    bool has_vanished; /* so it was closed, and nothing was written */
    gstage_error failure;
} log_outcome;

typedef struct batch {
    disk_context *disk;
    VECTOR(planned_step) steps;
    VECTOR(planned_part) parts;
    VECTOR(planned_tile) tiles;
    VECTOR(planned_state) states;
    VECTOR(planned_description) descriptions;
    VECTOR(stretch) holes;
    VECTOR(spill_file) punched, removed;
    uint64_t bytes;
    bool restarts_journal, closes_spill_log, measures_recordings;
    bool is_full;        /* so more may be waiting */
    bool is_pressing;    /* as ledger_choose_saving has it */
    bool lacks_room;     /* for a step that it was to take */
    bool settles;        /* it has all that the ledger was waiting for but steps */
    bool awaits_landing; /* of such a step */
    /* The writing thread sets the rest. */
    log_outcome logs[LOG_KINDS];
    VECTOR(note) notes; /* of the new stretches and pages, and of pages that have lost steps */
    uint64_t earlier_recordings;
} batch;

/* planning.c. Plans to give back the room of the segments that no step needs. False if there are
 * none. */
bool batch_plan_freeing(batch *b);

/* Has the ledger give up the steps of the segment that is first to give way. False if none does. */
bool batch_make_room(const batch *b);

/* Plans steps of up to `most` bytes, in the room that the limit leaves. */
void batch_plan_steps(batch *b, uint64_t most, uint64_t room);

/* Adds the states that have changed, or with `restarts_journal` all. This comes last. */
void batch_plan_states(batch *b);

/* writing.c. On the writing thread. */
void batch_write(batch *b);

/* applying.c. Tells the ledger what is on the disk now. */
void batch_apply(batch *b);

/* Frees what the batch holds. */
void batch_clear(batch *b);

#endif
