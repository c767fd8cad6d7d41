/* The writers' way in. A writer's messages become a queue of items; `dispatch` gives its slabs room
 * in the store and jobs on an engine, `release` gives their places in the arena back, and `retire`
 * then records the items in their order. */
#ifndef DAEMON_INGEST_H
#define DAEMON_INGEST_H

#include "common/map.h"
#include "common/wire/channel.h"
#include "common/wire/control.h"
#include "daemon/encode/encoder.h"
#include "daemon/ledger/ledger.h"

typedef struct receiver receiver;

/* A part of a writer's arena. */
typedef struct segment {
    engine *engine; /* NULL for a free number */
    gstage_arena arena;
    size_t slabs; /* in the queue */
    bool recalled;
} segment;

typedef enum item_kind {
    ITEM_SLAB,
    ITEM_ATTRIBUTE,
    ITEM_CANCEL,
    ITEM_WITHDRAW,
    ITEM_END_STEP,
    ITEM_SKIP,
    ITEM_DISCARDED
} item_kind;

typedef struct item {
    struct item *next;
    item_kind kind;
    uint64_t ticket; /* or 0 */
    part *part;
    size_t jobs;    /* that are running */
    size_t readers; /* those of them that still need its place in the arena */
    /* A slab: */
    slab_record record;
    segment *segment;
    engine *engine;
    const char *data;
    bool flagged;
    const engine *copied_from; /* the GPU, once the slab has been copied to the host */
    bool detours;              /* from a GPU to the host's engine */
    char *copy;                /* of this slab and those before it that were downloaded with it */
    size_t copy_size;
    gstage_codec codec;
    double error_bound;
    double relative_bound; /* 0 once a survey has taken it into `error_bound` */
    bool surveyed;
    bool has_fill;
    uint64_t fill;
    uint64_t tile_count, tiles_given;
    /* An attribute, or the cancelling of a block: */
    buffer bytes;
    size_t values_size;
    /* Whatever belongs to a static variable or an attribute, with the variable's name in `record`:
     */
    uint64_t key;
    name_buffer attribute;
    bool lost; /* for ITEM_WITHDRAW: no earlier version stands either */
    /* The end of a step, or of several that were skipped: */
    part_list parts;
    bool cancelled;
    uint64_t skipped;
} item;

enum { PATH_SHARED, PATH_CUDA_IPC, PATH_STAGED, PATH_UCX_HOST, PATH_UCX_GPU, PATHS };

typedef struct writer {
    struct ingest *owner;
    channel *link; /* NULL once it has closed or gone */
    double gone_at;
    bool closed, remote;
    bool foreign; /* in another PID namespace, which UCX's shared memory cannot cross */
    int pid;
    name_buffer stream;
    const config *settings; /* those of its job */
    ledger_writer *entry;
    uint32_t rank;
    _Atomic uint32_t *flags;
    segment segments[MAX_SEGMENTS];
    size_t held[1 + GSTAGE_MAX_DEVICES]; /* bytes of arena, by engine */
    bool uses[1 + GSTAGE_MAX_DEVICES];
    receiver *receivers[1 + GSTAGE_MAX_DEVICES];
    item *first, *last, *unreleased, *undispatched;
    uint64_t tickets;
    size_t open_steps, open_attribute_bytes, step_items;
    uint64_t step_bytes;    /* received so far */
    uint64_t step;          /* that is being dispatched */
    part_list parts;        /* of that step */
    part *own_part;         /* the one of them that is no static variable or attribute; or NULL */
    map parts_by_key;       /* the others */
    uint64_t refused_steps; /* 1 + the last that it was told of */
    void *declarations;     /* fill.c's search tree */
    bool declared_in_step;
    uint64_t surveyed_block;
    gstage_range surveyed_range; /* of as much of that block as has come */
    control_progress progress, told;
    double blocked_since;   /* or 0 */
    double block_logged_at; /* or 0 */
    bool was_blocked;
    char blocked_by[900];
    bool warned_staged;
    uint64_t path_bytes[PATHS];
} writer;

