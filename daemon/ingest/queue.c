#include "daemon/ingest/queue.h"

#include "common/map.h"

struct queue {
    queue_facts facts;
    store *store;
    uint32_t rank;
    STAILQ_HEAD(, item) items;
    item *unreleased, *unrecorded; /* the first such items, or NULL */
    uint64_t landed_sequence;      /* no slab up to this one is kept for readers */
    map persistent_parts;          /* those of facts.parts, by key */
};

item *item_create(item_kind kind) {
    item *it = must_allocate(sizeof *it);
    it->kind = kind;
    return it;
}

void item_destroy(item *it) {
    assert(it->kind != ITEM_SLAB ||
           (it->slab.state == SLAB_DONE && !it->slab.host_copy && !it->slab.landed.count));
    if (it->kind == ITEM_SLAB)
        free(it->slab.rows);
    else if (it->kind == ITEM_ATTRIBUTE)
        free(it->attribute.record.items);
    else if (it->kind == ITEM_END_STEP)
        parts_destroy(&it->end_step.parts);
    free(it);
}

static uint64_t steps_ended_by(const item *it) {
    return it->kind == ITEM_SKIP ? it->skip.steps : it->kind == ITEM_END_STEP;
}

/* Sets the name of the static variable or attribute that the item is of. False if there is none. */
static bool find_persistent_name(const item *it, persistent_name *name) {
    switch (it->kind) {
    case ITEM_SLAB:
        *name = (persistent_name){it->slab.record.info.name, ""};
        return it->slab.record.info.is_static;
    case ITEM_ATTRIBUTE:
        *name = (persistent_name){it->attribute.variable, it->attribute.name};
        return true;
    case ITEM_CANCEL:
        *name = (persistent_name){it->cancel.static_name, ""};
        return it->cancel.static_name[0];
    case ITEM_WITHDRAW:
        *name = (persistent_name){it->withdraw.static_name, ""};
        return true;
    default:
        return false;
    }
}

queue *queue_create(store *s, uint32_t rank, uint64_t first_step) {
    queue *q = must_allocate(sizeof *q);
    q->store = s;
    q->rank = rank;
    q->facts.writing_step = q->facts.dispatch_step = first_step;
    q->facts.recorded_steps = q->facts.stored_steps = first_step;
    STAILQ_INIT(&q->items);
    return q;
}

void queue_destroy(queue *q) {
    assert(queue_is_empty(q) && !q->facts.attribute_bytes);
    parts_destroy(&q->facts.parts);
    map_clear(&q->persistent_parts);
    free(q);
}

const queue_facts *queue_describe(const queue *q) {
    return &q->facts;
}

bool queue_is_empty(const queue *q) {
    return STAILQ_EMPTY(&q->items);
}

bool queue_has_dispatched(const queue *q) {
    return STAILQ_FIRST(&q->items) != q->facts.undispatched;
}

void queue_push(queue *q, item *it) {
    persistent_name name;
    it->key = find_persistent_name(it, &name) ? persistent_key(name) : 0;
    if (steps_ended_by(it)) {
        q->facts.open_steps++;
        q->facts.writing_step += steps_ended_by(it);
    } else {
        it->sequence = ++q->facts.last_sequence;
        q->facts.step_items++;
    }
    if (it->kind == ITEM_END_STEP)
        q->facts.step_items = 0;
    else if (it->kind == ITEM_ATTRIBUTE)
        q->facts.attribute_bytes += it->attribute.values_size;
    STAILQ_INSERT_TAIL(&q->items, it, link);
    if (!q->facts.undispatched)
        q->facts.undispatched = it;
    if (!q->unreleased)
        q->unreleased = it;
    if (!q->unrecorded)
        q->unrecorded = it;
}

item *queue_after_last_end(const queue *q, bool or_skip) {
    item *first = q->facts.undispatched;
    for (const item *each = first; each; each = item_next(each))
        if (each->kind == ITEM_END_STEP || (or_skip && each->kind == ITEM_SKIP))
            first = item_next(each);
    return first;
}

void queue_discard_from(item *first) {
    for (item *each = first; each; each = item_next(each)) {
        if (item_slab(each))
            slab_set_state(&each->slab, SLAB_DROPPED);
        each->discarded = true;
        each->part = NULL;
    }
}

part *queue_assign_part(queue *q) {
    item *it = q->facts.undispatched;
    assert(!it->discarded && it->kind != ITEM_SKIP);
    it->part = it->key ? map_get(&q->persistent_parts, it->key) : q->facts.own_part;
    if (it->part)
        return it->part;
    persistent_name name;
    it->part = part_create(q->store, q->rank, find_persistent_name(it, &name) ? &name : NULL);
    must(VECTOR_PUSH(&q->facts.parts, it->part));
    if (it->key)
        must(map_put(&q->persistent_parts, it->key, it->part));
    else
        q->facts.own_part = it->part;
    return it->part;
}

void queue_mark_dispatched(queue *q) {
    item *it = q->facts.undispatched;
    assert(it->kind != ITEM_SLAB || it->slab.state >= SLAB_SUBMITTED);
    q->facts.undispatched = item_next(it);
    if (it->discarded)
        return;
    q->facts.dispatch_step += steps_ended_by(it);
    if (it->kind != ITEM_END_STEP)
        return;
    it->end_step.parts = q->facts.parts;
    q->facts.parts = (part_list){0};
    q->facts.own_part = NULL;
    map_clear(&q->persistent_parts);
}

/* A step that is published early stays in the arena until all of it has landed. Otherwise its first
 * slabs would leave while a reader is copying them. A step that is held up keeps nothing. */
static bool is_kept_for_readers(queue *q, const item *it) {
    if (!it->slab.is_published_early || it->sequence <= q->landed_sequence)
        return false;
    bool is_landing = false;
    uint64_t last = 0;
    for (; it != q->facts.undispatched && it->kind != ITEM_END_STEP; it = item_next(it)) {
        is_landing |= it->kind == ITEM_SLAB && it->slab.state != SLAB_DONE;
        last = it->sequence;
    }
    if (is_landing && it != q->facts.undispatched)
        return true;
    q->landed_sequence = last;
    return false;
}

item *queue_release(queue *q) {
    item *it = q->unreleased;
    if (it == q->facts.undispatched ||
        (it->kind == ITEM_SLAB && (it->slab.state < SLAB_CONSUMED || is_kept_for_readers(q, it))))
        return NULL;
    q->unreleased = item_next(it);
    assert(!it->sequence || it->sequence == q->facts.last_released + 1);
    q->facts.last_released += it->sequence != 0;
    if (it->kind == ITEM_ATTRIBUTE)
        q->facts.attribute_bytes -= it->attribute.values_size;
    return it;
}

item *queue_record(queue *q) {
    item *it = q->unrecorded;
    if (it == q->facts.undispatched || (it->kind == ITEM_SLAB && !slab_is_recordable(&it->slab)))
        return NULL;
    q->unrecorded = item_next(it);
    q->facts.recorded_steps += it->discarded ? 0 : steps_ended_by(it);
    return it;
}

item *queue_retire(queue *q) {
    item *it = STAILQ_FIRST(&q->items);
    if (it == q->unreleased || it == q->unrecorded ||
        (it->kind == ITEM_SLAB && it->slab.state != SLAB_DONE))
        return NULL;
    STAILQ_REMOVE_HEAD(&q->items, link);
    if (steps_ended_by(it) && !it->discarded) {
        q->facts.open_steps--;
        q->facts.stored_steps += steps_ended_by(it);
    }
    return it;
}
