/* A slab on its way from a writer's arena into the store, and the states that it passes through. */
#ifndef DAEMON_INGEST_SLAB_H
#define DAEMON_INGEST_SLAB_H

#include "common/wire/index.h"
#include "common/wire/put_ranges.h"
#include "daemon/encode/engine.h"

/* From SLAB_PARTLY_SUBMITTED on, a slab only moves down this list. */
typedef enum slab_state {
    SLAB_NEW,         /* its codec is not chosen yet */
    SLAB_NEEDS_RANGE, /* it has a relative bound, and its engine needs a job to take the range */
    SLAB_SCANNING,    /* a job is taking that range */
    SLAB_DOWNLOADING, /* a job is copying it from its GPU, for the host to encode */
    SLAB_READY,       /* it can be encoded as soon as its bytes have arrived */
    SLAB_PARTLY_SUBMITTED, /* jobs have been given some of its tiles */
    SLAB_SUBMITTED,        /* jobs have been given all of its tiles */
    SLAB_DROPPED,          /* it gets no more jobs, because its step is not kept */
    SLAB_CONSUMED,         /* no job reads its bytes any more, so the arena can be reused */
    SLAB_DONE,             /* all of its jobs have finished */
    SLAB_STATES
} slab_state;

typedef struct slab {
    slab_record record;

    /* Where its bytes are. A slab with no elements has no engine. */
    engine *engine;
    const char *data;
    const _Atomic uint32_t *flag; /* NULL if the bytes were there when it was announced */
    uint32_t flag_value;
    uint32_t segment;
    put_range_request put_ranges; /* valid once its bytes have arrived; `rows` may be NULL */

    /* How it is encoded. */
    double error_bound;
    double relative_bound; /* 0 once it is part of `error_bound` */
    double applied_bound;  /* the largest that any of its tiles has got */
    box interior;          /* the part of the slab whose range a relative bound refers to */
    bool block_has_ghosts; /* it is only looked up for a relative bound */
    uint64_t fill;
    gstage_codec codec;
    bool has_fill;
    bool was_scanned;          /* so its missing values can no longer change */
    bool host_encodes;         /* although it came from a GPU */
    const engine *copied_from; /* that GPU, once the slab has been downloaded */
    char *host_copy;           /* of this slab, and of those before it in the same download */
    size_t host_copy_size;

    /* How far it has come. */
    slab_state state;        /* only slab_set_state changes it */
    bool is_published_early; /* it is recorded once its tiles are placed, before they have landed */
    VECTOR(struct piece *) landed; /* if so, readers go on using the arena for these pieces */
    uint64_t tile_count, submitted_tiles;
    size_t jobs;         /* that have not finished */
    size_t reading_jobs; /* those of them that still read `data` */
    size_t placing_jobs; /* those of them whose tiles are not in the part yet */
    struct slab *next_in_job;

    /* Its tables in the index. They are one allocation, which is made for the first tile. */
    tile_row *rows;
    moment_row *moments;
    bool lacks_moments; /* its backend has taken none */
} slab;

bool slab_transition_is_legal(slab_state from, slab_state to);

/* Asserts that the transition is legal. A slab that has nothing to wait for in SLAB_SUBMITTED,
 * SLAB_DROPPED or SLAB_CONSUMED goes straight on to the next state. */
void slab_set_state(slab *s, slab_state next);

/* Moves the slab to SLAB_NEEDS_RANGE or SLAB_READY, whichever its bound calls for. */
void slab_set_waiting(slab *s);

/* Every job of a slab makes these four calls. The two in the middle come in either order. */
void slab_begin_job(slab *s, slab_state during);
void slab_end_placing(slab *s);
void slab_end_reading(slab *s);
void slab_end_job(slab *s);

/* Enters the tile with this number in the slab's tables. */
void slab_describe_tile(slab *s, uint64_t number, const gstage_tile *tile);

/* Whether it has no job, and none of its tiles has been submitted. */
static inline bool slab_is_waiting(const slab *s) {
    return s->state == SLAB_NEEDS_RANGE || s->state == SLAB_READY;
}

/* Whether it can be written into the index. */
static inline bool slab_is_recordable(const slab *s) {
    return s->state == SLAB_DONE ||
           (s->is_published_early && s->state == SLAB_SUBMITTED && !s->placing_jobs);
}

static inline bool slab_is_on_gpu(const slab *s) {
    return s->engine && engine_is_gpu(s->engine);
}

/* Whether it is uncompressed, and its put has found its ranges. Those include any fill value. */
static inline bool slab_is_only_copied(const slab *s) {
    return s->codec == GSTAGE_CODEC_NONE && s->put_ranges.rows && !s->has_fill;
}

static inline bool slab_needs_kernel(const slab *s) {
    return slab_is_on_gpu(s) && !slab_is_only_copied(s);
}

static inline bool slab_has_arrived(const slab *s) {
    return !s->flag || *s->flag == s->flag_value;
}

static inline uint64_t slab_bytes(const slab *s) {
    const slab_info *info = &s->record.info;
    return box_volume((int)info->ndim, info->slab.count) * gstage_type_size(info->type);
}

/* The size of the whole put that the slab is a piece of. */
static inline uint64_t slab_block_bytes(const slab *s) {
    const slab_info *info = &s->record.info;
    return box_volume((int)info->ndim, info->block.count) * gstage_type_size(info->type);
}

#endif
