/* A writer's messages, in their order. Each item passes four points, and never overtakes another.
 * First it is dispatched: it has its part, and a slab has all its jobs. Then, in either order, it
 * is released (the writer may reuse its flag and its bytes of the arena) and recorded (it is in the
 * index). Last it is retired, and leaves the queue. */
#ifndef DAEMON_INGEST_QUEUE_H
#define DAEMON_INGEST_QUEUE_H

#include "daemon/ingest/slab.h"
#include "daemon/store/part.h"

#include <sys/queue.h>

typedef enum item_kind {
    ITEM_SLAB,
    ITEM_ATTRIBUTE,
    ITEM_CANCEL,
    ITEM_WITHDRAW,
    ITEM_END_STEP,
    ITEM_SKIP
} item_kind;

typedef struct item {
    item_kind kind;
    union {
        slab slab;
        struct {
            name_buffer variable, name;
            buffer record;
            size_t values_size;
        } attribute;
        struct {
            name_buffer static_name; /* empty unless the block is of a static variable */
            uint64_t block_id;
        } cancel;
        struct {
            name_buffer static_name;
            bool lost; /* no earlier version stands either */
        } withdraw;
        struct {
            bool cancelled;
            part_list parts; /* of the step, once this is dispatched */
        } end_step;
        struct {
            uint64_t steps;
        } skip;
    };
    /* The queue sets the rest. */
    STAILQ_ENTRY(item) link;
    uint64_t sequence; /* 0 for an item that ends steps */
    uint64_t key;      /* of its persistent part; 0 if it belongs to the step's own part */
    part *part;        /* NULL until it has one, and if it is discarded */
    bool discarded;    /* its writer has gone, and it only waits for its jobs */
} item;

/* Returns an item that is all zero but for its kind. */
item *item_create(item_kind kind);
void item_destroy(item *it);

static inline item *item_next(const item *it) {
    return STAILQ_NEXT(it, link);
}

/* The slab of an item. Returns NULL for any other kind, for a discarded item, and for NULL. */
static inline slab *item_slab(item *it) {
    return it && it->kind == ITEM_SLAB && !it->discarded ? &it->slab : NULL;
}

typedef struct queue queue;

typedef struct queue_facts {
    uint64_t last_sequence, last_released;
    uint64_t dispatch_step;  /* that the next undispatched item is of */
    uint64_t writing_step;   /* that the writer's next message is of */
    uint64_t recorded_steps; /* the number of the step that the next item to record is of */
    uint64_t stored_steps;   /* the same for the next item to retire */
    size_t open_steps;       /* that the writer has ended, and that are not retired */
    size_t attribute_bytes;  /* that are not released */
    size_t step_items;       /* since the writer last ended a step */
    item *undispatched;      /* the first such item, or NULL */
    part *own_part;          /* of `dispatch_step`, or NULL */
    part_list parts;         /* that one, and the step's persistent parts */
} queue_facts;

queue *queue_create(store *s, uint32_t rank, uint64_t first_step);

/* The queue is empty. */
void queue_destroy(queue *q);
const queue_facts *queue_describe(const queue *q);
bool queue_is_empty(const queue *q);

/* Whether any item is dispatched, and not yet retired. */
bool queue_has_dispatched(const queue *q);

/* Takes over the item. */
void queue_push(queue *q, item *it);

/* The first undispatched item after the last ITEM_END_STEP, and with `or_skip` after the last
 * ITEM_SKIP too. NULL if there is none. */
item *queue_after_last_end(const queue *q, bool or_skip);

/* Discards an undispatched item and all that follow it. `first` may be NULL. */
void queue_discard_from(item *first);

/* Gives the first undispatched item the part that it belongs to, which is made if it is new. */
part *queue_assign_part(queue *q);

/* The first undispatched item has been dispatched. */
void queue_mark_dispatched(queue *q);

/* Each returns the next item that can pass its point, or NULL. The caller destroys a retired one.
 */
item *queue_release(queue *q);
item *queue_record(queue *q);
item *queue_retire(queue *q);

#endif