typedef struct ingest {
    const config *settings;
    store *store;
    ledger *ledger;
    size_t store_capacity;
    encoder *encoder;
    char ucx_devices[128]; /* for writers on other nodes */
    VECTOR(writer *) writers;
    size_t turn;
    size_t copied_bytes; /* that slabs on a detour hold */
    bool awaits_flags;   /* as of the last ingest_advance */
} ingest;

static inline uint64_t slab_bytes(const item *slab) {
    const slab_info *info = &slab->record.info;
    return box_volume((int)info->ndim, info->slab.count) * gstage_type_size(info->type);
}

static inline bool slab_is_ready(const writer *w, const item *slab) {
    return !slab->flagged || w->flags[slab->ticket % CONTROL_FLAGS] == (uint32_t)slab->ticket;
}

/* writer.c */
gstage_status writer_open(ingest *in, channel *link, const control_open *request, int pid,
                          bool remote, writer **result, gstage_error *error);

/* Takes one message. A failure means that the writer is to be hung up on. */
gstage_status writer_receive(writer *w, uint32_t kind, wire *message, gstage_error *error);

/* The link is about to go. The steps that it ended are still stored. */
void writer_disconnect(writer *w);

/* queue.c. Moves every queue on as far as it can go. */
void ingest_advance(ingest *in);

/* The daemon is about to stop: the steps that have not reached the store are lost. */
void ingest_give_up(ingest *in);

/* No job may be running. */
void ingest_close(ingest *in);

/* dispatch.c */
void writer_dispatch(writer *w);

/* room.c */
typedef VECTOR(gstage_extent) extent_list;

/* Takes room for the tiles' worst case, and returns how many of them have got some. */
size_t room_reserve(writer *w, const gstage_tile *tiles, size_t count, extent_list *extents);
bool room_for_index(writer *w);

/* The writer is to wait, or the part is given up. True in that case: dispatching can go on. */
bool room_is_out(writer *w, part *p);
void room_set_blocked(writer *w, const char *cause); /* "" once it goes on */

/* Gives up a part; and tells the writer and its job, once for each step, that it was refused. */
void room_refuse(writer *w, part *p, const gstage_error *cause);
void room_tell_refusal(writer *w, uint64_t step, const gstage_error *cause);

/* fill.c */
void fill_note_attribute(writer *w, const attribute_record *record);

/* Sets the record's `meaning`. `configured` is the configuration's fill value, or NaN. */
void fill_describe(const writer *w, slab_record *record, long double configured);

/* Adds the missing values that have been declared since fill_describe. */
void fill_add_late(const writer *w, slab_record *record);
void fill_close(writer *w);

/* bounds.c. Sets a slab's codec, bounds and fill value. */
void bounds_choose(const writer *w, item *slab);

/* Called before a step's end is queued. Missing values that the step declared after their variable
 * then apply to those of its slabs on which no work has begun. */
void bounds_end_step(writer *w);

/* Given the slab's first chunk, completes the record of a complex scalar. */
void bounds_note_scalar(slab_record *record, const void *chunk, size_t chunk_size);

/* Starts a job that settles the relative bounds of this slab, and of the step's later ones. */
void bounds_survey(writer *w, item *first);

/* detour.c. Called as a step's end comes in: marks its slabs, if the host is to encode them. */
void detour_choose(writer *w);

/* True if it has started a job that brings this slab, and its neighbours, to the host. */
bool detour_start(writer *w, item *first);

/* For a slab's tiles. It may leave the ranges of uncompressed ones to the host. */
gstage_operation detour_operation(const writer *w, const item *slab);

/* arena.c */
gstage_status arena_grant(writer *w, const control_ask *request, gstage_error *error);
gstage_status arena_return(writer *w, uint32_t number, gstage_error *error);
void arena_close(writer *w);

/* Memory that a writer can map, and cannot shrink. */
gstage_status shared_memory_create(gstage_arena *arena, gstage_error *error);

/* receiver.c: a thread that takes one writer's slabs from UCX, and raises their flags. */
gstage_status receiver_open(const writer *w, const engine *target, receiver **result,
                            gstage_error *error);
void receiver_close(receiver *r);
void receiver_expect(receiver *r);
span receiver_address(const receiver *r);

/* Sets where a segment lies; NULL for nowhere. False while a slab is on its way into it. */
bool receiver_place(receiver *r, uint32_t number, const gstage_arena *arena);

#endif
